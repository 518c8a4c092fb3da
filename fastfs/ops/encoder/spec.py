"""What a transformer is made of, as data. reference.py and the C++ engine both run it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

Weights = Mapping[str, Tensor]  # by the names of Spec.shapes
UNLIMITED = 2**31 - 1
# All that a layer may have, in the order of LayerWeights in csrc/encoder/encoder.h.
PARTS = ("project", "merge", "expand", "gate", "contract")
LAYER_NORMS = (
    *("attention_input_norm", "attention_output_norm", "attention_norm"),
    *("feed_forward_input_norm", "feed_forward_output_norm", "feed_forward_norm"),
    *("query_norm", "key_norm"),  # of each head
)


@dataclass(frozen=True)
class Block:
    """The design that all models of a family share, whatever their sizes. The default is BERT's.

    `norms` says which norms there are. Besides LAYER_NORMS, those can be "embedding_norm" and
    "final_norm". A branch's plain "_norm" is that of its sum with its input.
    """

    norms: tuple[str, ...] = ("embedding_norm", "attention_norm", "feed_forward_norm")
    centred: bool = True  # layer norms; otherwise RMS norms
    norm_offset: float = 0  # a norm multiplies by its weight plus this
    biases: bool = True  # of the norms and of the linear parts
    activation: str = "gelu"  # a gated network may also have "gelu_tanh" or "silu"
    gated: bool = False  # activation(gate(x)) * expand(x) stands in for activation(expand(x))
    rotary: bool = False  # queries and keys are turned by their position, which has no embedding
    scales_words: bool = False  # by the square root of their width


@dataclass(frozen=True)
class Attention:
    """How many keys before and after it a query of one layer reaches, and the layer's rotation."""

    before: int = UNLIMITED
    after: int = UNLIMITED
    rotary_base: float = 0


@dataclass(frozen=True)
class Spec:
    """Embeddings, then like layers, then pooling.

    A layer has two branches, attention and then a feed-forward network. Each is added to its input.
    """

    vocabulary: int
    positions: int
    hidden: int
    inner: int  # the width of the feed-forward network
    heads: int
    layers: int
    epsilon: float  # of the norms
    pooling: str  # "mean", "cls", "max" or "last"
    padding_id: int = -1  # positions count on from it and pass over it; -1 where they start at zero
    token_types: int = 0  # every token is of the first type
    distance_buckets: int = 0  # attention has a learned bias for each, as in MPNet
    block: Block = Block()
    attention: tuple[Attention, ...] = (Attention(),)  # of each layer, repeated as needed
    heads_a_key: int = 1  # so many neighbouring heads share their keys and values
    stated_head_width: int = 0  # unless the heads divide up `hidden`
    query_gain: float = 1  # of the query norm, where scores are not over sqrt(head_width)

    @property
    def key_heads(self) -> int:
        return self.heads // self.heads_a_key

    @property
    def head_width(self) -> int:
        return self.stated_head_width or self.hidden // self.heads

    @property
    def word_scale(self) -> float:
        return self.hidden**0.5 if self.block.scales_words else 1

    @property
    def projections(self) -> list[int]:
        """The widths of a token's queries, keys and values, which "project" gives side by side."""
        return [count * self.head_width for count in (self.heads, self.key_heads, self.key_heads)]

    @property
    def parts(self) -> dict[str, tuple[int, int]]:
        """A layer's linear parts as (outputs, inputs), in the order of PARTS."""
        return {
            "project": (sum(self.projections), self.hidden),
            "merge": (self.hidden, self.projections[0]),
            "expand": (self.inner, self.hidden),
            **({"gate": (self.inner, self.hidden)} if self.block.gated else {}),
            "contract": (self.hidden, self.inner),
        }

    def attention_of(self, layer: int) -> Attention:
        return self.attention[layer % len(self.attention)]

    def linears(self) -> Iterator[tuple[str, tuple[int, int]]]:
        """The name and shape of every layer's parts."""
        for layer in range(self.layers):
            yield from ((f"layers.{layer}.{part}", shape) for part, shape in self.parts.items())

    def shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The name and shape of every weight."""
        yield "words.weight", (self.vocabulary, self.hidden)
        if not self.block.rotary:
            yield "positions.weight", (self.positions, self.hidden)
        if self.token_types:
            yield "token_types.weight", (self.token_types, self.hidden)
        if self.distance_buckets:
            yield "distance_bias.weight", (self.distance_buckets, self.heads)
        for name, shape in self._affines():
            yield f"{name}.weight", shape
            if self.block.biases:
                yield f"{name}.bias", shape[:1]

    def _affines(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The same of the linear parts and the norms."""
        norms = self.block.norms
        if "embedding_norm" in norms:
            yield "embedding_norm", (self.hidden,)
        for layer in range(self.layers):
            shapes = self.parts | {
                name: (self.head_width if name in ("query_norm", "key_norm") else self.hidden,)
                for name in LAYER_NORMS
                if name in norms
            }
            if layer == 0 and "embedding_norm" in norms:  # one norm would follow the other
                shapes.pop("attention_input_norm", None)
            yield from ((f"layers.{layer}.{name}", shape) for name, shape in shapes.items())
        if "final_norm" in norms:
            yield "final_norm", (self.hidden,)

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


def affine(spec: Spec, weights: Weights, name: str) -> tuple[Tensor | None, Tensor | None]:
    """What a linear part or a norm multiplies by and adds, as far as the model has them."""
    weight = weights.get(f"{name}.weight")
    if weight is not None and name.endswith("_norm") and spec.block.norm_offset:
        weight = weight + spec.block.norm_offset
    if weight is not None and name.endswith("query_norm"):
        weight = weight * spec.query_gain
    return weight, weights.get(f"{name}.bias")


def position_table(spec: Spec, weights: Weights) -> Tensor | None:
    """[positions, hidden]: what is added to a word's vector at each position."""
    if spec.block.rotary:
        return None
    table = weights["positions.weight"]
    return table + weights["token_types.weight"][0] if spec.token_types else table


def rotary_frequencies(spec: Spec, base: float) -> Tensor:
    """[head_width / 2] radians a position. They and the angles are float32, as in training."""
    steps = torch.arange(0, spec.head_width, 2, dtype=torch.float32, device="cpu")
    return 1 / base ** (steps / spec.head_width)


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
