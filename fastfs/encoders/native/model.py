"""A sentence model on the C++ encoder: tokens, layers, pooling, and the modules after it."""

import warnings
from collections.abc import Iterator
from functools import cache, cached_property, partial
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.encoders import windows
from fastfs.encoders.native.folder import WEIGHTS_FILE, Dense, Unsupported, describe
from fastfs.encoders.native.tokens import open_tokenizer
from fastfs.encoders.native.weights import WeightsFile, encoder_arguments
from fastfs.errors import InputError
from fastfs.ops.native import extension

# The order of Stage in csrc/encoder/encoder.h.
STAGES = ("embeddings", "linear layers", "attention", "quantising", "layer norms", "pooling")
_NARROWEST_INT8 = 128  # quantised rows are filled up to a multiple of this
_MOST_INT8_ERROR = 0.01  # of the variance among the probes' vectors
_PROBES = [
    "My card has not arrived yet. Can you send another?",
    "set an alarm for 6:30 tomorrow",
    "Shares fell 4% after the company cut its forecast, and analysts expect worse.",
    "The enzyme binds to the receptor only at low temperatures.",
    "Great film, awful ending!",
    "¿Dónde está la estación?",
]


class NativeModel:
    """Raises Unsupported for a model that it does not cover, and InputError for a damaged one."""

    keeps_end = False  # of a text that is cut

    def __init__(self, folder: Path, precision: str) -> None:
        if extension is None:
            raise Unsupported("fastfs was installed without its compiled extension")
        self.description = model = describe(folder)
        self.tokenizer, self.max_tokens = open_tokenizer(model)
        self.tokenizer.enable_truncation(self.max_tokens)
        self.prompts = model.prompts.prompts
        self.default_prompt = self.prompts.get(model.prompts.default_prompt_name or "")
        self.normalises = model.after_pooling[-1:] == [None]
        self._checkpoints = [WeightsFile(model.transformer / WEIGHTS_FILE)]
        self._steps, self.dim = [], model.architecture.hidden_size
        for module in model.after_pooling:
            self._steps.append(
                partial(F.normalize, dim=1) if module is None else self._dense(module)
            )
        arguments = encoder_arguments(self._checkpoints[0], model.architecture)
        if precision == "auto":
            self._choose(arguments)
        else:
            self._build(arguments, precision)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_encoder"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The weights are packed again, for the processor that this copy runs on."""
        vars(self).update(state)
        self._build(
            encoder_arguments(self._checkpoints[0], self.description.architecture), self.precision
        )

    def parameters(self) -> Iterator[Tensor]:
        return (each.float() for file in self._checkpoints for each in file.used.values())

    @cached_property
    def uncut(self) -> Any:
        """The tokenizer without its limit. Only long texts need it."""
        return windows.uncut(self.tokenizer)

    def lengths(self, texts: list[str]) -> list[int]:
        """Each text's tokens, of which there are `max_tokens` at most."""
        return [len(each) for each in self.tokenizer.encode_batch_fast(texts)]

    def encode(
        self, texts: list[str], prompt: str = "", skip_cut: bool = False
    ) -> tuple[Tensor, list[bool]]:
        """Vectors [texts, dim], and which texts were cut. With `skip_cut`, those get no row."""
        ids, offsets, cut = self.tokenize([prompt + text for text in texts], skip_cut)
        skipped = 0
        if prompt and not self.description.pools_prompt:
            closing = self.tokenizer.encode(prompt).special_tokens_mask
            skipped = len(closing) - sum(closing[-1:])
        return self.finish(self.pool(ids, offsets, skipped)), cut

    def tokenize(
        self, texts: list[str], skip_cut: bool = False
    ) -> tuple[Tensor, Tensor, list[bool]]:
        encodings = self.tokenizer.encode_batch_fast(texts)
        cut = [bool(each.overflowing) for each in encodings]
        rows = [
            each.ids for each, long in zip(encodings, cut, strict=True) if not (long and skip_cut)
        ]
        ids = np.fromiter(chain.from_iterable(rows), np.int64)
        offsets = np.fromiter(accumulate(map(len, rows), initial=0), np.int64)
        return torch.from_numpy(ids), torch.from_numpy(offsets), cut

    def pool(
        self, ids: Tensor, offsets: Tensor, skipped: int = 0, seconds: Tensor | None = None
    ) -> Tensor:
        """[documents, hidden]. Each thread adds its time in each of STAGES to `seconds`."""
        pooling = self.description.pooling
        shape = (len(offsets) - 1, self.description.architecture.hidden_size)
        out = torch.empty(shape, dtype=torch.float32, device="cpu")
        try:
            self._encoder.encode(
                ids, offsets, pooling, skipped, out, seconds, torch.get_num_threads()
            )
        except (IndexError, ValueError) as error:
            folder = self.description.transformer
            raise InputError(
                f"the tokenizer in {folder} does not fit its model: {error}"
            ) from error
        return out

    def finish(self, pooled: Tensor) -> Tensor:
        """In float64, whose rounding is too fine for the size of a batch to show in float32."""
        vectors = pooled.double()
        for step in self._steps:
            vectors = step(vectors)
        return vectors.float()

    def _dense(self, module: Dense) -> Any:
        self._checkpoints.append(file := WeightsFile(module.weights))
        if module.shape[1] != self.dim:
            raise file.mismatch(f"it takes {module.shape[1]} numbers, and is given {self.dim}")
        self.dim = module.shape[0]
        weight = file.tensor("linear.weight", *module.shape).double()
        bias = file.tensor("linear.bias", self.dim).double() if module.has_bias else None
        return partial(_apply_dense, module, weight, bias)

    def _build(self, arguments: tuple[Any, ...], precision: str) -> None:
        isa = extension.current_isa()
        multiplier = int8_multiplier(isa) if precision == "int8" else "float32"
        self._encoder = extension.Encoder(*arguments, multiplier, torch.get_num_threads())
        self.precision: str = precision
        self.kernel = f"{isa} {multiplier}"

    def _choose(self, arguments: tuple[Any, ...]) -> None:
        """Takes int8 if it is the faster, and if its vectors of a few texts stay close."""
        self._build(arguments, "float32")
        slow = int8_multiplier(extension.current_isa()) == "portable"
        if slow or self.description.architecture.hidden_size < _NARROWEST_INT8:
            return
        exact = self.encode(_PROBES)[0]
        self._build(arguments, "int8")
        error = (self.encode(_PROBES)[0] - exact).square().mean()
        if not error <= _MOST_INT8_ERROR * exact.var(0).mean():
            self._build(arguments, "float32")


def _apply_dense(module: Dense, weight: Tensor, bias: Tensor | None, vectors: Tensor) -> Tensor:
    return module.activation(F.linear(vectors, weight, bias))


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
