"""The check of a command's outputs, which keeps them off inputs, models and people's files."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from fastfs import storage
from fastfs.errors import InputError
from fastfs.outputs import claim
from fastfs.storage import PathLike


def check_outputs(
    outputs: Mapping[str, PathLike | None],
    inputs: Iterable[PathLike | None] = (),
    *,
    overwrite: bool = False,
) -> None:
    """Refuse, before any work, an output that would replace what must not be lost.

    `outputs` maps each flag or argument to its path. `inputs` are the files and folders that the
    command reads, as the user gave them: "-" is stdin, and None or a hub name is passed over.
    `overwrite` lets an output replace a person's file, but never an input or a part of a model.
    """
    given = {flag: path for flag, path in outputs.items() if path is not None}
    for (first, one), (second, other) in combinations(given.items(), 2):
        if os.path.realpath(one) == os.path.realpath(other) and not _is_device(one):
            raise InputError(f"{first} and {second} both name {one}; choose two names")
    inputs = [each for each in inputs if each is not None]
    for flag, path in given.items():
        if not os.path.exists(path) or _is_device(path):
            continue
        for source in inputs:
            if any(os.path.samestat(os.stat(path), each) for each in _read_from(source)):
                what = "stdin's file" if source == "-" else source
                raise InputError(f"{flag} {path} would replace the input {what}; choose another")
        for folder in (Path(path).parent, Path(os.path.realpath(path)).parent):
            if any(map(Path(path).samefile, storage.model_files(folder))):
                raise InputError(f"{flag} {path} would replace a part of the model in {folder}")
    for path in given.values():
        claim(path, overwrite)


def _is_device(path: PathLike) -> bool:
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _read_from(source: PathLike) -> Iterator[os.stat_result]:
    """The input and, of a folder, its files: a model's own, or else all."""
    from fastfs.encoders.contextual import PREFIX
    from fastfs.encoders.folders import model_files
    from fastfs.text.vectors.table import TABLE_FILE, VOCABULARY_FILE

    with suppress(OSError, ValueError):  # no such path, or a stdin that is no file
        if source == "-":
            yield os.fstat(sys.stdin.fileno())
            return
        path = Path(os.fspath(source).removeprefix(PREFIX))
        yield path.stat()
        if path.is_dir():
            tables = [*path.glob(f"**/{TABLE_FILE}")]
            own = [*tables, *(table.with_name(VOCABULARY_FILE) for table in tables)]
            own += storage.model_files(path) + model_files(path)
            yield from (file.stat() for file in own or path.rglob("*") if file.is_file())
