"""Modules over the ops."""

from fastfs.nn.heads import RidgeHead
from fastfs.nn.scorer import BiLSTMScorer

__all__ = ["BiLSTMScorer", "RidgeHead"]
