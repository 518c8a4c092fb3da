"""Each architecture's tensors, checked against its settings and arranged for the C++ encoder."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastfs.encoders.native.folder import Architecture
from fastfs.errors import InputError

# A layer's prefix, then its query, key, value, merge, norm, expand, contract and norm.
_FEED = ("intermediate.dense", "output.dense", "output.LayerNorm")
_BERT = (
    "encoder.layer",
    *(f"attention.self.{name}" for name in ("query", "key", "value")),
    *("attention.output.dense", "attention.output.LayerNorm", *_FEED),
)
_LAYER_NAMES = {
    "distilbert": (
        "transformer.layer",
        *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
        *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
    ),
    "mpnet": (
        "encoder.layer",
        *(f"attention.attn.{name}" for name in "qkvo"),
        *("attention.LayerNorm", *_FEED),
    ),
}
_WORDS = "embeddings.word_embeddings.weight"


class WeightsFile:
    """A safetensors file's tensors in float32. They may be views of the file."""

    def __init__(self, path: Path) -> None:
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        self.path = path
        try:
            stored = load_file(path)
        except (SafetensorError, OSError) as error:
            raise InputError(f"{path} is damaged or cut short: {error}") from error
        # A model saved with a task's head has a prefix, and an old one other names for its norms.
        prefix = next((key.removesuffix(_WORDS) for key in stored if key.endswith(_WORDS)), "")
        self._tensors = {
            key.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
            for key, tensor in stored.items()
        }
        self.used: dict[str, Tensor] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def tensor(self, name: str, *shape: int) -> Tensor:
        found = self._tensors.get(name)
        if found is None:
            raise self.mismatch(f"it has no tensor {name}")
        if found.shape != shape or not found.is_floating_point():
            raise self.mismatch(
                f"{name} is {found.dtype} {list(found.shape)}, not floats {list(shape)}"
            )
        self.used[name] = found
        return found.float()

    def affine(self, name: str, *shape: int) -> tuple[Tensor, Tensor]:
        return self.tensor(f"{name}.weight", *shape), self.tensor(f"{name}.bias", shape[0])

    def mismatch(self, cause: str) -> InputError:
        return InputError(f"{self.path} does not match the config.json beside it: {cause}")


def encoder_arguments(checkpoint: WeightsFile, model: Architecture) -> tuple[Any, ...]:
    """What `extension.Encoder` takes before its multiplier."""
    hidden, heads = model.hidden_size, model.num_attention_heads
    longest = model.max_position_embeddings
    # A copy, because the encoder goes on reading it, and its file could be overwritten.
    words = checkpoint.tensor(_WORDS, model.vocab_size, hidden).clone()
    positions = checkpoint.tensor("embeddings.position_embeddings.weight", longest, hidden)
    if hidden % heads or not -1 <= model.padding_id < longest - 1:
        raise checkpoint.mismatch("its sizes do not allow that number of heads or that padding id")
    bias = None
    if model.model_type == "mpnet":
        buckets = checkpoint.tensor("encoder.relative_attention_bias.weight", 32, heads)
        bias = buckets[_distance_buckets(longest)].T.contiguous()
    elif model.model_type != "distilbert":
        name = "embeddings.token_type_embeddings.weight"
        positions = positions + checkpoint.tensor(name, model.type_vocab_size, hidden)[:1]
    parts: list[tuple[Tensor, ...]] = [checkpoint.affine("embeddings.LayerNorm", hidden)]
    for number in range(model.num_hidden_layers):
        parts += _layer(checkpoint, model, number)
    affines = [tensor for part in parts for tensor in part]
    return words, positions, affines, bias, heads, model.layer_norm_eps, model.padding_id


def _layer(checkpoint: WeightsFile, model: Architecture, number: int) -> list[tuple[Tensor, ...]]:
    prefix, *names = _LAYER_NAMES.get(model.model_type, _BERT)
    hidden, inner = model.hidden_size, model.intermediate_size
    shapes = [*[(hidden, hidden)] * 4, (hidden,), (inner, hidden), (hidden, inner), (hidden,)]
    parts = [
        checkpoint.affine(f"{prefix}.{number}.{name}", *shape)
        for name, shape in zip(names, shapes, strict=True)
    ]
    return [tuple(map(torch.cat, zip(*parts[:3], strict=True))), *parts[3:]]


def _distance_buckets(longest: int) -> Tensor:
    """MPNet's bucket for each query position minus key position, from 1 - longest up.

    Each direction has 16: one for each distance under 8, then logarithmic ones up to 128.
    """
    signed = torch.arange(1 - longest, longest)
    distance = signed.abs()
    far = 8 + (torch.log(distance.clamp(min=8) / 8) / math.log(16) * 8).long()
    return 16 * (signed < 0) + torch.where(distance < 8, distance, far.clamp(max=15))
