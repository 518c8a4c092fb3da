"""Files from which a killed evaluation or training run carries on."""

import json
import logging
import os
import re
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastfs import storage
from fastfs.errors import InputError

FORMAT_VERSION = 1
_JOURNAL = "fastfs accuracies "  # how its file starts
_WITH_AUROCS = 2  # the version of a journal that has two values for each episode

_log = logging.getLogger("fastfs")


@dataclass(frozen=True)
class _RunFile:
    """A file from which a run resumes. Only one that fastfs wrote, or an empty one, is written."""

    path: Path
    key: str

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise InputError(f"`path=` must be a path, not {type(self.path).__name__}")
        object.__setattr__(self, "path", Path(self.path))


@dataclass(frozen=True)
class Journal(_RunFile):
    """The file at `path` from which a killed `evaluate` carries on.

    `key` is a fingerprint of all that the accuracies depend on, apart from their number. The file
    has a line that names the run, and then the accuracies so far in float32. Where some queries are
    of unseen classes, each accuracy is followed by its episode's AUROC.
    """

    def read(self, *, aurocs: bool = False) -> Tensor:
        """Internal: an earlier run's [episodes], or with `aurocs` [episodes, 2]. Makes the file."""
        header, each = self._header(aurocs), 2 if aurocs else 1
        try:
            data = self.path.read_bytes() if self.path.exists() else b""
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error
        if not data:
            with storage.atomic_write(self.path, "wb") as file:
                file.write(data := header)
        self._check(data, header)
        whole = (len(data) - len(header)) // (4 * each)  # a kill can cut the last episode short
        values = torch.from_numpy(np.frombuffer(data, "<f4", whole * each, len(header)).copy())
        return values.reshape(whole, 2) if aurocs else values

    def write(self, place: int, accuracies: Tensor) -> None:
        """Internal: keep the figures [count] or [count, 2] of the episodes from `place` on."""
        header = self._header(aurocs=accuracies.dim() == 2)
        try:
            with open(self.path, "r+b") as file:
                self._check(file.read(len(header)), header)
                file.seek(len(header) + 4 * place * accuracies.shape[1:].numel())
                file.write(accuracies.numpy(force=True).astype("<f4").tobytes())
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}") from error

    def discard_unless_from(self, software: str) -> None:
        """Internal: empty the file if it is a journal whose key does not end with `software`."""
        with suppress(OSError):  # `read` reports it
            with open(self.path, "rb") as file:
                line = file.readline(1024)
            if line.startswith(_JOURNAL.encode()) and not line.endswith(f" {software}\n".encode()):
                _log.warning("%s is from other code of fastfs, so the test starts again", self.path)
                self.path.write_bytes(b"")

    def _check(self, start: bytes, header: bytes) -> None:
        if not start.startswith(header):
            raise InputError(
                f"{self.path} is not a checkpoint of this evaluation; remove it, or name another"
            )

    def _header(self, aurocs: bool) -> bytes:
        version = _WITH_AUROCS if aurocs else FORMAT_VERSION
        return f"{_JOURNAL}{version} {self.key}\n".encode()


@dataclass(frozen=True)
class Checkpoint(_RunFile):
    """The file at `path` that holds a training run's state at its last validation.

    `key` is a fingerprint of the run's settings. Further `settings` are kept by name, and with
    `strict` a run that differs in them is refused.
    """

    _: KW_ONLY
    settings: dict[str, Any] = field(default_factory=dict, hash=False)
    strict: bool = False

    def check(self) -> None:
        """Internal: raise if `save` would replace something other than a checkpoint."""
        taken = os.path.exists(self.path) and (self.path.is_dir() or self.path.stat().st_size)
        if taken and not _is_checkpoint(self.path):
            raise InputError(
                f"training keeps its checkpoint in {self.path}, which is there already and is "
                "damaged or was not written by fastfs; move it away, or choose another place"
            )

    def load(self) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
        """What `save` was last given, unless that was by a run with other settings."""
        from safetensors import SafetensorError, safe_open

        if not self.path.is_file():
            return None
        try:
            with safe_open(self.path, "pt") as file:
                notes, names = file.metadata() or {}, file.keys()
                if notes.get("run") == self._run() and self._agrees(notes.get("settings", "{}")):
                    tensors = {name: file.get_tensor(name).clone() for name in names}
                    return json.loads(notes["state"]), tensors
        except (SafetensorError, OSError) as error:
            _log.warning("%s cannot be read (%s), so training starts again", self.path, error)
        else:
            _log.warning("%s is of other settings or code, so training starts again", self.path)
        return None

    def save(self, state: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        """Writes `state`, which JSON must be able to hold, and named `tensors` of any shape."""
        from safetensors.torch import save

        self.check()
        copies = {name: value.cpu().contiguous().clone() for name, value in tensors.items()}
        notes = {"state": json.dumps(state), "settings": json.dumps(self.settings)}
        with storage.atomic_write(self.path, "wb") as file:
            file.write(save(copies, {"run": self._run(), **notes}))

    def _agrees(self, saved: str) -> bool:
        changed = [key for key, was in json.loads(saved).items() if self.settings.get(key) != was]
        if changed and self.strict:
            raise InputError(
                f"{self.path.parent} holds an unfinished run that differs in {', '.join(changed)}; "
                "repeat that run to resume it, or delete the folder to start again"
            )
        return not changed

    def _run(self) -> str:
        return f"{FORMAT_VERSION} {self.key}"


def remove_checkpoint(path: Path) -> None:
    """Delete the checkpoint at `path`. Anything else there is left alone."""
    if _is_checkpoint(path):
        path.unlink()


def _is_checkpoint(path: Path) -> bool:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            notes = file.metadata() or {}
    except (SafetensorError, OSError):
        return False
    return "state" in notes and re.match(r"\d+ ", notes.get("run", "")) is not None
