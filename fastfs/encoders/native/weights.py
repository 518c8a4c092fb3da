"""A model's stored tensors as the weights of its Spec, and the way back for tuned weights."""

import copy
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from fastfs.encoders.native.folder import WEIGHTS_FILE, Description
from fastfs.errors import InputError
from fastfs.ops.encoder.spec import Weights


class Checkpoint:
    """The safetensors files of a transformer and its Dense modules, checked against their settings.

    `files` has each one's tensors under their stored names. They may be views of the file.
    """

    def __init__(self, model: Description) -> None:
        self.files: dict[Path, dict[str, Tensor]] = {}
        self._sources: dict[str, tuple[Path, list[str]]] = {}  # of each weight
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
            self._add(f"{name}.weight", dense.shape, dense.weights, ["linear.weight"])
            if dense.has_bias:
                self._add(f"{name}.bias", dense.shape[:1], dense.weights, ["linear.bias"])

    def weights(self, prefix: str = "") -> dict[str, Tensor]:
        """Those whose names start so, in float32. Some may be the stored tensors themselves."""
        pieces = {name: self._pieces(name) for name in self._sources if name.startswith(prefix)}
        return {
            name: (each[0] if len(each) == 1 else torch.cat(each)).float()
            for name, each in pieces.items()
        }

    def used(self) -> Iterator[Tensor]:
        """The stored tensors that the weights are made of."""
        return (piece for name in self._sources for piece in self._pieces(name))

    def replaced(self, weights: Weights) -> "Checkpoint":
        """A copy in float32 that has these `weights`, and no longer depends on the files."""
        new: dict[tuple[Path, str], Tensor] = {}
        for name, weight in weights.items():
            path, keys = self._sources[name]
            pieces = weight.split([len(each) for each in self._pieces(name)])
            new.update(((path, key), piece) for key, piece in zip(keys, pieces, strict=True))
        made = copy.copy(self)
        made.files = {
            path: {key: _own(new.get((path, key), tensor)) for key, tensor in stored.items()}
            for path, stored in self.files.items()
        }
        return made

    def _pieces(self, name: str) -> list[Tensor]:
        path, keys = self._sources[name]
        return [self.files[path][key] for key in keys]

    def _add_transformer(self, model: Description) -> None:
        path, spec, family = model.transformer / WEIGHTS_FILE, model.spec, model.family
        stored = self.files[path] = _load(path)
        # A model saved with a task's head has a prefix, and an old one other names for its norms.
        (words,) = family.stored_names("words.weight")
        prefix = next((key.removesuffix(words) for key in stored if key.endswith(words)), "")
        keys = {
            key.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): key
            for key in stored
        }
        for name, shape in spec.shapes():
            self._add(name, shape, path, [keys.get(key, key) for key in family.stored_names(name)])
        if spec.hidden % spec.heads or not -1 <= spec.padding_id < spec.positions - 1:
            raise _mismatch(path, "its sizes do not allow that number of heads or that padding id")

    def _add(self, name: str, shape: tuple[int, ...], path: Path, keys: list[str]) -> None:
        wanted = [shape[0] // len(keys), *shape[1:]]
        for key in keys:
            if (found := self.files[path].get(key)) is None:
                raise _mismatch(path, f"it has no tensor {key}")
            if list(found.shape) != wanted or not found.is_floating_point():
                cause = f"{key} is {found.dtype} {list(found.shape)}, not floats {wanted}"
                raise _mismatch(path, cause)
        self._sources[name] = path, keys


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
