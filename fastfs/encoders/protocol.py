"""What an encoder is. Ours and a user's own pass through the same functions."""

import os
from collections.abc import Iterator
from typing import Any, Protocol

import torch
from torch import Tensor

from fastfs.encoders.sentence import SentenceEncoder
from fastfs.errors import InputError


class Encoder(Protocol):
    """Texts to vectors. To be cached or saved, it also needs what `identity` reads."""

    def encode(self, texts: list[str]) -> Any:
        """[texts, d], as a tensor or an array."""


def identity(source: Any) -> dict[str, Any]:
    """What saved models and results record of an encoder, or of word vectors.

    That is its `name`, a `fingerprint` that changes whenever its vectors do, and any
    `identity_details`.
    """
    found = {key: getattr(source, key, None) for key in ("name", "fingerprint")}
    if not all(isinstance(value, str) for value in found.values()):
        raise InputError(
            f"to save or cache what {type(source).__name__} encodes, give it the strings `name` "
            "and `fingerprint`, or give the encoder as a hub name or a folder"
        )
    return found | getattr(source, "identity_details", {})


def has_fingerprint(source: Any, fingerprint: str) -> bool:
    """Whether a saved fingerprint is `source`'s, be it from this release or an earlier one."""
    if fingerprint == identity(source)["fingerprint"]:
        return True
    return fingerprint == getattr(source, "former_fingerprint", None)


def open_encoder(given: Any, device: torch.device | str, **settings: Any) -> Encoder:
    """A sentence model by hub name or folder, with `settings`; or the caller's own encoder."""
    if isinstance(given, str | os.PathLike):
        return SentenceEncoder(given, device=device, **settings)
    if isinstance(given, type) or not callable(getattr(given, "encode", None)):
        raise InputError("`encoder=` must be a hub name, a folder, or an object with encode(texts)")
    return given


def in_chunks(encoder: Encoder, texts: list[str]) -> Iterator[tuple[list[str], Tensor]]:
    """The texts a part at a time, each part with its checked vectors in float32."""
    size = getattr(encoder, "texts_a_call", 1024)
    for start in range(0, len(texts), size):
        part = texts[start : start + size]
        given = encoder.encode(part)
        try:
            found = torch.as_tensor(given).detach().float()
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"the encoder must give a table of numbers: {error}") from error
        if found.dim() != 2 or len(found) != len(part) or not found.isfinite().all():
            raise InputError("the encoder must give one row of finite numbers for each text")
        yield part, found
