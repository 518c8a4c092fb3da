"""Saves, exports and loads a classifier, and takes texts out of its whole folder."""

import json
import logging
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from fastfs import storage
from fastfs.arguments import as_device, checks_types
from fastfs.classify.encoding import Bars, Reader, no_bars
from fastfs.classify.examples import Label
from fastfs.classify.heads.single import KernelHead
from fastfs.classify.model import Classifier, text_keys
from fastfs.classify.saving import bundles, encoders
from fastfs.classify.saving.format import EXPORT_KIND, KIND, VERSIONS, Stored, contents, read
from fastfs.errors import InputError
from fastfs.storage import PathLike


@checks_types
def save(folder: PathLike, model: Classifier, keep_previous: bool = False) -> None:
    """Save it. Unless the classifier there is kept, an earlier one loses the removed texts too."""
    model.examples.check_has_texts("to write it to another folder, export it again")
    if model.removed and not keep_previous:
        _remove_from_earlier(folder, model)
    _write(folder, model, Path(folder, bundles.PREVIOUS) if keep_previous else None)


def _write(folder: PathLike, model: Classifier, keep_in: Path | None = None) -> None:
    config, tensors = contents(model)
    copies: dict[str, bundles.Files] = {}
    if model.encoder.bundled_in:  # a bundle keeps its copies, since there may be no others
        copies[bundles.encoder_copy(config["encoder"])] = model.encoder.files()
        if model.settings.oov_model:
            name, copies[name] = bundles.oov_copy(model.settings.oov_model)
            config["settings"]["oov_model"] = name
    storage.check_writable(folder, KIND)
    with bundles.with_copies(folder, copies):
        storage.save_folder(
            folder,
            kind=KIND,
            version=VERSIONS[KIND],
            config=config,
            tensors=tensors,
            keep_in=keep_in,
        )


def check_export(folder: PathLike) -> None:
    """Refuse any folder but a new one, an empty one, or an earlier export."""
    storage.check_folder(path := Path(folder))
    if storage.model_files(path) and storage.saved_kind(path) == EXPORT_KIND:
        return
    if path.is_dir() and any(path.iterdir()):
        raise InputError(
            f"cannot export to {folder}: it holds a model or other files; choose a new folder"
        )


@checks_types
def export(folder: PathLike, model: Classifier) -> None:
    """Write a folder with no texts or local paths, and a copy of any encoder but the user's own."""
    check_export(folder)
    config, tensors = contents(model.without_texts())
    record, copies = config["encoder"], {}
    with tempfile.TemporaryDirectory() as scratch:
        if files := model.encoder.files():
            files = encoders.forget_place(record, files, Path(scratch))
            copies[bundles.encoder_copy(record)] = files
        with bundles.with_copies(folder, copies):
            kind, version = EXPORT_KIND, VERSIONS[EXPORT_KIND]
            storage.save_folder(folder, kind=kind, version=version, config=config, tensors=tensors)


@checks_types
def load(
    folder: PathLike, *, encoder: Any = None, vectors: PathLike | None = None, device: Any = "cpu"
) -> Classifier:
    """Open a saved or exported classifier. `encoder` and `vectors` say where those have moved."""
    stored = read(folder, as_device(device))
    if (name := stored.settings.oov_model) and (copy := bundles.find(folder, name)):
        stored = stored._replace(settings=replace(stored.settings, oov_model=str(copy)))
    model = Classifier(encoders.reopen(folder, stored, encoder, vectors), *stored[2:])
    return model if model.examples.exported else _migrated(folder, model, stored)


def _migrated(folder: PathLike, model: Classifier, stored: Stored) -> Classifier:
    """Mend what an earlier format got wrong, or did not keep."""
    encoder, examples, head = model.encoder, model.examples, model.head
    reader = Reader({}, model.features.device, None)
    version = json.loads(Path(folder, "config.json").read_bytes())["format_version"]
    # fastfs 0.1.0 misread some prompts and tokenizers, and its vectors must not meet today's.
    is_doubtful = version < 4 and stored.encoder_record["kind"] == "sentences"
    if is_doubtful and not encoders.agrees(encoder, stored, 1e-2):
        logging.getLogger("fastfs").warning(
            f"an earlier fastfs gave the examples in {folder} other vectors, so the classifier is "
            "fitted again; save it to keep the result"
        )
        return Classifier.fitted(encoder, examples, model.pool, model.settings, reader)
    if isinstance(head, KernelHead) and head.tested.scores.dim() == 1:  # they were not kept
        names = examples.readable_names if head.uses_names else {}
        named = [reader.features(encoder, list(names.values()))] if names else []
        again = KernelHead.fit(
            examples, names, torch.cat([model.features, *named]), head.uses_names
        )
        return replace(model, head=replace(head, tested=again.tested))
    return model


def remove(
    folder: PathLike,
    model: Classifier,
    texts: list[str],
    labels: list[Label],
    unlabelled: bool,
    bars: Bars = no_bars,
) -> Classifier:
    """Remove these from the folder's `model` and from any earlier one there, and save them all."""
    elsewhere = {key for each in _earlier(folder) for key in text_keys(_texts(read(each)))}
    model = model.remove(texts, labels, unlabelled, held_elsewhere=elsewhere, bars=bars)
    _remove_from_earlier(folder, model, labels, unlabelled)
    _write(folder, model)
    return model


def _remove_from_earlier(
    folder: PathLike, current: Classifier, labels: Sequence[Label] = (), unlabelled: bool = False
) -> None:
    """Fit the classifiers in `folder`/previous again, without what `current` had removed."""
    for place in _earlier(folder):
        try:
            own = _texts(stored := read(place))
            texts = [
                t for t, key in zip(own, text_keys(own), strict=True) if key in current.removed
            ]
            classes = [label for label in labels if label in stored.examples.places]
            if texts or classes or (unlabelled and stored.pool.texts):
                _write(place, _load_like(place, current).remove(texts, classes, unlabelled))
        except InputError as error:
            raise InputError(
                f"the earlier classifier in {place} cannot be fitted without what you removed "
                f"({error}); delete that folder or move it elsewhere, and try again"
            ) from error


def _earlier(folder: PathLike) -> list[Path]:
    previous = Path(folder, bundles.PREVIOUS)
    if storage.model_files(previous) and storage.saved_kind(previous) == KIND:
        return [previous, *_earlier(previous)]
    return []


def _texts(stored: Stored) -> list[str]:
    return [*stored.examples.texts, *stored.pool.texts]


def _load_like(folder: Path, current: Classifier) -> Classifier:
    """Load it with the `current` classifier's encoder, if its own has moved or is the user's."""
    try:
        return load(folder, device=current.features.device)
    except InputError:
        vectors = current.encoder.as_options().get("vectors")
        encoder = None if vectors else current.encoder.untuned
        return load(folder, encoder=encoder, vectors=vectors, device=current.features.device)
