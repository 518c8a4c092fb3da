"""How a saved classifier records a sentence encoder or the user's own, and knows it again."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.encoders.folders import find_model
from fastfs.encoders.protocol import Encoder, has_fingerprint, identity, open_encoder
from fastfs.encoders.sentence import Int8Unavailable, SentenceEncoder, settings_of
from fastfs.errors import InputError
from fastfs.text import hub

_EXAMPLES_TRIED = 32


def describe(encoder: Encoder) -> dict[str, Any]:
    return encoder.saved_state()[0]


def files_to_bundle(encoder: Encoder) -> dict[str, Path]:
    return encoder.files()


def is_bundled(encoder: Encoder) -> bool:
    return encoder.bundled_in is not None


def reopen(
    saved: dict[str, Any], moved: Any, texts: list[str], features: Tensor, copy: Path | None = None
) -> Encoder:
    """The encoder that gave `texts` their `features`.

    It is where it has `moved`, or else in the classifier's own `copy`, or else where it was.
    """
    try:
        encoder = _open(saved, moved, copy, features.device)
    except Int8Unavailable as error:
        logging.getLogger("fastfs").warning("float32 stands in for int8: %s", error)
        encoder = _open(saved | {"precision": "float32"}, moved, copy, features.device)
    found = describe(encoder)
    if _apart_from_precision(found) == _apart_from_precision(saved):
        return encoder
    if has_fingerprint(encoder, saved["fingerprint"]):  # an older one, of the weights alone
        if agrees(encoder, texts, features, 1e-3):
            return encoder
        cause = "its tokenizer or pooling has changed"
    else:
        # Saving a model again rewrites its files, so a copy that the user points to is tried.
        same_settings = settings_of(found) == settings_of(saved)
        is_copy = (
            same_settings
            and "max_tokens" in saved
            and found.get("max_tokens") == saved["max_tokens"]
        )
        if is_copy and found["name"] != saved["name"] and agrees(encoder, texts, features, 1e-5):
            logging.getLogger("fastfs").warning(
                "the files of %s are not those that the classifier was fitted with; it is used "
                "because it gives the examples the same vectors",
                found["name"],
            )
            return encoder
        cause = f"its fingerprint is {found['fingerprint']}, not {saved['fingerprint']}"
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
    if isinstance(moved, SentenceEncoder) and moved.long != settings["long"]:
        # The two have different defaults, and how a long text is read is the classifier's choice.
        given = identity(moved)
        settings = settings_of(given) | {"long": settings["long"]}
        return SentenceEncoder(hub.place_of(given), device=moved.device, **settings)
    if (place := hub.place_of(saved, moved)) != hub.place_of(saved):
        return open_encoder(place, device, **settings)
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


def agrees(encoder: Encoder, texts: list[str], features: Tensor, tolerance: float) -> bool:
    """Whether `encoder` gives some of the `texts` their stored `features`, by cosine."""
    rows = features.any(1).nonzero()[:_EXAMPLES_TRIED, 0].tolist()
    if not rows:  # an exported classifier has no examples to try
        return False
    parts = [vectors for _, vectors in encoder.in_chunks([texts[row] for row in rows])]
    again, stored = torch.cat(parts).to(features.device), features[rows]
    return again.shape == stored.shape and bool(
        (F.cosine_similarity(again, stored) > 1 - tolerance).all()
    )
