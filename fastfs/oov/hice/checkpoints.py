"""The checkpoints of an unfinished `train`, in a subfolder of the model's."""

import json
from dataclasses import replace
from pathlib import Path

from fastfs.episodes.resume import Checkpoint
from fastfs.storage import PathLike, load_folder

FOLDER, VERSION = "fastfs-checkpoint", 2


def open_checkpoint(out: PathLike | None, stage: str, settings: dict) -> Checkpoint | None:
    """`stage` is "skip-gram" or "training". Once training has begun, neither starts again."""
    if out is None:
        return None
    folder = Path(out) / FOLDER
    checkpoint = Checkpoint(folder / f"{stage}.safetensors", f"oov {VERSION}", settings=settings)
    _upgrade(folder if stage == "training" else folder / stage, stage, checkpoint)
    begun = any((folder / name).exists() for name in ("training.safetensors", "config.json"))
    return replace(checkpoint, strict=begun)


def _upgrade(folder: Path, stage: str, checkpoint: Checkpoint) -> None:
    """Version 1 kept each stage as a saved folder."""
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
