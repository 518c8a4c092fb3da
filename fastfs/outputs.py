"""The rule for a file that a user names as an output: fastfs replaces only its own, unedited.

A command claims each output before it starts work. `storage.atomic_write` checks a claimed file
again just before it replaces it, and notes the new file's checksum in the cache folder. If that
note is lost, the file counts as the user's.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fastfs.cache import cache_folder
from fastfs.errors import InputError
from fastfs.fingerprints import sha256_of

# Each claimed file's real path, and the checksum of the contents that the user let us replace.
_claims: dict[str, str | None] = {}


def claim(path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Raise unless `path` may be replaced. `overwrite` gives up what the file holds now."""
    _claims[os.path.realpath(path)] = _checksum(path) if overwrite else None
    _check(path)


@contextmanager
def replacing(path: str | os.PathLike[str], draft: Path) -> Iterator[None]:
    """Guard the block that puts `draft` in the place of `path`, if that was claimed."""
    real = os.path.realpath(path)
    if real not in _claims:
        yield
        return
    written = _checksum(draft)
    _check(path)  # someone may have saved it since the work began
    yield
    _claims[real] = written
    with suppress(OSError):
        _note(real).parent.mkdir(parents=True, exist_ok=True)
        _note(real).write_text(written or "")


def _check(path: str | os.PathLike[str]) -> None:
    real, held = os.path.realpath(path), _checksum(path)
    if held in (None, _claims[real]):
        return
    try:
        if _note(real).read_text() == held:
            return
        cause = "has been edited since fastfs wrote it"
    except OSError:
        cause = "exists, and fastfs has no record of writing it"
    raise InputError(f"{path} {cause}; choose another name, or replace it with `overwrite=True`")


def _note(real: str) -> Path:
    return cache_folder() / "outputs" / hashlib.sha256(os.fsencode(real)).hexdigest()[:32]


def _checksum(path: str | os.PathLike[str]) -> str | None:
    """The SHA-256 of a file, or None where there is nothing to lose."""
    return sha256_of(path) if os.path.isfile(path) and os.path.getsize(path) else None
