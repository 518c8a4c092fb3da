"""Makes an `Encoder` of whatever a user gives as one: a hub name, a folder, or an object."""

import os
from typing import Any

import torch

from fastfs.encoders.base import Encoder
from fastfs.encoders.memory import Memory
from fastfs.encoders.sentence import SentenceEncoder
from fastfs.errors import InputError


def open_encoder(given: Any, device: torch.device | str, **settings: Any) -> Encoder:
    """Open a sentence model by hub name or folder, with `settings`; or wrap the user's object."""
    if isinstance(given, str | os.PathLike):
        return SentenceEncoder(given, device=device, **settings)
    return given if isinstance(given, Encoder) else OwnEncoder(given)


class OwnEncoder(Encoder):
    """A user's object with `encode(texts)`, which may lack a `name` and a `fingerprint`.

    Those are read afresh each time, since they may be given or changed after a fit.
    """

    def __init__(self, inner: Any) -> None:
        if isinstance(inner, type) or not callable(getattr(inner, "encode", None)):
            raise InputError(
                "`encoder=` must be a hub name, a folder, or an object with encode(texts)"
            )
        self.inner = inner

    @property
    def name(self) -> Any:  # type: ignore[override]
        return getattr(self.inner, "name", None)

    @property
    def fingerprint(self) -> Any:  # type: ignore[override]
        return getattr(self.inner, "fingerprint", None)

    def encode(self, texts: list[str]) -> Any:
        return self.inner.encode(texts)

    def identity(self) -> dict[str, Any]:
        if not (isinstance(self.name, str) and isinstance(self.fingerprint, str)):
            raise InputError(
                f"to save or cache what {type(self.inner).__name__} encodes, give it the strings "
                "`name` and `fingerprint`, or give the encoder as a hub name or a folder"
            )
        return super().identity()

    def as_options(self) -> dict[str, Any]:
        return {"encoder": self.inner}

    def with_memory(self, memory: Memory) -> Encoder:
        return super().with_memory(memory) if isinstance(self.fingerprint, str) else self
