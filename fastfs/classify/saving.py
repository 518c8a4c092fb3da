"""A classifier as a folder."""

import os
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from fastfs import storage
from fastfs.classify.encoding import Encoder, Sentences
from fastfs.classify.examples import Examples
from fastfs.classify.head import KernelHead
from fastfs.classify.model import Classifier, check_threshold
from fastfs.classify.static import StaticWords
from fastfs.errors import InputError
from fastfs.storage import PathLike

KIND, FORMAT_VERSION = "few-shot-classifier", 1


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the user chose, kept for predicting and for adding examples."""

    oov_model: PathLike | None = None
    use_names: bool | None = None
    threshold: float = 0.0


def check_kind(folder: PathLike) -> None:
    if storage.saved_kind(folder) != KIND:
        raise InputError(f"{folder} holds no classifier; make one with `fastfs fit`")


def save(folder: PathLike, classifier: Classifier, settings: Settings) -> None:
    check_threshold(settings.threshold)
    examples = classifier.examples
    encoder, tensors = classifier.encoder.state()
    head = {each.name: getattr(classifier.head, each.name) for each in fields(KernelHead)}
    config = {
        "settings": {
            "oov_model": settings.oov_model and os.path.abspath(settings.oov_model),
            "use_names": None if settings.use_names is None else bool(settings.use_names),
            "threshold": float(settings.threshold),
        },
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
    encoder: PathLike | None = None,
    vectors: PathLike | None = None,
    device: torch.device,
) -> tuple[Classifier, Settings]:
    """`encoder` is where the sentence model is now, and `vectors` the word vectors."""
    check_kind(folder)
    config, tensors = storage.load_folder(folder, kind=KIND, version=FORMAT_VERSION)
    # Copies are aligned as the originals were, so products round in the same way.
    tensors = {name: value.clone() for name, value in tensors.items()}
    restored: Encoder
    try:
        settings, state = Settings(**config["settings"]), (config["encoder"], tensors)
        if config["encoder"]["kind"] == "static":
            if encoder is not None and os.path.abspath(encoder) != config["encoder"]["folder"]:
                raise InputError(f"{folder} uses word vectors; if they have moved, give --vectors")
            restored = StaticWords.restore(state, vectors, device)
        else:
            if vectors is not None:
                raise InputError(f"{folder} uses a sentence model; if it has moved, give --encoder")
            restored = Sentences.restore(state, encoder, device)
        labels = [config["classes"][code] for code in tensors["examples.labels"].tolist()]
        texts = storage.unpack_words(tensors["examples.texts"])
        classifier = Classifier(
            restored,
            Examples(texts, labels, dict(config["names"])),
            tensors["examples.features"].to(device),
            KernelHead(
                centres=tensors["head.centres"].to(device),
                coefficients=tensors["head.coefficients"].to(device),
                **config["head"],
            ),
        )
    except (KeyError, IndexError, TypeError) as error:
        raise InputError(f"{folder} is damaged: config.json is wrong at {error}") from error
    _check_encoding(folder, classifier, config["classes"])
    return classifier, settings


def _check_encoding(folder: PathLike, classifier: Classifier, classes: list) -> None:
    # Columns follow the sorted classes, so a label that was renamed by hand could move them.
    if classifier.examples.classes != classes:
        raise InputError(f"{folder} is damaged: the classes in config.json are out of order")
    if isinstance(classifier.encoder, StaticWords):
        return
    # The fingerprint covers the weights; this covers the tokenizer and the pooling.
    row = int(classifier.features.any(1).int().argmax())
    again = classifier.encoder.encode([classifier.examples.texts[row]])[0]
    if again.shape != classifier.features[row].shape or again @ classifier.features[row] < 0.999:
        raise InputError(
            f"{classifier.encoder.model.name} encodes the examples of {folder} differently now: "
            "its tokenizer or pooling has changed; give the original with --encoder"
        )
