"""A sentence model as a PyTorch module that can be trained."""

from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fastfs.arguments import as_device, as_list, checks_types
from fastfs.encoders.folders import ModelFolder, find_model
from fastfs.encoders.native.model import NativeModel
from fastfs.encoders.native.saving import FolderTemplate
from fastfs.encoders.native.settings import Unsupported
from fastfs.encoders.native.weights import Checkpoint
from fastfs.encoders.sentence import (
    DEFAULT_SENTENCE_MODEL,
    SentenceEncoder,
    check_choice,
    prompt_text,
)
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json, fingerprint_tensors
from fastfs.ops.encoder import reference
from fastfs.ops.encoder.function import encode, engine_takes
from fastfs.ops.tensors import no_autocast, upload
from fastfs.storage import PathLike


class InMemoryEncoder(SentenceEncoder):
    """A SentenceEncoder on a model that is already open, and whose weights may be in no folder."""

    model: NativeModel

    def __init__(
        self,
        model: NativeModel,
        identity: ModelFolder,
        prompt: str | None,
        long: str,
        device: torch.device,
    ) -> None:
        self._set_up(model, identity, prompt, long, device)

    def tokenize(self, texts: Iterable[str]) -> tuple[Tensor, Tensor, int]:
        """The texts' ids and offsets, and how many of each one's first tokens are not pooled."""
        ids, offsets = [], [torch.zeros(1, dtype=torch.int64, device="cpu")]
        for _, starts in self._batches(as_list("texts", texts, str, "a string")):
            tokens, ends, cut = self.model.tokenize([self._prefix + each for each in starts])
            ids.append(tokens)
            offsets.append(ends[1:] + offsets[-1][-1])
            self._report(sum(cut), advice="")
        return torch.cat(ids), torch.cat(offsets), self.model.unpooled_tokens(self._prefix)

    def as_options(self) -> dict[str, Any]:
        return {"encoder": self, "long": self.long}

    def saved_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        raise InputError(
            f"{self.name} is only in memory, so a saved classifier could not open it again; "
            "`save` the tuned model, and give the classifier that folder as its encoder"
        )


class TrainableEncoder(nn.Module):
    """Turns texts into vectors that have gradients, to tune a sentence model. See docs/pytorch.md.

    - `model` is a hub name or a folder, of a model that `SentenceEncoder` runs natively.
    - `rank` is that of the update which each linear layer learns over its frozen weights. With
      `None`, every weight is trained instead.
    - `precision` is that of the frozen weights on a CPU: `"float32"`, `"int8"`, or `"auto"` for
      what `SentenceEncoder` would choose. The parameters do not depend on it.
    - `device` is where the parameters start. They move with `to`, as in any module.
    - `prompt` is the name of one of the model's prompts, or else the text to put before each text.

    Before training, it gives the vectors of `SentenceEncoder`. It has that class's `name`, `dim`
    and `max_tokens`. It has no dropout, so `train()` and `eval()` change nothing.
    """

    @checks_types
    def __init__(
        self,
        model: PathLike | ModelFolder = DEFAULT_SENTENCE_MODEL,
        *,
        rank: int | None = 8,
        precision: str = "auto",
        device: torch.device | str = "cpu",
        prompt: str | None = None,
    ) -> None:
        super().__init__()
        if rank is not None and (isinstance(rank, bool) or rank < 1):
            raise InputError(f"`rank=` must be None or a whole number, 1 or more; got {rank!r}")
        check_choice("precision", precision)
        device = as_device(device)
        on_engine = rank is not None and device.type == "cpu"
        if precision == "int8" and not on_engine:
            raise InputError(
                'int8 trains only low-rank updates on the CPU; give `precision="auto"`, and '
                "`frozen()` will still choose int8 where it can"
            )
        self._folder = model if isinstance(model, ModelFolder) else find_model(model)
        try:
            native = NativeModel(self._folder.path, precision if on_engine else "float32")
        except Unsupported as error:
            raise InputError(f"{self._folder.name} cannot be trained, as {error}") from error
        if rank is not None and rank > native.spec.hidden:
            raise InputError(
                f"`rank=` cannot be over this model's width of {native.spec.hidden}; got {rank}. "
                "`rank=None` trains every weight"
            )
        native.prepare_to_train(on_engine=on_engine)
        # It is no submodule, so DDP, `state_dict` and optimisers see only what is trained.
        self.base = InMemoryEncoder(native, self._folder, prompt, "truncate", native.device)
        self._template = FolderTemplate(
            self._folder.path, native.description, prompt_text(native, prompt)
        )
        self._asked_precision = precision
        self.name, self.dim, self.max_tokens = self._folder.name, native.dim, native.max_tokens
        self.rank = None if rank is None else int(rank)
        self.prompt = prompt

        if self.rank is None:
            shapes = {name: tuple(each.shape) for name, each in native.checkpoint.weights().items()}
        else:
            shapes = {name: (self.rank, width) for name, width in native.spec.factors().items()}
        self._names = list(shapes)
        for name, shape in shapes.items():
            _add_parameter(self, name, torch.empty(shape, dtype=torch.float32, device=device))
        self.reset_parameters()

    def __repr__(self) -> str:
        """Without its submodules, which only give the parameters their names."""
        return f"{type(self).__name__}({self.name}, rank={self.rank}, {self.precision})"

    @property
    def precision(self) -> str:
        """`"int8"` if the frozen weights are multiplied so, and otherwise the parameters' type."""
        first = next(self.parameters())
        if self.rank is not None and engine_takes(first):
            return self.base.model.precision
        return str(first.dtype).removeprefix("torch.")

    @torch.no_grad()
    def reset_parameters(self, generator: torch.Generator | None = None) -> None:
        """Forgets all training. `generator`, on the CPU, draws each update's random factor."""
        start = self.base.model.checkpoint.weights() if self.rank is None else {}
        for name, parameter in self._learned().items():
            if start:
                parameter.copy_(start[name])
            elif name.endswith(".up"):
                parameter.zero_()
            else:
                drawn = torch.empty(parameter.shape, dtype=torch.float32, device="cpu")
                bound = parameter.shape[1] ** -0.5
                parameter.copy_(drawn.uniform_(-bound, bound, generator=generator))

    def forward(self, texts: Iterable[str]) -> Tensor:
        """The texts' vectors [texts, dim], on the parameters' device."""
        ids, offsets, skipped = self.base.tokenize(texts)
        native, learned = self.base.model, self._learned()
        first = learned[self._names[0]]
        ids, offsets = upload(first.device, ids, offsets)
        tokens = ids, offsets, skipped
        if self.rank is None:
            return native.finish(reference.forward(native.spec, learned, *tokens), learned)
        updates = torch.cat(list(learned.values()), 1)
        if engine_takes(updates):
            pooled = encode(native.engine, *tokens, updates.float())
            return native.finish(pooled).to(first.dtype)
        weights = native.weights_on(first.device, first.dtype)
        return native.finish(reference.forward(native.spec, weights, *tokens, updates), weights)

    @checks_types
    def frozen(self, share: float = 1.0, *, long: str = "truncate") -> SentenceEncoder:
        """A `SentenceEncoder` with what has been learned so far merged into its weights.

        `share` is how much of the update to keep, from 0 to 1. Half is often better than all on
        classes that training did not see. Further training does not change the result, and it has
        a `fingerprint` of its own. `long` is as in `SentenceEncoder`.
        """
        check_choice("long", long)
        checkpoint = self._merged(share)
        digest = fingerprint_tensors(self._learned().values())
        update = [self._folder.fingerprint, self.rank, digest, float(share)]
        folder = replace(
            self._folder,
            name=f"{self.name} (tuned)",
            commit=None,
            fingerprint=fingerprint_json(update),
        )
        device = next(self.parameters()).device
        native = self.base.model.with_checkpoint(checkpoint, self._asked_precision, device)
        return InMemoryEncoder(native, folder, self.prompt, long, device)

    @checks_types
    def save(self, folder: PathLike, share: float = 1.0) -> None:
        """Writes the model of `frozen(share)` as a sentence-transformers folder, in float32.

        `folder` must be new or empty. The `prompt` becomes the saved model's default prompt.
        """
        self._template.write(Path(folder), self._merged(share))

    def _learned(self) -> dict[str, Tensor]:
        """By attribute, which is where `torch.func.functional_call` puts its stand-ins."""
        return dict(zip(self._names, attrgetter(*self._names)(self), strict=True))

    def _merged(self, share: float) -> Checkpoint:
        if not 0 <= share <= 1:
            raise InputError(f"`share=` must be a number from 0 to 1; got {share!r}")
        learned = {name: each.detach().float().cpu() for name, each in self._learned().items()}
        if not all(each.isfinite().all() for each in learned.values()):
            raise InputError(
                "training has diverged: some parameters are not finite; lower the rate"
            )
        if self.rank is not None:
            return with_update(self.base.model, learned, float(share))
        checkpoint = self.base.model.checkpoint
        base = checkpoint.weights()
        merged = {name: base[name].lerp(each, float(share)) for name, each in learned.items()}
        return checkpoint.replaced(merged)


def with_update(model: NativeModel, factors: dict[str, Tensor], share: float = 1.0) -> Checkpoint:
    """The model's weights, with this share of a low-rank update added to its linear layers."""
    base = model.checkpoint.weights()
    with no_autocast(base["words.weight"]):
        merged = {
            f"{name}.weight": base[f"{name}.weight"].addmm(
                factors[f"{name}.up"].T, factors[f"{name}.down"], alpha=share
            )
            for name, _ in model.spec.linears()
        }
    return model.checkpoint.replaced(merged)


def _add_parameter(module: nn.Module, name: str, value: Tensor) -> None:
    """Under a dotted name, with an empty submodule for each step on the way."""
    *path, last = name.split(".")
    for step in path:
        if step not in dict(module.named_children()):
            module.add_module(step, nn.Module())
        module = module.get_submodule(step)
    module.register_parameter(last, nn.Parameter(value))
