"""Short hashes by which saved models, caches and results recognise their inputs."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

# Saved models hold fingerprints, so these two numbers can never change.
_SAMPLE_BLOCKS = 512
_BLOCK_BYTES = 2**18


class Identified:
    """Word vectors or an encoder, which saved models, caches and results must know again."""

    name: str  # by which it can be opened
    fingerprint: str  # changes whenever its vectors do
    identity_details: Mapping[str, Any] = {}  # such as a hub model's commit

    def identity(self) -> dict[str, Any]:
        """Internal: the record of it that saved models and results keep."""
        return {"name": self.name, "fingerprint": self.fingerprint, **self.identity_details}

    def has_fingerprint(self, fingerprint: str) -> bool:
        """Internal: whether a saved fingerprint is its own, from this release or an earlier one."""
        current = self.identity()["fingerprint"]
        return fingerprint == current or fingerprint == self._old_fingerprint()

    def _old_fingerprint(self) -> str | None:
        """The fingerprint that the oldest saved models record, if that was another."""
        return None


def fingerprint_files(paths: Sequence[Path]) -> str:
    """A hash of the files; of 512 evenly spaced blocks for a file over 128 MiB."""
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        digest.update(size.to_bytes(8, "little"))
        starts: Sequence[int] = range(0, size, _BLOCK_BYTES)
        if len(starts) > _SAMPLE_BLOCKS:
            last = size - _BLOCK_BYTES
            starts = [last * i // (_SAMPLE_BLOCKS - 1) for i in range(_SAMPLE_BLOCKS)]
        with open(path, "rb") as file:
            for start in starts:
                file.seek(start)
                digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()[:16]


def sha256_of(path: str | os.PathLike[str]) -> str:
    """The SHA-256 of every byte of a file."""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def fingerprint_tensors(tensors: Iterable[Any]) -> str:
    """A hash of the tensors' numbers, in float32."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().float().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def fingerprint_json(value: Any) -> str:
    """A hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
