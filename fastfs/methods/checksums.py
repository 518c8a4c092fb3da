"""Hashes of whole files, by which stored work is known to be still valid."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from fastfs.fingerprints import fingerprint_json, sha256_of
from fastfs.ops import native
from fastfs.storage import PathLike


def checksum(paths: Iterable[PathLike]) -> str:
    """A hash of every byte of the files."""
    return fingerprint_json([sha256_of(path) for path in paths])


def tensor_checksum(tensor: Tensor) -> str:
    """A hash of a tensor's type, shape and numbers. It copies a few rows at a time."""
    digest = hashlib.sha256(f"{tensor.dtype} {list(tensor.shape)}".encode())
    for rows in torch.atleast_1d(tensor.detach().to_dense()).split(4096):
        digest.update(rows.flatten().contiguous().cpu().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


@cache
def software() -> str:
    """A hash of fastfs's sources and extension, with torch's version.

    The version of fastfs would not do: it stays the same between two releases.
    """
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    compiled = [] if native.extension is None else [native.extension.__file__]
    return f"{checksum([*files, *compiled])}+{torch.__version__}"
