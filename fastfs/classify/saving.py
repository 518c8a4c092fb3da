"""A classifier as a folder."""

import os
from itertools import pairwise
from typing import Any

import msgspec
import torch
from torch import Tensor

from fastfs import storage
from fastfs.classify import saved_encoder
from fastfs.classify.examples import Examples, is_one_kind
from fastfs.classify.head import KernelHead
from fastfs.classify.model import Classifier
from fastfs.classify.schema import Config, Settings
from fastfs.errors import InputError
from fastfs.storage import PathLike

KIND, FORMAT_VERSION = "few-shot-classifier", 2
PREVIOUS = "previous"  # the subfolder for a classifier that was replaced


def check_kind(folder: PathLike) -> None:
    if storage.saved_kind(folder) != KIND:
        raise InputError(f"{folder} holds no classifier; make one with `fastfs fit`")


def save(folder: PathLike, classifier: Classifier, settings: Settings, keep_previous: bool) -> None:
    examples = classifier.examples
    own = getattr(classifier.encoder, "saved_state", None)
    encoder, tensors = own() if own else (saved_encoder.describe(classifier.encoder), {})
    head = vars(classifier.head)
    config = {
        "settings": vars(settings),
        "encoder": encoder,
        "head": {name: value for name, value in head.items() if not isinstance(value, Tensor)},
        "classes": examples.classes,
        "declared": examples.declared,
        "names": list(examples.names.items()),
    }
    tensors |= {
        "examples.texts": storage.pack_words(examples.texts),
        "examples.labels": torch.tensor(examples.codes),
        "examples.features": classifier.features,
        "head.centres": classifier.head.centres,
        "head.coefficients": classifier.head.coefficients,
    }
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
) -> tuple[Classifier, Settings, dict[str, Any]]:
    """Also gives the estimator's `encoder` and `vectors`, which are those given if they moved."""
    check_kind(folder)
    config, tensors = storage.load_folder(folder, kind=KIND, version=FORMAT_VERSION)
    # Copies are aligned as the originals were, so products round in the same way.
    tensors = {name: value.clone() for name, value in tensors.items()}
    try:
        settings, examples, head = _checked(config, tensors, device)
    except (msgspec.ValidationError, ValueError) as error:
        raise InputError(f"{folder} is damaged: config.json is wrong: {error}") from error
    saved, features = config["encoder"], tensors["examples.features"].to(device)
    restored: Any
    if saved["kind"] == "static":
        from fastfs.classify.static import StaticWords  # it loads all of the methods

        place = os.path.abspath(encoder) if isinstance(encoder, str | os.PathLike) else encoder
        if place not in (None, saved["folder"]):
            raise InputError(f"{folder} uses word vectors; if they have moved, give `vectors=`")
        restored = StaticWords.restore(saved, tensors, vectors, device)
        if flaw := restored.flaw():
            raise InputError(f"{folder} is damaged: config.json is wrong: {flaw}")
        sources = {"encoder": restored.name, "vectors": restored.vectors.name}
    elif vectors is not None:
        raise InputError(f"{folder} uses a sentence model; if it has moved, give `encoder=`")
    else:
        restored = saved_encoder.reopen(saved, encoder, examples.texts, features)
        sources = {"encoder": restored}
        if restored is not encoder and restored.prompt is None:
            sources = {
                "encoder": restored.name,
                "precision": restored.precision,
                "long": restored.long,
            }
    return Classifier(restored, examples, features, head), settings, sources


def _checked(
    config: dict[str, Any], tensors: dict[str, Tensor], device: torch.device
) -> tuple[Settings, Examples, KernelHead]:
    """The tensors have a checksum, but config.json can be edited."""
    found = msgspec.convert(config, Config)
    solved = {name: tensors[f"head.{name}"].to(device) for name in ("centres", "coefficients")}
    head, classes = msgspec.convert(found.head | solved, KernelHead), found.classes
    declined = [] if found.settings.declined is None else [found.settings.declined]
    if not is_one_kind([*classes, *found.declared, *declined]):
        raise ValueError("its labels mix strings and numbers")
    if len(classes) != head.coefficients.shape[1]:
        raise ValueError(f"it must have {head.coefficients.shape[1]} classes")
    # Columns follow the sorted classes, so a label that was renamed by hand could move them.
    if not all(first < second for first, second in pairwise(config["classes"])):
        raise ValueError("the classes are out of order")
    if (config["encoder"]["kind"] == "static") != ("probes" in tensors):
        raise ValueError("its kind of encoder is not that of the tensors")
    texts = storage.unpack_words(tensors["examples.texts"])
    labels = [classes[code] for code in tensors["examples.labels"].tolist()]
    return found.settings, Examples(texts, labels, dict(found.names), found.declared), head
