"""A user's own features, mapped from their file so that they may be larger than memory."""

import math
import os
import re
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fastfs.encoders.base import Encoder
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_files
from fastfs.storage import PathLike

_SAFETENSORS_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<i2"}
_MOST_VALUES_WIDENED = 2**26  # the fused kernel reads float32; larger half tables stay mapped


class StoredFeatures(Encoder):
    """An encoder of one data set: its file has a row for each of the documents."""

    def __init__(self, path: PathLike) -> None:
        self.name, self._table = os.path.abspath(path), map_features(path)
        self.identity_details = {"width": self._table.shape[1]}

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        return fingerprint_files([Path(self.name)])

    def encode(self, texts: list[str]) -> Tensor:
        table = self._table
        if len(table) != len(texts):
            raise InputError(
                f"{self.name} has {len(table):,} rows, but the data has {len(texts):,}; "
                "features need a row for each document, in file order"
            )
        half = table.element_size() == 2
        return table.float() if half and table.numel() <= _MOST_VALUES_WIDENED else table


def map_features(path: PathLike) -> Tensor:
    """The floating-point [rows, d] table of a .npy or .safetensors file. It must not be written.

    The mapping is read-only because Linux refuses a private, writable one larger than memory.
    """
    from safetensors import SafetensorError

    suffix, bfloat16 = Path(path).suffix.lower(), False
    if suffix not in (".npy", ".safetensors"):
        raise InputError(f"features must be a .npy or .safetensors file, not {os.fspath(path)}")
    try:
        if suffix == ".npy":
            table = np.lib.format.open_memmap(path, mode="r")
        else:
            table, bfloat16 = _map_safetensors(path)
    except (OSError, ValueError, EOFError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the features {os.fspath(path)}: {cause}") from error
    if table.ndim != 2 or not table.size or not (bfloat16 or table.dtype in ("f2", "f4", "f8")):
        raise InputError(
            f"{os.fspath(path)} must hold a floating-point table [rows, d], "
            f"not {table.dtype} {list(table.shape)}"
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        features = torch.from_numpy(table)
    return features.view(torch.bfloat16) if bfloat16 else features


def _map_safetensors(path: PathLike) -> tuple[np.memmap, bool]:
    from safetensors import safe_open

    with safe_open(path, "np") as file:
        names = file.offset_keys()
        if len(names) != 1 and "features" not in names:
            raise ValueError(f'it must hold one tensor, or one named "features"; it has {names}')
        parts = map(file.get_slice, names[names.index("features") if len(names) > 1 else 0 :])
        layouts = [(part.get_dtype(), part.get_shape()) for part in parts]
    dtype, shape = layouts[0]
    if dtype not in _SAFETENSORS_TYPES:
        raise ValueError(f"its tensor is {dtype}, not floating-point")
    # Tensors fill the file to its end, and the name of each type but BOOL gives its bits.
    bits = sum(int([*re.findall(r"\d+", kind), 8][0]) * math.prod(size) for kind, size in layouts)
    offset = os.path.getsize(path) - bits // 8
    return np.memmap(path, _SAFETENSORS_TYPES[dtype], "r", offset, tuple(shape)), dtype == "BF16"
