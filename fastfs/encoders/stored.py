"""A user's own features, mapped from their file so that they may be larger than memory."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fastfs.errors import InputError
from fastfs.storage import PathLike

_SAFETENSORS_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<i2"}


def map_features(path: PathLike) -> Tensor:
    """The floating-point [rows, d] table of a .npy or .safetensors file. It must not be written.

    The mapping is read-only because Linux refuses a private, writable one larger than memory.
    """
    suffix, bfloat16 = Path(path).suffix.lower(), False
    if suffix not in (".npy", ".safetensors"):
        raise InputError(f"features must be a .npy or .safetensors file, not {os.fspath(path)}")
    try:
        if suffix == ".npy":
            table = np.lib.format.open_memmap(path, mode="r")
        else:
            table, bfloat16 = _map_safetensors(path)
    except (OSError, ValueError, EOFError) as error:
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
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "np") as checked:
            names = checked.keys()
    except SafetensorError as error:
        raise ValueError(error) from error
    if len(names) != 1 and "features" not in names:
        raise ValueError(f'it must hold one tensor, or one named "features"; it has {names}')
    with open(path, "rb") as file:
        size = int.from_bytes(file.read(8), "little")
        entry = json.loads(file.read(size))[names[0] if len(names) == 1 else "features"]
    if entry["dtype"] not in _SAFETENSORS_TYPES:
        raise ValueError(f"its tensor is {entry['dtype']}, not floating-point")
    offset = 8 + size + entry["data_offsets"][0]
    table = np.memmap(path, _SAFETENSORS_TYPES[entry["dtype"]], "r", offset, tuple(entry["shape"]))
    return table, entry["dtype"] == "BF16"
