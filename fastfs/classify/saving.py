"""A classifier as a folder."""

import os
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastfs import storage
from fastfs.classify import saved_encoder
from fastfs.classify.examples import Examples
from fastfs.classify.head import KernelHead
from fastfs.classify.model import Classifier
from fastfs.classify.static import StaticWords
from fastfs.errors import InputError
from fastfs.storage import PathLike

KIND, FORMAT_VERSION = "few-shot-classifier", 2


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the user chose, kept for predicting and for adding examples."""

    oov_model: str | None = None
    use_names: bool | None = None
    threshold: float = 0.0


def check_kind(folder: PathLike) -> None:
    if storage.saved_kind(folder) != KIND:
        raise InputError(f"{folder} holds no classifier; make one with `fastfs fit`")


def save(folder: PathLike, classifier: Classifier, settings: Settings) -> None:
    examples = classifier.examples
    own = getattr(classifier.encoder, "saved_state", None)
    encoder, tensors = own() if own else (saved_encoder.describe(classifier.encoder), {})
    head = vars(classifier.head)
    config = {
        "settings": vars(settings),
        "encoder": encoder,
        "head": {name: value for name, value in head.items() if not isinstance(value, Tensor)},
        "classes": examples.classes,
        "names": list(examples.names.items()),
    }
    tensors |= {
        "examples.texts": storage.pack_words(examples.texts),
        "examples.labels": torch.tensor(examples.codes),
        "examples.features": classifier.features,
        "head.centres": classifier.head.centres,
        "head.coefficients": classifier.head.coefficients,
    }
    storage.save_folder(folder, kind=KIND, version=FORMAT_VERSION, config=config, tensors=tensors)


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
    restored: Any
    try:
        settings, saved = Settings(**config["settings"]), config["encoder"]
        texts = storage.unpack_words(tensors["examples.texts"])
        features = tensors["examples.features"].to(device)
        if saved["kind"] == "static":
            if encoder is not None and os.path.abspath(encoder) != saved["folder"]:
                raise InputError(f"{folder} uses word vectors; if they have moved, give `vectors=`")
            restored = StaticWords.restore(saved, tensors, vectors, device)
            sources = {"encoder": restored.name, "vectors": restored.vectors.name}
        elif vectors is not None:
            raise InputError(f"{folder} uses a sentence model; if it has moved, give `encoder=`")
        else:
            restored = saved_encoder.reopen(saved, encoder, texts, features)
            sources = {"encoder": restored if restored is encoder else restored.name}
        labels = [config["classes"][code] for code in tensors["examples.labels"].tolist()]
        classifier = Classifier(
            restored,
            Examples(texts, labels, dict(config["names"])),
            features,
            KernelHead(
                centres=tensors["head.centres"].to(device),
                coefficients=tensors["head.coefficients"].to(device),
                **config["head"],
            ),
        )
    except (KeyError, IndexError, TypeError) as error:
        raise InputError(f"{folder} is damaged: config.json is wrong at {error}") from error
    # Columns follow the sorted classes, so a label that was renamed by hand could move them.
    if classifier.examples.classes != config["classes"]:
        raise InputError(f"{folder} is damaged: the classes in config.json are out of order")
    return classifier, settings, sources
