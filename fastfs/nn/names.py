"""The heads by the names that `evaluate` and `fastfs compare` know them by."""

from collections.abc import Callable

from torch import nn

from fastfs.nn.heads import NearestNeighborHead, PrototypeHead, RidgeHead

HEADS: dict[str, Callable[..., nn.Module]] = {
    "ridge": RidgeHead,
    "prototype": PrototypeHead,
    "nearest": NearestNeighborHead,
}
