"""The model's side: every tensor that has a row for each token, read and grown together."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from fastfs.errors import InputError


def assign(owner: Any, name: str, value: Any, undo: ExitStack) -> None:
    """Set an attribute, which gets its old value back when `undo` closes."""
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


class TokenWeights:
    """A model's tensors that have a row per token, the input table first. Tied ones count once.

    transformers' own resizing is not used: it draws random numbers, cannot be taken back, and
    ties the output layer if the config says so, even where its weights differ.
    """

    def __init__(self, model: Any) -> None:
        from transformers import PreTrainedModel

        self.model, first = model, model.get_input_embeddings()
        if not isinstance(first, nn.Embedding):
            raise InputError(f"{type(model).__name__} has no plain table of token embeddings")
        self.count = len(first.weight)
        parts = [dict(owner.named_children()) for owner in (model, model.base_model)]
        stacks = [each.get(name) for each in parts for name in ("encoder", "decoder")]
        inputs = [s.get_input_embeddings() for s in stacks if isinstance(s, PreTrainedModel)]
        output = model.get_output_embeddings()
        layers = [layer for layer in (first, *inputs, output) if layer is not None]
        found: list[tuple[Any, int]] = [(layer.weight, 0) for layer in layers]
        for module in model.modules():  # a bias may belong to anything around the output layer
            if output is not None and any(part is output for part in module.modules()):
                own = (module._parameters | module._buffers).items()
                found += [
                    (t, t.ndim - 1) for name, t in own if name.endswith("bias") and t is not None
                ]
        self.sized = {
            (layer, "num_embeddings" if isinstance(layer, nn.Embedding) else "out_features")
            for layer in layers
        }
        for module, name, axis in _following_the_vocabulary(model, self.count):
            if axis is None:
                self.sized.add((module, name))
            else:
                found.append((_members(module)[name], axis))
        self.tensors = list({id(tensor): (tensor, axis) for tensor, axis in found}.values())
        for tensor, axis in self.tensors:
            if tensor.is_meta or not tensor.is_floating_point():
                raise InputError("the token weights are quantised or offloaded; load them plainly")
            if tensor.shape[axis] != self.count:
                raise InputError("the model's input and output layers have different vocabularies")

    def read(self, ids: Tensor) -> list[Tensor]:
        """The rows `ids` of each tensor, as float32 [ids, width] on the CPU."""
        rows = (t.detach().movedim(axis, 0)[ids.to(t.device)] for t, axis in self.tensors)
        return [each.reshape(len(ids), -1).float().cpu() for each in rows]

    def write(self, ids: Tensor, rows: list[Tensor], undo: ExitStack) -> None:
        """Set the rows `ids`, and grow where no spare rows await them. `undo` learns the way back.

        The parameters stay the same objects, so whatever was tied or frozen still is.
        """
        count = max(self.count, int(ids.max()) + 1)
        for (tensor, axis), new in zip(self.tensors, rows, strict=True):
            old = tensor.detach().movedim(axis, 0)
            grown = torch.cat([old, old.new_zeros(count - self.count, *old.shape[1:])])
            grown[ids.to(old.device)] = new.to(old).reshape(len(ids), *old.shape[1:])
            assign(tensor, "grad", None, undo)
            # While an earlier loss lives, autograd expects the old shape; a new dtype resets that.
            other = torch.float32 if old.dtype == torch.float64 else torch.float64
            assign(tensor, "data", old.new_empty(0, dtype=other), undo)
            assign(tensor, "data", grown.movedim(0, axis).contiguous(), undo)
        configs = [vars(module).get("config") for module in self.model.modules()]
        settings = [each for config in configs for each in _vocabulary_settings(config, self.count)]
        for owner, name in [*self.sized, *settings]:
            assign(owner, name, count, undo)
        self.count = count

    def cover(self, tokens: int, undo: ExitStack) -> None:
        """Give the mean row to tokens past the table's end, as some models' special ones are."""
        if tokens > self.count:
            means = [rows.mean(0) for rows in self.read(torch.arange(self.count))]
            ids = torch.arange(self.count, tokens)
            self.write(ids, [mean.expand(len(ids), -1) for mean in means], undo)


def _vocabulary_settings(config: Any, count: int) -> Iterator[tuple[Any, str]]:
    """The settings that say `count` tokens, in a config and in those within it."""
    from transformers import PretrainedConfig

    if not isinstance(config, PretrainedConfig):
        return
    for name, value in vars(config).items():
        if "vocab_size" in name and value == count:
            yield config, name
        yield from _vocabulary_settings(value, count)


def _following_the_vocabulary(model: Any, count: int) -> Iterator[tuple[Any, str, int | None]]:
    """Each module's tensors, with their axis, and numbers that grow with the vocabulary.

    They are what differs in an empty model that is built for one token more.
    """
    config = copy.deepcopy(model.config)
    for owner, name in list(_vocabulary_settings(config, count)):
        setattr(owner, name, count + 1)
    try:
        with torch.device("meta"):
            larger = dict(type(model)(config).named_modules())
    except Exception:  # a user's class may need more; `add_tokens` still checks that it runs
        return
    for path, module in model.named_modules():
        theirs = _members(larger[path]) if path in larger else {}
        for name, own in _members(module).items():
            other = theirs.get(name)
            if isinstance(own, Tensor) and isinstance(other, Tensor):
                sizes = list(zip(own.shape, other.shape, strict=False))
                if (count, count + 1) in sizes:
                    yield module, name, sizes.index((count, count + 1))
            elif type(own) is type(other) is int and (own, other) == (count, count + 1):
                yield module, name, None


def _members(module: nn.Module) -> dict[str, Any]:
    return {**vars(module), **module._parameters, **module._buffers}
