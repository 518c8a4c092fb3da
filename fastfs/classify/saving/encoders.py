"""Opens a saved classifier's encoder again, and takes local paths out of an exported one."""

import json
import logging
import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from fastfs.classify.saving import bundles
from fastfs.classify.saving.format import Stored
from fastfs.encoders.base import Encoder
from fastfs.encoders.folders import find_model, fingerprint_model
from fastfs.encoders.opening import open_encoder
from fastfs.encoders.sentence import Int8Unavailable, SentenceEncoder, settings_of
from fastfs.encoders.tuned import TunedEncoder
from fastfs.errors import InputError
from fastfs.storage import PathLike
from fastfs.text import hub

_EXAMPLES_TRIED = 32
# The ends of the names of settings that hold text for the model, which may begin with a slash.
_TEXT_KEYS = ("token", "tokens", "tokens_decoder", "prompts", "template")


def reopen(folder: PathLike, stored: Stored, moved: Any, vectors: PathLike | None) -> Encoder:
    """Open the encoder where it has `moved`, or else in the folder's copy, or else where it was."""
    saved, device = stored.encoder_record, stored.features.device
    copy = bundles.find(folder, bundles.encoder_copy(saved))
    if stored.examples.exported and saved["kind"] != "own" and not (copy or moved or vectors):
        raise InputError(f"{folder} is damaged: the copy of its encoder is missing")
    if saved["kind"] == "static":
        from fastfs.classify.static import StaticWords  # it loads all of the methods

        place = os.path.abspath(moved) if isinstance(moved, str | os.PathLike) else moved
        if place not in (None, saved["folder"]):
            raise InputError(f"{folder} uses word vectors; if they have moved, give `vectors=`")
        words = StaticWords.restore(saved, stored.encoder_tensors, vectors, device, copy)
        return words.checked(folder)
    if vectors is not None:
        raise InputError(f"{folder} uses a sentence model; if it has moved, give `encoder=`")
    try:
        encoder = _open(saved, moved, copy, device)
    except Int8Unavailable as error:
        logging.getLogger("fastfs").warning("float32 stands in for int8: %s", error)
        encoder = _open(saved | {"precision": "float32"}, moved, copy, device)
    if stored.tuning and stored.tuning.share:
        encoder = TunedEncoder.restore(encoder, stored.encoder_tensors)
    _check_same(encoder, stored)
    return encoder


def _check_same(encoder: Encoder, stored: Stored) -> None:
    saved, found = stored.encoder_record, encoder.saved_state()[0]
    if _apart_from_precision(found) == _apart_from_precision(saved):
        return
    cause = f"its fingerprint is {found['fingerprint']}, not {saved['fingerprint']}"
    if encoder.has_fingerprint(saved["fingerprint"]):  # an older one, of the weights alone
        if agrees(encoder, stored, 1e-3):
            return
        cause = "its tokenizer or pooling has changed"
    elif (  # Saving a model again rewrites its files, so a copy that the user points to is tried.
        settings_of(found) == settings_of(saved)
        and found.get("max_tokens") == saved.get("max_tokens", 0)
        and found["name"] != saved["name"]
        and agrees(encoder, stored, 1e-5)
    ):
        logging.getLogger("fastfs").warning(
            f"the files of {found['name']} are not those that the classifier was fitted with; it "
            "is used because it gives the examples the same vectors"
        )
        return
    raise InputError(
        f"{found['name']} is not the encoder that the classifier was fitted with: {cause}; give "
        "the original with `encoder=`"
    )


def _apart_from_precision(record: dict[str, Any]) -> tuple[Any, ...]:
    return record.get("files", record["fingerprint"]), record.get("prompt"), record.get("long")


def _open(saved: dict[str, Any], moved: Any, copy: Path | None, device: torch.device) -> Encoder:
    if saved["kind"] == "own" and moved is None:
        raise InputError(
            f"the classifier was fitted with an encoder of your own, {saved['name']!r}; "
            "pass that object to FewShotClassifier.load as its encoder"
        )
    settings = settings_of(saved)
    if (place := hub.place_of(saved, moved)) != hub.place_of(saved):
        return open_encoder(place, device, **settings).with_long(settings["long"])
    wanted = saved.get("files", saved["fingerprint"])
    if copy and moved is None:
        if (folder := find_model(copy)).fingerprint != wanted:
            raise InputError(f"{copy} is damaged; copy it again, or give the model with `encoder=`")
        folder = replace(folder, name=saved["name"], commit=saved.get("commit"))
        bundled = SentenceEncoder(folder, device=device, **settings)
        bundled.bundled_in = copy
        return bundled
    try:
        folder = find_model(place, fingerprint=wanted)
        return SentenceEncoder(replace(folder, name=saved["name"]), device=device, **settings)
    except Int8Unavailable:
        raise
    except InputError as error:
        raise InputError(f"{error}. If the model has moved, give it with `encoder=`") from error


def agrees(encoder: Encoder, stored: Stored, tolerance: float) -> bool:
    """Whether `encoder` gives some examples, or else the classes' names, their stored features."""
    texts, features = stored.examples.texts, stored.features
    if not texts and not stored.examples.exported:
        texts, features = list(stored.examples.readable_names.values()), stored.head.centres
    rows = features.any(1).nonzero()[:_EXAMPLES_TRIED, 0].tolist()
    if not rows:  # an exported classifier has no examples to try
        return False
    parts = [vectors for _, vectors in encoder.in_chunks([texts[row] for row in rows])]
    again, kept = torch.cat(parts).to(features.device), features[rows]
    return again.shape == kept.shape and bool(
        (F.cosine_similarity(again, kept) > 1 - tolerance).all()
    )


def forget_place(record: dict[str, Any], files: dict[str, Path], scratch: Path) -> dict[str, Path]:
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
        if copy.match("*config*.json"):
            _remove_paths(copy)
    record["files"] = fingerprint_model(scratch)
    return {place: scratch / place for place in files}


def _remove_paths(settings: Path) -> None:
    """Remove the notes of where a model was loaded from, which it never needs again."""
    found = json.loads(settings.read_bytes())
    if os.path.isabs(base := found.get("base_model_name_or_path") or "") or os.path.isdir(base):
        raise InputError(
            f"the encoder is an adapter of the model in {base}, which an export cannot point to; "
            "merge the two into one model, and fit with that"
        )
    if (kept := _without_paths(found)) != found:
        settings.write_text(json.dumps(kept, indent=2), "utf-8")


def _without_paths(value: Any) -> Any:
    def is_path(each: Any) -> bool:
        return isinstance(each, str) and os.path.isabs(each)

    if isinstance(value, list):
        return [_without_paths(each) for each in value if not is_path(each)]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, each in value.items():
        is_note = key in ("name_or_path", "_name_or_path") or key.endswith("_file")
        if key.endswith(_TEXT_KEYS):
            kept[key] = each
        elif not (is_path(each) or (is_note and each)):
            kept[key] = _without_paths(each)
    return kept
