"""The transformer on the C++ engine, which holds its weights packed for this processor."""

import math
import warnings
from functools import cache
from itertools import count
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from fastfs.ops.encoder.spec import (
    LAYER_NORMS,
    PARTS,
    Spec,
    Weights,
    affine,
    bias_table,
    position_table,
    rotary_frequencies,
)
from fastfs.ops.native import extension, rows

# The order of Stage in csrc/encoder/encoder.h.
STAGES = (
    *("embeddings", "linear layers", "attention", "quantising", "layer norms", "pooling"),
    "low-rank updates",
)
# An operator takes only tensors and plain values, so it is given an engine's key.
ENGINES: "WeakValueDictionary[int, Engine]" = WeakValueDictionary()
_KEYS = count()


def supports(dtype: torch.dtype) -> bool:
    return dtype != torch.float64


class Engine:
    """Frozen float32 `weights`, packed in the `precision` "float32" or "int8".

    One that `trains` also packs their transposes, and goes on reading `weights`, which must then
    not change. Each thread adds its time in each of STAGES to any `seconds` that a pass is given.
    """

    def __init__(
        self, spec: Spec, weights: Weights, precision: str, *, trains: bool = False
    ) -> None:
        isa = extension.current_isa()
        self.multiplier = int8_multiplier(isa) if precision == "int8" else "float32"
        self.kernel = f"{isa} {self.multiplier}"
        self.spec: Spec = spec
        self.weights: Weights = weights if trains else {}
        words = weights["words.weight"]  # the only one that C++ does not copy
        names = ["embedding_norm", "final_norm"]
        names += [f"layers.{i}.{name}" for i in range(spec.layers) for name in PARTS + LAYER_NORMS]
        layers = [spec.attention_of(layer) for layer in range(spec.layers)]
        bases = sorted({each.rotary_base for each in layers})
        attention = [(each.before, each.after, bases.index(each.rotary_base)) for each in layers]
        frequencies = [rotary_frequencies(spec, base) for base in bases if spec.block.rotary]
        self._packed = extension.Encoder(
            words if trains else words.clone(),
            position_table(spec, weights),
            bias_table(spec, weights),
            torch.stack(frequencies) if frequencies else None,
            torch.tensor(attention, device="cpu"),
            [term for name in names for term in affine(spec, weights, name)],
            *(spec.heads, spec.key_heads, spec.word_scale, spec.epsilon, spec.block.centred),
            *(spec.block.activation, spec.padding_id, spec.pooling),
            *(trains, self.multiplier, torch.get_num_threads()),
        )
        self.key = next(_KEYS)
        ENGINES[self.key] = self

    def forward(
        self,
        ids: Tensor,
        offsets: Tensor,
        skipped: int,
        updates: Tensor | None,
        seconds: Tensor | None = None,
    ) -> Tensor:
        out = ids.new_empty((len(offsets) - 1, self.spec.hidden), dtype=torch.float32)
        inputs = rows(ids), rows(offsets), rows(updates), skipped
        self._packed.forward(*inputs, out, seconds, torch.get_num_threads())
        return out

    def backward(
        self,
        grad: Tensor,
        ids: Tensor,
        offsets: Tensor,
        skipped: int,
        updates: Tensor,
        seconds: Tensor | None = None,
    ) -> Tensor:
        """The gradient of `updates`. It works out the forward pass again."""
        out = updates.new_empty(updates.shape)
        # Quantising squares the rows, so they must be of a moderate size. A power of two is exact.
        exponent = math.frexp(grad.detach().abs().max() if grad.numel() else 0)[1]
        scale = 2.0 ** min(max(exponent, -126), 126)
        inputs = rows(ids), rows(offsets), rows(updates), skipped, (grad / scale).contiguous()
        self._packed.backward(*inputs, out, seconds, torch.get_num_threads())
        return out.mul_(scale)


@cache
def int8_multiplier(isa: str) -> str:
    """The fastest that gives a scalar loop's sums under `isa`, which must be the current one."""
    for multiplier in extension.int8_multipliers():
        if extension.multiplier_agrees(multiplier):
            return multiplier
        warnings.warn(
            f"the {isa} {multiplier} kernel gives wrong sums on this machine, so a slower "
            "one is used; please report this",
            stacklevel=2,
        )
    raise RuntimeError('no int8 kernel works on this machine; use `precision="float32"`')
