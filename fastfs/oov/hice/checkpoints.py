"""The checkpoints of an unfinished `train`, in a subfolder of the model's."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fastfs.episodes.resume import Checkpoint, remove_checkpoint
from fastfs.errors import InputError
from fastfs.storage import PathLike, check_writable, load_folder

FOLDER, VERSION = "fastfs-checkpoint", 2


def open_checkpoint(out: PathLike | None, stage: str, settings: dict) -> Checkpoint | None:
    """The checkpoint of "skip-gram" or "training". Once training has begun, neither starts anew."""
    if out is None:
        return None
    folder = Path(out) / FOLDER
    checkpoint = Checkpoint(folder / f"{stage}.safetensors", f"oov {VERSION}", settings=settings)
    checkpoint.check()
    _upgrade(folder if stage == "training" else folder / stage, stage, checkpoint)
    check_writable(folder)
    begun = any((folder / name).exists() for name in ("training.safetensors", "config.json"))
    return replace(checkpoint, strict=begun)


def has_character_cnn(out: PathLike | None, settings: dict) -> bool:
    """Whether an unfinished run with these settings has one, as every default run of 0.1.0 did."""
    checkpoint = open_checkpoint(out, "training", settings | {"ngrams": False})
    saved = None
    with suppress(InputError):  # a run with n-grams, or one that its caller will refuse
        saved = checkpoint.load() if checkpoint else None
    return saved is not None and any(name.startswith("now/characters.") for name in saved[1])


def remove_checkpoints(out: PathLike) -> None:
    """Delete both checkpoints, and their folder unless it holds other files."""
    folder = Path(out) / FOLDER
    for stage in ("skip-gram", "training"):
        remove_checkpoint(folder / f"{stage}.safetensors")
    for emptied in (folder / "skip-gram", folder):
        with suppress(OSError):
            emptied.rmdir()


def _upgrade(folder: Path, stage: str, checkpoint: Checkpoint) -> None:
    """Convert a checkpoint of version 1, which kept each stage as a saved folder."""
    if not (config := folder / "config.json").exists():
        return
    kind = "oov-checkpoint" if stage == "training" else "oov-skip-gram"
    notes, tensors = load_folder(folder, kind=kind, version=1)
    for old, new in (("model.", "now/"), ("best.", "best/"), ("optimizer.", "")):
        for name in [name for name in tensors if name.startswith(old)]:
            tensors[name.replace(old, new, 1)] = tensors.pop(name)
    replace(checkpoint, settings=notes.get("run", notes)).save(notes.get("history", {}), tensors)
    for path in (config, folder / json.loads(config.read_bytes())["tensor_file"]):
        path.unlink()
