"""A classifier as a folder."""

import json
import logging
import os
from dataclasses import asdict, replace
from typing import Any

import msgspec
import torch

from fastfs import storage
from fastfs.classify import bundles, saved_encoder, saved_parts
from fastfs.classify.bundles import PREVIOUS as PREVIOUS
from fastfs.classify.examples import Examples
from fastfs.classify.fitted import Fitted
from fastfs.classify.pool import Pool
from fastfs.classify.schema import Settings
from fastfs.errors import InputError
from fastfs.storage import PathLike

KIND, EXPORT_KIND = "few-shot-classifier", "exported-classifier"
VERSIONS = {KIND: 4, EXPORT_KIND: 1}


def check_kind(folder: PathLike) -> None:
    if storage.saved_kind(folder) not in VERSIONS:
        raise InputError(f"{folder} holds no classifier; make one with `fastfs fit`")


def is_multi_label(folder: PathLike) -> bool:
    """Whether the folder holds a classifier that gives a text several labels."""
    return _setting(folder, "multi_label") is True


def _setting(folder: PathLike, key: str) -> Any:
    files = storage.model_files(folder)
    return json.loads(files[0].read_bytes()).get(key) if files else None


def contents(classifier: Fitted, settings: Settings) -> tuple[dict[str, Any], saved_parts.Tensors]:
    """What goes into config.json, and the tensors."""
    own = getattr(classifier.encoder, "saved_state", None)
    encoder, tensors = own() if own else (saved_encoder.describe(classifier.encoder), {})
    config, learned = saved_parts.take_apart(classifier)
    return {"settings": asdict(settings), "encoder": encoder, **config}, tensors | learned


def save(folder: PathLike, classifier: Fitted, settings: Settings, keep_previous: bool) -> None:
    """A classifier that was opened from a bundle keeps its copies, since it may have no others."""
    classifier.examples.check_has_texts("to write it to another folder, export it again")
    config, tensors = contents(classifier, settings)
    copies: dict[str, bundles.Files] = {}
    if saved_encoder.is_bundled(classifier.encoder):
        files = saved_encoder.files_to_bundle(classifier.encoder)
        copies[bundles.encoder_copy(config["encoder"])] = files
        if settings.oov_model:
            name, copies[name] = bundles.oov_copy(settings.oov_model)
            config["settings"]["oov_model"] = name
    keep_in = os.path.join(folder, PREVIOUS) if keep_previous else None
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


def load(
    folder: PathLike,
    *,
    encoder: Any = None,
    vectors: PathLike | None = None,
    device: torch.device,
) -> tuple[Any, Settings, dict[str, Any]]:
    """Also gives the estimator's `encoder` and `vectors`, which are those given if they moved."""
    config, tensors, settings, kind, parts = _read(folder, device)
    saved = config["encoder"]
    copy = bundles.find(folder, bundles.encoder_copy(saved))
    if parts["examples"].exported and saved["kind"] != "own" and not (copy or encoder or vectors):
        raise InputError(f"{folder} is damaged: the copy of its encoder is missing")
    if settings.oov_model and (oov_model := bundles.find(folder, settings.oov_model)):
        settings = replace(settings, oov_model=str(oov_model))
    restored: Any
    if saved["kind"] == "static":
        from fastfs.classify.static import StaticWords  # it loads all of the methods

        place = os.path.abspath(encoder) if isinstance(encoder, str | os.PathLike) else encoder
        if place not in (None, saved["folder"]):
            raise InputError(f"{folder} uses word vectors; if they have moved, give `vectors=`")
        restored = StaticWords.restore(saved, saved_parts.others(tensors), vectors, device, copy)
        if flaw := restored.flaw():
            raise InputError(f"{folder} is damaged: config.json is wrong: {flaw}")
        if "pool" not in config:
            parts["pool"] = Pool(inherited_words=restored.inferred_words)
        sources = {"encoder": restored.name, "vectors": restored.vectors.name}
        sources["long"] = "truncate" if saved["max_tokens"] else "mean"
    elif vectors is not None:
        raise InputError(f"{folder} uses a sentence model; if it has moved, give `encoder=`")
    else:
        witnesses = saved_parts.witnesses(parts)
        restored = saved_encoder.reopen(saved, encoder, *witnesses, copy)
        sources = {"encoder": encoder} if restored is encoder else restored.as_options()
    model = kind(restored, **parts)
    # fastfs 0.1.0 misread some prompts and tokenizers, and its vectors must not meet today's.
    is_early = not model.examples.exported and _setting(folder, "format_version") < 4
    if (
        is_early
        and saved["kind"] == "sentences"
        and not saved_encoder.agrees(restored, *witnesses, 1e-2)
    ):
        logging.getLogger("fastfs").warning(
            f"an earlier fastfs gave the examples in {folder} other vectors, so the classifier is "
            "fitted again; save it to keep the result"
        )
        model = kind.fit(restored, model.examples, model.pool, settings, device, None, None)
    return model, settings, sources


def stored_texts(folder: PathLike) -> tuple[Examples, Pool]:
    """A saved classifier's examples and unlabelled texts, without opening its encoder."""
    parts = _read(folder, torch.device("cpu"))[-1]
    return parts["examples"], parts.get("pool", Pool())


def _read(
    folder: PathLike, device: torch.device
) -> tuple[dict[str, Any], saved_parts.Tensors, Settings, type[Fitted], dict[str, Any]]:
    """The config and the tensors, and what `saved_parts.checked` makes of them."""
    check_kind(folder)
    kind = storage.saved_kind(folder)
    config, tensors = storage.load_folder(folder, kind=kind, version=VERSIONS[kind])
    # Copies are aligned as the originals were, so products round in the same way.
    tensors = {name: value.clone() for name, value in tensors.items()}
    try:
        return config, tensors, *saved_parts.checked(config, tensors, device, kind == EXPORT_KIND)
    except (msgspec.ValidationError, ValueError) as error:
        raise InputError(f"{folder} is damaged: config.json is wrong: {error}") from error
