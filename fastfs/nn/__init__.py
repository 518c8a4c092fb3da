"""Modules over the ops: the few-shot heads, attention pooling and the biLSTM scorer.

A head classifies an episode's queries from its labelled support rows, and all heads are called in
the same way. A head's `transductive` attribute says whether a query's logits depend on the other
queries. Every head learns its `scale`, and only `RidgeHead` learns anything else.

The transductive heads take `center`, which subtracts the episode's mean from each row, and
`normalize`, which then gives rows unit length. See docs/comparing.md#heads for their papers.
"""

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
