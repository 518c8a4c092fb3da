"""A model's folder: its config, and the vectors that have no home of their own."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from fastfs import storage
from fastfs.arguments import checks_types
from fastfs.errors import InputError
from fastfs.oov.hice.config import HiCEConfig
from fastfs.oov.hice.objective import Objective
from fastfs.oov.hice.targets import Draws
from fastfs.oov.hice.training import History
from fastfs.storage import PathLike
from fastfs.text import Vectors
from fastfs.text.vectors.table import TABLE_FILE, VOCABULARY_FILE

KIND, VERSION = "oov", 2
OWN_VECTORS = "vectors"
SINCE_VERSION_2 = {"ngrams", "width"}  # of the network's settings


@dataclass(frozen=True)
class Origin:
    """Where a model's vectors are. With no `name`, they are in its folder."""

    name: str | None
    fingerprint: str


@dataclass(frozen=True)
class Config:
    """What config.json holds, beside the keys of every saved folder."""

    network: HiCEConfig
    objective: Objective
    shots: tuple[int, int]
    tokenizer: dict[str, Any]
    vectors: Origin
    history: History

    def __post_init__(self) -> None:
        Draws(fewest=self.shots[0], shots=self.shots[1])


@checks_types
def read_folder(folder: PathLike) -> tuple[Config, dict[str, Tensor]]:
    import msgspec

    saved, tensors = storage.load_folder(folder, kind=KIND, version=VERSION)
    with blamed_on(folder):
        config = msgspec.convert(saved, Config)
        settings = saved["network"].keys()
        if settings.isdisjoint(SINCE_VERSION_2):  # version 1 spelled by the character CNN
            config = replace(config, network=replace(config.network, ngrams=False))
            settings |= SINCE_VERSION_2
        # A setting that was lost or misspelled would silently take its default.
        if odd := vars(config.network).keys() ^ settings:
            raise ValueError(f"config.json lacks or adds the network's {', '.join(sorted(odd))}")
    return config, tensors


@contextmanager
def blamed_on(folder: PathLike) -> Iterator[None]:
    """Report saved values that the block cannot use as damage to `folder`."""
    try:
        yield
    except (KeyError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{folder} is damaged, or was edited: {cause}") from error


@checks_types
def check_destination(folder: PathLike, own_vectors: bool, overwrite: bool = True) -> None:
    storage.check_writable(folder, KIND)
    if not overwrite:
        storage.check_no_model(folder)
    inside = Path(folder) / OWN_VECTORS
    if own_vectors and os.path.lexists(inside) and _own_fingerprint(folder) is None:
        raise InputError(f"saving in {folder} would replace {inside}; choose another folder")


@contextmanager
def with_vectors(folder: PathLike, vectors: Vectors, fingerprint: str) -> Iterator[None]:
    """Save `vectors` around a model's save, so that whichever model the folder holds finds its own.

    They wait in a draft, and replace the earlier ones only once the folder holds the new model.
    """
    draft = _draft(folder, fingerprint)
    try:
        vectors.save(draft)
        yield
    finally:
        if _own_fingerprint(folder) == fingerprint:
            vectors.save(Path(folder) / OWN_VECTORS)
        shutil.rmtree(draft, ignore_errors=True)


def own_vectors(folder: PathLike, fingerprint: str) -> Path:
    """Where a model's own vectors are, as an absolute path, which no hub name looks like."""
    draft = _draft(folder, fingerprint)
    cut_short = all((draft / name).is_file() for name in (TABLE_FILE, VOCABULARY_FILE))
    return (draft if cut_short else Path(folder) / OWN_VECTORS).absolute()


def _draft(folder: PathLike, fingerprint: str) -> Path:
    return Path(folder) / f".fastfs-vectors-{fingerprint}"


def _own_fingerprint(folder: PathLike) -> str | None:
    """The fingerprint of the vectors that were saved with the folder's model, if any were."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        origin = Origin(**json.loads(Path(folder, "config.json").read_bytes())["vectors"])
        return origin.fingerprint if origin.name is None else None
    return None
