"""The model's side: every tensor that has a row for each token, read and grown together."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from fastfs.errors import InputError


class TokenWeights:
    """The input table first, then any untied tables and the output biases; tied ones count once.

    transformers' own resizing is not used: it draws random numbers, cannot be taken back, and
    ties the output layer if the config says so, even where its weights differ.
    """

    def __init__(self, model: Any) -> None:
        from transformers import PreTrainedModel

        self.model, first = model, model.get_input_embeddings()
        if not isinstance(first, nn.Embedding):
            raise InputError(f"{type(model).__name__} has no plain table of token embeddings")
        self.count = len(first.weight)
        stacks = [getattr(model, name, None) for name in ("encoder", "decoder")]
        stacks += [getattr(model.base_model, name, None) for name in ("encoder", "decoder")]
        inputs = [s.get_input_embeddings() for s in stacks if isinstance(s, PreTrainedModel)]
        output = model.get_output_embeddings()
        self.layers = [layer for layer in (first, *inputs, output) if layer is not None]
        found: list[tuple[Any, int]] = [(layer.weight, 0) for layer in self.layers]
        for module in model.modules():  # a bias may belong to anything around the output layer
            if output is not None and any(part is output for part in module.modules()):
                own = [
                    *module.named_parameters(recurse=False),
                    *module.named_buffers(recurse=False),
                ]
                found += [(value, value.ndim - 1) for name, value in own if name.endswith("bias")]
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

        def assign(owner: Any, name: str, value: Any) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        count = max(self.count, int(ids.max()) + 1)
        for (tensor, axis), new in zip(self.tensors, rows, strict=True):
            old = tensor.detach().movedim(axis, 0)
            grown = torch.cat([old, old.new_zeros(count - self.count, *old.shape[1:])])
            grown[ids.to(old.device)] = new.to(old).reshape(len(ids), *old.shape[1:])
            assign(tensor, "grad", None)
            # While an earlier loss lives, autograd expects the old shape; a new dtype resets that.
            other = torch.float32 if old.dtype == torch.float64 else torch.float64
            assign(tensor, "data", old.new_empty(0, dtype=other))
            assign(tensor, "data", grown.movedim(0, axis).contiguous())
        for layer in self.layers:
            size = "num_embeddings" if isinstance(layer, nn.Embedding) else "out_features"
            assign(layer, size, count)
        modules = list(self.model.modules())
        configs = [getattr(module, "config", None) for module in modules]
        for owner in (*modules, *configs, self.model.config.get_text_config()):
            for name in ("vocab_size", "decoder_vocab_size"):
                if getattr(owner, name, None) == self.count != count:
                    assign(owner, name, count)
