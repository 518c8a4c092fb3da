"""Short hashes by which saved models, caches and results recognise their inputs."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# Saved models hold fingerprints, so these two numbers can never change.
_SAMPLE_BLOCKS = 512
_BLOCK_BYTES = 2**18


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


def fingerprint_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
