"""What a transformer is made of, as data. reference.py and the C++ engine both run it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

Weights = Mapping[str, Tensor]  # by the names of Spec.shapes
NORMS = ("attention_norm", "feed_forward_norm")  # in the order of Branch in csrc/encoder/encoder.h


@dataclass(frozen=True)
class Spec:
    """Embeddings, then like layers, then pooling.

    A layer is attention and then a feed-forward network with GELU. Each of the two is added to its
    input, and a layer norm follows the sum.
    """

    vocabulary: int
    positions: int
    hidden: int
    inner: int  # the width of the feed-forward network
    heads: int
    layers: int
    epsilon: float  # of the norms
    pooling: str  # "mean", "cls" or "max"
    padding_id: int = -1  # positions count on from it and pass over it; -1 where they start at zero
    token_types: int = 0  # every token is of the first type
    distance_buckets: int = 0  # attention has a learned bias for each, as in MPNet

    @property
    def parts(self) -> dict[str, tuple[int, int]]:
        """A layer's linear parts as (outputs, inputs), in the order of Part in the C++ engine."""
        return {
            "project": (3 * self.hidden, self.hidden),  # to queries, keys and values
            "merge": (self.hidden, self.hidden),
            "expand": (self.inner, self.hidden),
            "contract": (self.hidden, self.inner),
        }

    def linears(self) -> Iterator[tuple[str, tuple[int, int]]]:
        """The name and shape of every layer's parts."""
        for layer in range(self.layers):
            yield from ((f"layers.{layer}.{part}", shape) for part, shape in self.parts.items())

    def shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The name and shape of every weight."""
        yield "words.weight", (self.vocabulary, self.hidden)
        yield "positions.weight", (self.positions, self.hidden)
        if self.token_types:
            yield "token_types.weight", (self.token_types, self.hidden)
        if self.distance_buckets:
            yield "distance_bias.weight", (self.distance_buckets, self.heads)
        for name, shape in self.affines():
            yield f"{name}.weight", shape
            yield f"{name}.bias", shape[:1]

    def affines(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The same of all that has both a weight and a bias, in the order that the engine takes."""
        yield "embedding_norm", (self.hidden,)
        for layer in range(self.layers):
            shapes = self.parts | dict.fromkeys(NORMS, (self.hidden,))
            yield from ((f"layers.{layer}.{name}", shape) for name, shape in shapes.items())

    def factors(self) -> dict[str, int]:
        """The name and width of each factor [rank, width] of the low-rank updates.

        A linear part's weight counts as `weight + up.T @ down`. The ops take all the factors as
        one tensor, side by side in this order.
        """
        return {
            f"{name}.{side}": width
            for name, (outputs, inputs) in self.linears()
            for side, width in (("down", inputs), ("up", outputs))
        }


def position_table(spec: Spec, weights: Weights) -> Tensor:
    """[positions, hidden]: what is added to a word's vector at each position."""
    table = weights["positions.weight"]
    return table + weights["token_types.weight"][0] if spec.token_types else table


def bias_table(spec: Spec, weights: Weights) -> Tensor | None:
    """[heads, 2 * positions - 1]: attention's bias, by the query's position minus the key's.

    Each direction has half of the buckets. Half of those are for one small distance each, and the
    rest grow logarithmically up to a distance of 128.
    """
    if not spec.distance_buckets:
        return None
    buckets, exact = weights["distance_bias.weight"], spec.distance_buckets // 4
    signed = torch.arange(1 - spec.positions, spec.positions, device="cpu")
    distance = signed.abs()
    steps = (distance.clamp(min=exact).float() / exact).log() / math.log(128 / exact) * exact
    far = (exact + steps.long()).clamp(max=2 * exact - 1)
    rows = 2 * exact * (signed < 0) + torch.where(distance < exact, distance, far)
    return buckets[rows.to(buckets.device)].T.contiguous()
