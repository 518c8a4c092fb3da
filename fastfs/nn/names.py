"""The heads by the names that `evaluate` and `fastfs compare` know them by."""

from typing import Any

import fastfs.nn as nn

HEADS: dict[str, Any] = {
    "ridge": nn.RidgeHead,
    "prototype": nn.PrototypeHead,
    "nearest": nn.NearestNeighborHead,
    "logistic": nn.LogisticHead,
    "soft-kmeans": nn.SoftKMeansHead,
    "bd-cspn": nn.BDCSPNHead,
    "laplacian-shot": nn.LaplacianShotHead,
    "tim": nn.TIMHead,
    "alpha-tim": nn.AlphaTIMHead,
    "paddle": nn.PaddleHead,
    "pt-map": nn.PTMAPHead,
}
