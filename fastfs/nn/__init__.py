"""Modules over the ops."""

from fastfs.nn.heads import NearestNeighborHead, PrototypeHead, RidgeHead
from fastfs.nn.pooling import AttentionPool
from fastfs.nn.scorer import BiLSTMScorer

__all__ = ["AttentionPool", "BiLSTMScorer", "NearestNeighborHead", "PrototypeHead", "RidgeHead"]
