"""What frozen encoders make of texts, computed once: a data set on disk, or texts in memory."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from fastfs import storage
from fastfs.cache import cache_folder
from fastfs.encoders.protocol import Encoder, identity, in_chunks
from fastfs.encoders.stored import map_features
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json

_CACHE_VERSION = 2  # goes up whenever the same files and settings come to give other vectors
_MEMORY_BYTES = 2**29


class Memory:
    """The vectors of texts, by their encoder's fingerprint, up to 512 MiB. A copy is empty."""

    def __init__(self) -> None:
        self._vectors: dict[tuple[str, str], Tensor] = {}
        self._bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, ()

    def serving(self, encoder: Encoder) -> Encoder:
        """`encoder` with this memory, if it has the fingerprint that tells it from any other."""
        known = isinstance(getattr(encoder, "fingerprint", None), str)
        return Remembering(encoder, self) if known else encoder

    def encode(self, encoder: Any, texts: list[str]) -> Tensor:
        """[texts, d] on the CPU. Only the texts that are new go to `encoder`."""
        key = encoder.fingerprint
        found = {text: self._vectors.get((key, text)) for text in texts}
        new = [text for text, vector in found.items() if vector is None]
        for part, vectors in in_chunks(encoder, new):
            rows = dict(zip(part, vectors.to("cpu", copy=True), strict=True))
            found |= rows
            if self._bytes < _MEMORY_BYTES:
                self._bytes += vectors.nbytes + sum(map(len, part))
                self._vectors.update(((key, text), row) for text, row in rows.items())
        return torch.stack([cast(Tensor, found[text]) for text in texts])


class Remembering:
    """In all but `encode`, it is the `inner` encoder."""

    def __init__(self, inner: Encoder, memory: Memory) -> None:
        self.inner, self._memory = inner, memory

    def __reduce__(self) -> tuple[Any, ...]:
        return Remembering, (self.inner, self._memory)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.inner, name)

    def encode(self, texts: list[str]) -> Tensor:
        return self._memory.encode(self.inner, texts)


def sentence_vectors(encoder: Encoder, texts: list[str]) -> Tensor:
    """[texts, d], on the CPU."""
    key = ["sentences", identity(encoder)["fingerprint"], texts]
    return cached_rows(key, len(texts), (vectors for _, vectors in in_chunks(encoder, texts)))


def cached_rows(key: object, rows: int, chunks: Iterator[Tensor]) -> Tensor:
    """The float32 table [rows, d] that `chunks` make up; they are read only if `key` is new."""
    import filelock

    folder = cache_folder() / "encoded"
    path = folder / f"{fingerprint_json([_CACHE_VERSION, key])}.npy"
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
