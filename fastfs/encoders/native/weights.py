"""A model's stored tensors as the weights of its Spec, and the way back for tuned weights."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fastfs.encoders.native.folder import Description
from fastfs.errors import InputError
from fastfs.ops.encoder.spec import Weights


class _Piece(NamedTuple):
    """Rows of a stored tensor."""

    path: Path
    key: str
    rows: slice


class Checkpoint:
    """The safetensors files of a transformer and its Dense modules, checked against their settings.

    `files` has each one's tensors under their stored names. They may be views of the file.
    """

    def __init__(self, model: Description) -> None:
        self.files: dict[Path, dict[str, Tensor]] = {}
        self._sources: dict[str, list[_Piece]] = {}  # of each weight
        self._add_transformer(model)
        self.dim = model.spec.hidden
        for name, dense in model.later_modules().items():
            if dense is None:
                continue
            self.files[dense.weights] = _load(dense.weights)
            if dense.shape[1] != self.dim:
                cause = f"it takes {dense.shape[1]} numbers, and is given {self.dim}"
                raise _mismatch(dense.weights, cause)
            self.dim = dense.shape[0]
            self._add(f"{name}.weight", dense.shape, dense.weights, "linear.weight")
            if dense.has_bias:
                self._add(f"{name}.bias", dense.shape[:1], dense.weights, "linear.bias")
        self.whole_dim = self.dim
        self.dim = min(self.dim, model.truncate_dim or self.dim)

    def weights(self, prefix: str = "") -> dict[str, Tensor]:
        """Those whose names start so, in float32. Some may be the stored tensors themselves."""
        pieces = {name: self._pieces(name) for name in self._sources if name.startswith(prefix)}
        return {
            name: (each[0] if len(each) == 1 else torch.cat(each)).float()
            for name, each in pieces.items()
        }

    def used(self) -> Iterator[Tensor]:
        """The stored tensors that the weights are made of."""
        places = {piece[:2]: None for pieces in self._sources.values() for piece in pieces}
        return (self.files[path][key] for path, key in places)

    def replaced(self, weights: Weights) -> "Checkpoint":
        """A copy in float32 that has these `weights`, and no longer depends on the files."""
        made = copy.copy(self)
        made.files = {
            path: {key: _own(tensor) for key, tensor in stored.items()}
            for path, stored in self.files.items()
        }
        for name, weight in weights.items():
            pieces = made._pieces(name)
            for piece, rows in zip(pieces, weight.split(list(map(len, pieces))), strict=True):
                piece.copy_(rows)
        return made

    def _pieces(self, name: str) -> list[Tensor]:
        return [self.files[path][key][rows] for path, key, rows in self._sources[name]]

    def _add_transformer(self, model: Description) -> None:
        spec, family = model.spec, model.family
        self.files |= {path: _load(path) for path in model.weights}
        stored = {key: path for path in model.weights for key in self.files[path]}
        # A model saved with a task's head has a prefix, and an old one other names for its norms.
        (words,) = family.stored_names("words.weight")
        prefix = next((key.removesuffix(words) for key in stored if key.endswith(words)), "")
        keys = {
            key.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): key
            for key in stored
        }
        for name, shape in spec.shapes():
            found = [keys.get(key, key) for key in family.stored_names(name)]
            heights = spec.projections if len(found) > 1 else shape[:1]
            for key, height in zip(found, heights, strict=True):
                path = stored.get(key, model.weights[0])
                self._add(name, (height, *shape[1:]), path, key, *family.share_of(name))

    def _add(
        self,
        name: str,
        shape: tuple[int, ...],
        path: Path,
        key: str,
        share: int = 0,
        shares: int = 1,
    ) -> None:
        """Joins a piece of this `shape` to a weight. It is one of a stored tensor's `shares`."""
        wanted = [shape[0] * shares, *shape[1:]]
        if (found := self.files[path].get(key)) is None:
            raise _mismatch(path, f"it has no tensor {key}")
        if list(found.shape) != wanted or not found.is_floating_point():
            raise _mismatch(
                path, f"{key} is {found.dtype} {list(found.shape)}, not floats {wanted}"
            )
        rows = slice(share * shape[0], (share + 1) * shape[0])
        self._sources.setdefault(name, []).append(_Piece(path, key, rows))


def _load(path: Path) -> dict[str, Tensor]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is damaged or cut short: {error}") from error


def _own(tensor: Tensor) -> Tensor:
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)


def _mismatch(path: Path, cause: str) -> InputError:
    return InputError(f"{path} does not match the config.json beside it: {cause}")
