"""Copies of a classifier's sentence model, word vectors and oov model, inside its folder.

An exported classifier has such a copy, as has a bundle that fastfs 0.1.0 saved.

Each is a subfolder that is named after its content. So config.json need not mention it, and
stays the one file whose replacement switches the folder from the old classifier to the new.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fastfs import storage
from fastfs.encoders.folders import COPY_NAME, is_copy
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json
from fastfs.locks import locked
from fastfs.storage import PathLike

PREVIOUS = "previous"  # the subfolder for a classifier that was replaced; it shares the copies
_DRAFT = ".fastfs-copy-"

Files = Mapping[str, Path]  # by their place in the copy


def encoder_copy(record: Mapping[str, Any]) -> str:
    """The name of the copy of the encoder that config.json has this `record` of."""
    source = record.get("vectors", record)
    return f"encoder-{source.get('files') or source['fingerprint']}"


def oov_copy(folder: PathLike) -> tuple[str, Files]:
    """An oov model's files without its vectors, which are the classifier's."""
    from fastfs.oov.saving import read_folder

    read_folder(folder)
    files = {path.name: path for path in storage.model_files(folder)}
    return f"oov-{fingerprint_json(files['config.json'].read_text('utf-8'))}", files


def find(folder: PathLike, name: str) -> Path | None:
    """The copy of this name that the classifier in `folder` has, if it has one."""
    home = Path(os.path.abspath(folder))
    homes = [home, home.parent] if home.name == PREVIOUS else [home]
    found = (each / name for each in homes if COPY_NAME.fullmatch(name))
    return next(filter(Path.is_dir, found), None)


@contextmanager
def with_copies(folder: PathLike, copies: Mapping[str, Files]) -> Iterator[None]:
    """Make `copies` before a classifier is saved, and then delete those that none there uses."""
    folder = Path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            try:
                for name, files in copies.items():
                    _copy(files, folder / name)
                yield
            finally:
                _remove_unused(folder)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        raise InputError(f"cannot save to {folder}: {cause}") from error


def _copy(files: Files, target: Path) -> None:
    if all(_same_size(source, target / place) for place, source in files.items()):
        return
    with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=target.parent) as draft:
        for place, source in files.items():
            (copy := Path(draft, target.name, place)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)  # the file itself, where the hub's cache has a link
        if target.exists():
            target.rename(Path(draft, "damaged"))
        Path(draft, target.name).rename(target)


def _same_size(source: Path, copy: Path) -> bool:
    return copy.is_file() and copy.stat().st_size == source.stat().st_size


def _remove_unused(folder: Path) -> None:
    used = set()
    for home in (folder, folder / PREVIOUS):
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            config = json.loads((home / "config.json").read_bytes())
            used |= {encoder_copy(config["encoder"]), config["settings"]["oov_model"]}
    for path in folder.iterdir():
        if path.name.startswith(_DRAFT) or (is_copy(path) and path.name not in used):
            shutil.rmtree(path, ignore_errors=True)
