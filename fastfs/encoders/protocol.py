"""Functions that `Identified`, `Encoder` and `open_encoder` take the place of."""

from typing import Any

from fastfs.encoders.base import Encoder as Encoder
from fastfs.encoders.opening import open_encoder as open_encoder
from fastfs.fingerprints import Identified


def identity(source: Any) -> dict[str, Any]:
    if isinstance(source, Identified):
        return source.identity()
    found = {"name": source.name, "fingerprint": source.fingerprint}
    return found | getattr(source, "identity_details", {})


def has_fingerprint(source: Any, fingerprint: str) -> bool:
    if isinstance(source, Identified):
        return source.has_fingerprint(fingerprint)
    return bool(fingerprint == source.fingerprint)
