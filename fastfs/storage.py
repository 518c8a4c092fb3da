"""Saved models: a folder with config.json and one safetensors file.

The tensor file is named after its checksum and config.json points to it, so replacing
config.json is the one step that switches a folder from the old model to the new.
"""

import errno
import hashlib
import json
import os
import re
import secrets
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from fastfs import outputs
from fastfs._version import __version__
from fastfs.errors import InputError
from fastfs.locks import locked

PathLike = str | os.PathLike[str]

_CONFIG = "config.json"
_OWN_KEYS = ("kind", "format_version", "fastfs_version", "tensor_file")
_TENSOR_FILE = re.compile(r"tensors-[0-9a-f]{16}\.safetensors")
_DRAFT = ".fastfs-" + "[0-9a-f]" * 16 + ".tmp"


@contextmanager
def atomic_write(path: PathLike, mode: str = "w") -> Iterator[IO[Any]]:
    """Yield a file that replaces `path` once the block ends without an error.

    `mode` is "w" (UTF-8, line ends as written) or "wb". Missing parent folders are made.
    A path that was claimed with `outputs.claim` is replaced only under that module's rule.
    """
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # A device or a pipe, such as /dev/stdout, must not be replaced.
            with open(path, mode, **text) as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(target.parent)
        draft = target.with_name(f".fastfs-{secrets.token_hex(8)}.tmp")
        try:
            draft.touch(exist_ok=False)
            with locked(draft):
                with open(draft, mode, **text) as file:
                    if target.exists():
                        draft.chmod(target.stat().st_mode)
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                with outputs.replacing(path, draft):
                    os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def _remove_abandoned_drafts(folder: Path) -> None:
    """Remove the drafts of killed processes. A writer locks its own before it writes to it."""
    for draft in folder.glob(_DRAFT):
        with suppress(OSError):
            status = draft.lstat()
            if status.st_size or status.st_mtime < time.time() - 60:
                with locked(draft, wait=False) as abandoned:
                    if abandoned:
                        draft.unlink()


def check_folder(folder: Path) -> None:
    """Raise now, before long work, if no file could be written in `folder`. Creates nothing."""
    try:
        nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        if not nearest.is_dir():
            raise InputError(f"cannot save to {folder}: {nearest} is not a folder")
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"cannot save to {folder}: {error.strerror}") from error


def check_empty(folder: Path) -> None:
    """`check_folder`, for a transformer: another's files might be loaded in place of its own."""
    check_folder(folder)
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"cannot save to {folder}: it is not empty; choose a new folder")


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Yield a draft whose files fill the new or empty `folder` if the block ends without error.

    A folder that exists is kept, since it may be a mount point or someone's working directory.
    """
    check_empty(folder)
    try:
        target = folder.resolve()
        place = target if target.exists() else target.parent
        place.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=place, prefix=".fastfs-") as temporary:
            (draft := Path(temporary, "model")).mkdir()
            yield draft
            if place != target:
                draft.replace(target)
                return
            if len(os.listdir(target)) > 1:
                raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
            # The weights come last, so that half of a model cannot be loaded.
            for entry in sorted(draft.iterdir(), key=lambda each: each.suffix == ".safetensors"):
                entry.replace(target / entry.name)
    except OSError as error:
        raise InputError(f"cannot save to {folder}: {error.strerror or error}") from error


def check_writable(folder: PathLike, kind: str | None = None) -> None:
    """`check_folder` for a model. One of this `kind` may not replace one of another."""
    check_folder(folder := Path(folder))
    if (folder / _CONFIG).is_symlink():
        raise InputError(
            f"cannot save to {folder}: its {_CONFIG} is a link, so another file would be replaced"
        )
    if (folder / _CONFIG).exists():
        try:
            held = saved_kind(folder)
        except InputError as error:
            raise InputError(
                f"cannot save to {folder}: it has a {_CONFIG} that is not a fastfs model's; "
                "choose another folder, or remove that file"
            ) from error
        if kind not in (None, held):
            raise InputError(f"saving in {folder} would replace its {held!r} model; choose another")


def check_no_model(folder: PathLike) -> None:
    """Raise if `folder` holds a model, which a new run would replace."""
    if model_files(folder):
        raise InputError(
            f"{folder} holds a finished model; choose another folder, or replace it with "
            "`overwrite=True`"
        )


def save_folder(
    folder: PathLike,
    *,
    kind: str,
    version: int,
    config: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    keep_in: PathLike | None = None,
) -> None:
    """Save a model. If this fails or is interrupted, the folder's earlier model stays whole.

    A different earlier model is first copied to the folder `keep_in`.
    """
    from safetensors.torch import save

    folder = Path(folder)
    if taken := [key for key in _OWN_KEYS if key in config]:
        raise ValueError(f"config may not use the reserved keys {taken}")
    check_writable(folder, kind)
    # Copies, because safetensors refuses tensors that share memory.
    data = save(
        {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    )
    own = dict(zip(_OWN_KEYS, (kind, version, __version__, _tensor_file(data)), strict=True))
    text = (json.dumps({**own, **config}, indent=2) + "\n").encode()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            earlier = model_files(folder)
            if keep_in and len(earlier) == 2 and earlier[0].read_bytes() != text:
                check_writable(keep_in, kind)
                _switch(Path(keep_in), {path.name: path.read_bytes() for path in earlier[::-1]})
            _switch(folder, {_tensor_file(data): data, _CONFIG: text})
    except OSError as error:
        raise InputError(f"cannot save to {folder}: {error.strerror or error}") from error


def _switch(folder: Path, files: dict[str, bytes]) -> None:
    """Write a model's files, config.json last, and remove the tensors that it does not use."""
    earlier = model_files(folder)
    try:
        for name, data in files.items():
            with atomic_write(folder / name, "wb") as file:
                file.write(data)
    finally:
        # An interrupt can come on either side of the switch, so ask the disk which file is in use.
        # A killed save's file is known for ours by the checksum in its name.
        in_use = model_files(folder)
        for path in folder.glob("tensors-*.safetensors"):
            with suppress(OSError):
                if path not in in_use and (
                    path in earlier or _tensor_file(path.read_bytes()) == path.name
                ):
                    path.unlink()


def load_folder(
    folder: PathLike, *, kind: str, version: int
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The config and CPU tensors given to `save_folder`; `version` is the newest format known."""
    from safetensors.torch import load

    folder = Path(folder)
    config = _read_config(folder)
    if config["kind"] != kind:
        raise InputError(f"{folder} holds a {config['kind']!r} model; this needs a {kind!r} model")
    if config["format_version"] > version:
        raise InputError(
            f"{folder} has format version {config['format_version']}, newer than the {version} "
            f"that fastfs {__version__} reads; upgrade fastfs"
        )
    name = config["tensor_file"]
    if not _TENSOR_FILE.fullmatch(name):
        raise InputError(f"{folder} is damaged: {_CONFIG} does not name a tensor file")
    try:
        data = (folder / name).read_bytes()
    except OSError as error:
        if _read_config(folder) != config:  # another process has just saved here
            return load_folder(folder, kind=kind, version=version)
        raise InputError(f"{folder} is damaged: cannot read {name}: {error.strerror}") from error
    if _tensor_file(data) != name:
        raise InputError(f"{folder} is damaged: {name} does not match its checksum")
    return {key: value for key, value in config.items() if key not in _OWN_KEYS}, load(data)


def saved_kind(folder: PathLike) -> str:
    """The `kind` of the model saved in `folder`."""
    return _read_config(Path(folder))["kind"]


def model_files(folder: PathLike) -> list[Path]:
    """The config and the tensors of the model saved in `folder`; none if it holds no model."""
    try:
        tensors = _read_config(Path(folder))["tensor_file"]
    except InputError:
        return []
    names = [_CONFIG, tensors] if _TENSOR_FILE.fullmatch(tensors) else [_CONFIG]
    return [path for name in names if (path := Path(folder, name)).is_file()]


def pack_words(words: Sequence[str]) -> Tensor:
    """Any strings as one uint8 tensor, to be saved beside the weights."""
    data = json.dumps(list(words), ensure_ascii=False, separators=(",", ":"))
    return torch.from_numpy(np.frombuffer(data.encode("utf-8", "surrogatepass"), np.uint8).copy())


def unpack_words(packed: Tensor) -> list[str]:
    """The strings given to `pack_words`."""
    return json.loads(packed.cpu().numpy().tobytes().decode("utf-8", "surrogatepass"))


def _tensor_file(data: bytes) -> str:
    return f"tensors-{hashlib.sha256(data).hexdigest()[:16]}.safetensors"


def _read_config(folder: Path) -> dict[str, Any]:
    if not folder.is_dir():
        cause = "it is not a folder" if folder.exists() else "the folder does not exist"
        raise InputError(f"no model at {folder}: {cause}")
    try:
        config = json.loads((folder / _CONFIG).read_bytes())
    except OSError as error:
        raise InputError(f"no model at {folder}: {_CONFIG}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{folder} is damaged: {_CONFIG} is not JSON ({error})") from error
    types = {"kind": str, "format_version": int, "tensor_file": str}
    for key, expected in types.items():
        if not isinstance(config, dict) or not isinstance(config.get(key), expected):
            raise InputError(f"{folder} is not a fastfs model: {_CONFIG} has no valid {key!r}")
    return config
