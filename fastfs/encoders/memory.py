"""Vectors that are kept in memory, so that cross-validation encodes each text once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MEMORY_BYTES = 2**29


class Memory:
    """The vectors of texts, by their encoder's fingerprint, up to 512 MiB. A copy is empty."""

    def __init__(self) -> None:
        self._vectors: dict[tuple[str, str], Tensor] = {}
        self._bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, ()

    def recall(self, key: str, texts: list[str], encode: Callable[[list[str]], Tensor]) -> Tensor:
        """The texts' vectors [texts, d] on the CPU. Only the new texts go to `encode`."""
        found = {text: self._vectors[key, text] for text in texts if (key, text) in self._vectors}
        if new := [text for text in dict.fromkeys(texts) if text not in found]:
            vectors = encode(new).to("cpu", copy=True)
            found.update(zip(new, vectors, strict=True))
            if self._bytes < _MEMORY_BYTES:
                self._bytes += vectors.nbytes + sum(map(len, new))
                self._vectors.update(((key, text), found[text]) for text in new)
        return torch.stack([found[text] for text in texts])
