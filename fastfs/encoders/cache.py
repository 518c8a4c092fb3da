"""A cache on disk of the vectors that frozen encoders give a data set."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from torch import Tensor

from fastfs import storage
from fastfs.cache import cache_folder
from fastfs.encoders.base import Encoder
from fastfs.encoders.stored import map_features
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json

CACHE_VERSION = 3  # goes up whenever the same files and settings come to give other vectors


def sentence_vectors(encoder: Encoder, texts: list[str]) -> Tensor:
    """The texts' vectors [texts, d] on the CPU. The encoder runs only if the cache lacks them."""
    key = ["sentences", encoder.identity()["fingerprint"], texts]
    return cached_rows(key, len(texts), (vectors for _, vectors in encoder.in_chunks(texts)))


def cached_rows(key: object, rows: int, chunks: Iterator[Tensor]) -> Tensor:
    """The float32 table [rows, d] that `chunks` make up; they are read only if `key` is new."""
    import filelock

    folder = cache_folder() / "encoded"
    path = folder / f"{fingerprint_json([CACHE_VERSION, key])}.npy"
    if not path.exists():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(path.with_suffix(".lock")):  # one rank encodes, the rest wait
                if not path.exists():
                    _write(path, rows, chunks)
        except OSError as error:
            raise InputError(
                f"cannot write in {folder}: {error.strerror}; set FASTFS_CACHE to another folder"
            ) from error
    return map_features(path)


def _write(path: Path, rows: int, chunks: Iterator[Tensor]) -> None:
    first = next(chunks)
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows, first.shape[1])}
    with storage.atomic_write(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for chunk in chain([first], chunks):
            file.write(chunk.float().numpy(force=True).tobytes())
