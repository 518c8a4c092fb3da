"""A folder to hand on: a classifier with a copy of its encoder, and no texts or local paths."""

import json
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastfs import storage
from fastfs.classify import bundles, saved_encoder, saving
from fastfs.classify.fitted import Fitted
from fastfs.classify.schema import Settings
from fastfs.encoders.folders import fingerprint_model
from fastfs.errors import InputError
from fastfs.storage import PathLike


def check_target(folder: PathLike) -> None:
    """Refuse any folder but a new one, an empty one, or an earlier export."""
    storage.check_folder(path := Path(folder))
    if storage.model_files(path) and storage.saved_kind(path) == saving.EXPORT_KIND:
        return
    if path.is_dir() and any(path.iterdir()):
        raise InputError(
            f"cannot export to {folder}: it holds a model or other files; choose a new folder"
        )


def export(folder: PathLike, classifier: Fitted, settings: Settings) -> None:
    """Write the folder. An encoder of the user's own is named there, but not copied."""
    check_target(folder)
    classifier = classifier.without_texts()
    config, tensors = saving.contents(classifier, replace(settings, oov_model=None))
    record, copies = config["encoder"], {}
    with tempfile.TemporaryDirectory() as scratch:
        if record["kind"] != "own":
            files = saved_encoder.files_to_bundle(classifier.encoder)
            files = _forget_place(record, files, Path(scratch))
            copies[bundles.encoder_copy(record)] = files
        with bundles.with_copies(folder, copies):
            kind, version = saving.EXPORT_KIND, saving.VERSIONS[saving.EXPORT_KIND]
            storage.save_folder(folder, kind=kind, version=version, config=config, tensors=tensors)


def _forget_place(record: dict[str, Any], files: dict[str, Path], scratch: Path) -> dict[str, Path]:
    """Take local paths out of an encoder's `record`, and give its `files` with none in them."""
    source = record.get("vectors", record)
    if record["kind"] == "static":
        record["folder"] = os.path.basename(record["folder"])
    if source.get("commit"):  # a hub model, whose name and files are public
        return files
    source["name"] = os.path.basename(source["name"])
    if record["kind"] == "static":
        return files
    for place, path in files.items():
        (copy := scratch / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
        if copy.name in ("config.json", "tokenizer_config.json"):
            _remove_paths(copy)
    record["files"] = fingerprint_model(scratch)
    return {place: scratch / place for place in files}


def _remove_paths(settings: Path) -> None:
    """transformers notes where it loaded a model from, and needs none of those notes again."""
    found = json.loads(settings.read_bytes())
    notes = [key for key in found if key.endswith(("name_or_path", "_file")) and found[key]]
    if notes:
        kept = {key: value for key, value in found.items() if key not in notes}
        settings.write_text(json.dumps(kept, indent=2), "utf-8")
