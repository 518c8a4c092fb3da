"""Modules over the ops."""

from fastfs.nn.alpha_tim import AlphaTIMHead
from fastfs.nn.bd_cspn import BDCSPNHead
from fastfs.nn.heads import NearestNeighborHead, PrototypeHead, RidgeHead
from fastfs.nn.laplacian_shot import LaplacianShotHead
from fastfs.nn.logistic import LogisticHead
from fastfs.nn.paddle import PaddleHead
from fastfs.nn.pooling import AttentionPool
from fastfs.nn.pt_map import PTMAPHead
from fastfs.nn.scorer import BiLSTMScorer
from fastfs.nn.soft_kmeans import SoftKMeansHead
from fastfs.nn.tim import TIMHead

__all__ = [
    "AlphaTIMHead",
    "AttentionPool",
    "BDCSPNHead",
    "BiLSTMScorer",
    "LaplacianShotHead",
    "LogisticHead",
    "NearestNeighborHead",
    "PTMAPHead",
    "PaddleHead",
    "PrototypeHead",
    "RidgeHead",
    "SoftKMeansHead",
    "TIMHead",
]
