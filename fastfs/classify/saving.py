"""A classifier as a folder."""

import json
import os
from typing import Any

import msgspec
import torch

from fastfs import storage
from fastfs.classify import saved_encoder, saved_parts
from fastfs.classify.fitted import Fitted
from fastfs.classify.pool import Pool
from fastfs.classify.schema import Settings
from fastfs.errors import InputError
from fastfs.storage import PathLike

KIND, FORMAT_VERSION = "few-shot-classifier", 3
PREVIOUS = "previous"  # the subfolder for a classifier that was replaced


def check_kind(folder: PathLike) -> None:
    if storage.saved_kind(folder) != KIND:
        raise InputError(f"{folder} holds no classifier; make one with `fastfs fit`")


def is_multi_label(folder: PathLike) -> bool:
    """Whether the folder holds a classifier that gives a text several labels."""
    files = storage.model_files(folder)
    return bool(files) and json.loads(files[0].read_bytes()).get("multi_label") is True


def save(folder: PathLike, classifier: Fitted, settings: Settings, keep_previous: bool) -> None:
    own = getattr(classifier.encoder, "saved_state", None)
    encoder, tensors = own() if own else (saved_encoder.describe(classifier.encoder), {})
    config, learned = saved_parts.take_apart(classifier)
    config = {"settings": vars(settings), "encoder": encoder, **config}
    tensors |= learned
    keep_in = os.path.join(folder, PREVIOUS) if keep_previous else None
    storage.save_folder(
        folder, kind=KIND, version=FORMAT_VERSION, config=config, tensors=tensors, keep_in=keep_in
    )


def load(
    folder: PathLike,
    *,
    encoder: Any = None,
    vectors: PathLike | None = None,
    device: torch.device,
) -> tuple[Any, Settings, dict[str, Any]]:
    """Also gives the estimator's `encoder` and `vectors`, which are those given if they moved."""
    check_kind(folder)
    config, tensors = storage.load_folder(folder, kind=KIND, version=FORMAT_VERSION)
    # Copies are aligned as the originals were, so products round in the same way.
    tensors = {name: value.clone() for name, value in tensors.items()}
    try:
        settings, kind, parts = saved_parts.checked(config, tensors, device)
    except (msgspec.ValidationError, ValueError) as error:
        raise InputError(f"{folder} is damaged: config.json is wrong: {error}") from error
    saved = config["encoder"]
    restored: Any
    if saved["kind"] == "static":
        from fastfs.classify.static import StaticWords  # it loads all of the methods

        place = os.path.abspath(encoder) if isinstance(encoder, str | os.PathLike) else encoder
        if place not in (None, saved["folder"]):
            raise InputError(f"{folder} uses word vectors; if they have moved, give `vectors=`")
        restored = StaticWords.restore(saved, saved_parts.others(tensors), vectors, device)
        if flaw := restored.flaw():
            raise InputError(f"{folder} is damaged: config.json is wrong: {flaw}")
        if "pool" not in config:
            parts["pool"] = Pool(inherited_words=restored.inferred_words)
        sources = {"encoder": restored.name, "vectors": restored.vectors.name}
    elif vectors is not None:
        raise InputError(f"{folder} uses a sentence model; if it has moved, give `encoder=`")
    else:
        restored = saved_encoder.reopen(saved, encoder, *saved_parts.witnesses(parts))
        sources = {"encoder": restored}
        if restored is not encoder and restored.prompt is None:
            sources = {
                "encoder": restored.name,
                "precision": restored.precision,
                "long": restored.long,
            }
    return kind(restored, **parts), settings, sources
