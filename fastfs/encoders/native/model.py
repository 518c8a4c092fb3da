"""A sentence model that fastfs runs itself: tokens, layers, pooling, and the modules after it."""

import copy
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.encoders import windows
from fastfs.encoders.native.folder import describe
from fastfs.encoders.native.settings import Unsupported
from fastfs.encoders.native.tokens import open_tokenizer
from fastfs.encoders.native.weights import Checkpoint
from fastfs.errors import InputError
from fastfs.ops import native
from fastfs.ops.encoder import cpu, reference
from fastfs.ops.encoder.function import encode
from fastfs.ops.encoder.spec import Weights
from fastfs.ops.tensors import no_autocast

CPU = torch.device("cpu")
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
    """It runs on the C++ engine on a CPU, and in PyTorch on other devices or without the extension.

    It raises Unsupported for a model that it does not cover, and InputError for a damaged one.
    """

    keeps_end = False  # of a text that is cut
    checkpoint: Checkpoint
    precision: str
    _engine: cpu.Engine | None
    _placed: dict[tuple[torch.device, torch.dtype], Weights]

    def __init__(self, folder: Path, precision: str, device: torch.device = CPU) -> None:
        if precision == "int8" and native.extension is None:
            raise Unsupported("fastfs was installed without its compiled extension")
        self.description = model = describe(folder)
        self.spec = model.spec
        self.tokenizer, self.max_tokens = open_tokenizer(model)
        self.tokenizer.enable_truncation(self.max_tokens)
        self.prompts = model.prompts.prompts
        self.default_prompt = self.prompts.get(model.prompts.default_prompt_name or "")
        self.normalises = model.after_pooling[-1:] == [None]
        self._load(Checkpoint(model), precision, device)
        self.cuts_vectors = self.dim < self.checkpoint.whole_dim

    def __getstate__(self) -> dict[str, Any]:
        """The weights are packed again, for the processor that the copy runs on."""
        return vars(self) | {"_engine": None, "_placed": {}}

    def __deepcopy__(self, memo: dict[int, Any]) -> "NativeModel":
        return self  # it never changes once it is in use

    def with_checkpoint(
        self, checkpoint: Checkpoint, precision: str, device: torch.device
    ) -> "NativeModel":
        """The same model with other weights."""
        made = copy.copy(self)
        made._load(checkpoint, precision, device)
        return made

    def prepare_to_train(self, *, on_engine: bool) -> None:
        """Gives the engine a backward pass, and ends all dependence on the weights' files.

        Unless training is to start `on_engine`, that is packed only if a call comes to need it.
        """
        with torch.inference_mode(False):
            self.checkpoint = self.checkpoint.replaced({})
        self._trains, self._engine, self._placed = True, None, {}
        if on_engine:
            self._build(self.precision)

    @property
    def has_engine(self) -> bool:
        return self.device.type == "cpu" and native.extension is not None

    @property
    def engine(self) -> cpu.Engine:
        if self._engine is None:
            weights = self.weights_on(CPU) if self._trains else self.checkpoint.weights()
            self._engine = cpu.Engine(self.spec, weights, self.precision, trains=self._trains)
        return self._engine

    @property
    def kernel(self) -> str:
        return self.engine.kernel if self.has_engine else f"PyTorch on {self.device}"

    def weights_on(self, device: torch.device, dtype: torch.dtype = torch.float32) -> Weights:
        """The frozen weights there, for PyTorch to run. Only the latest place's are kept."""
        if (found := self._placed.get((device, dtype))) is None:
            # Training could not use tensors that a first validation had made in inference mode.
            with torch.inference_mode(False):
                weights = self.checkpoint.weights().items()
                found = {
                    name: each.to(device, dtype, copy=not self._trains) for name, each in weights
                }
            self._placed = {(device, dtype): found}
        return found

    def parameters(self) -> Iterator[Tensor]:
        return (each.float() for each in self.checkpoint.used())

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
        skipped = self.unpooled_tokens(prompt)
        if self.has_engine:
            return self.finish(encode(self.engine, ids, offsets, skipped)), cut
        weights = self.weights_on(self.device)
        with no_autocast(weights["words.weight"]):
            pooled = reference.forward_in_batches(self.spec, weights, ids, offsets, skipped)
            return self.finish(pooled, weights), cut

    def unpooled_tokens(self, prompt: str) -> int:
        """How many of the first tokens of a text with this prompt the pooling leaves out."""
        if not prompt or self.description.pools_prompt:
            return 0
        closing = self.tokenizer.encode(prompt).special_tokens_mask
        return len(closing) - sum(closing[-1:])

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
        if not all(rows) or ids.max(initial=0) >= self.spec.vocabulary:
            raise InputError(
                f"the tokenizer in {self.description.transformer} does not fit its model: a text "
                f"must have a token, and each must be one of the model's {self.spec.vocabulary}"
            )
        return torch.from_numpy(ids), torch.from_numpy(offsets), cut

    def finish(self, pooled: Tensor, weights: Weights | None = None) -> Tensor:
        """Runs the modules after pooling, on the frozen weights unless others are given.

        A CPU does so in float64, whose rounding is too fine for the size of a batch to show.
        """
        vectors = pooled.double() if pooled.is_cpu else pooled
        weights = self._later_weights if weights is None else weights
        for name, dense in self.description.later_modules().items():
            if dense is None:
                vectors = F.normalize(vectors, dim=1)
                continue
            bias = weights[f"{name}.bias"].to(vectors) if dense.has_bias else None
            vectors = F.linear(vectors, weights[f"{name}.weight"].to(vectors), bias)
            vectors = dense.activation(vectors)
        return vectors[:, : self.dim].to(pooled.dtype).contiguous()

    def _load(self, checkpoint: Checkpoint, precision: str, device: torch.device) -> None:
        """int8 runs on the CPU for every device."""
        self.checkpoint, self.dim, self._trains = checkpoint, checkpoint.dim, False
        self.device = CPU if precision == "int8" else device
        self._placed = {}
        with torch.inference_mode(False):
            later = checkpoint.weights("after_pooling.")
            self._later_weights = {name: each.double() for name, each in later.items()}
        if precision == "auto":
            self._choose()
        else:
            self._build(precision)

    def _build(self, precision: str) -> None:
        """The weights are copied now, since their file could be overwritten."""
        self.precision, self._engine = precision, None
        _ = self.engine if self.has_engine else self.weights_on(self.device)

    def _choose(self) -> None:
        """Takes int8 if it is the faster, and if its vectors of a few texts stay close."""
        self._build("float32")
        if not self.has_engine or self.spec.hidden < _NARROWEST_INT8:
            return
        if cpu.int8_multiplier(native.extension.current_isa()) == "portable":
            return
        # Rotary models are made for long texts, in which attention is rounded too.
        probes = [*_PROBES, " ".join(_PROBES * 2)] if self.spec.block.rotary else _PROBES
        exact = self.encode(probes)[0]
        self._build("int8")
        error = (self.encode(probes)[0] - exact).square().mean()
        if not error <= _MOST_INT8_ERROR * exact.var(0).mean():
            self._build("float32")
