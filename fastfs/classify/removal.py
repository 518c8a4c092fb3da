"""Takes texts out of a saved classifier's whole folder, which may hold an earlier classifier."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from fastfs import storage
from fastfs.classify import saving
from fastfs.classify.digests import digests
from fastfs.classify.encoding import adapts
from fastfs.classify.examples import Examples, Label, plain_text
from fastfs.classify.fitted import Fitted
from fastfs.classify.pool import Pool
from fastfs.classify.schema import Settings
from fastfs.errors import InputError
from fastfs.storage import PathLike
from fastfs.text.tables.columns import listed


def keys(texts: Sequence[str]) -> list[int]:
    """What removed texts are remembered by, in any case or spacing, without being kept."""
    return digests(map(plain_text, texts)).tolist()


def held(examples: Examples, pool: Pool) -> set[int]:
    """The `keys` of all the texts that a classifier stores."""
    examples.check_has_texts()
    return set(keys([*examples.texts, *pool.texts]))


def check_held(texts: list[str], stored: set[int]) -> None:
    absent = [text for text, key in zip(texts, keys(texts), strict=True) if key not in stored]
    if absent:
        raise InputError(f"the classifier holds no text {listed(absent)}")


def remove_from_folder(
    folder: PathLike,
    model: Fitted,
    settings: Settings,
    texts: list[str],
    labels: list[Label],
    unlabelled: bool,
) -> Fitted:
    """Save the folder's `model` without these texts and classes, and give the result."""
    before = held(model.examples, model.pool)
    earlier = [held(*saving.stored_texts(each)) for each in _earlier(folder)]
    check_held(texts, before.union(*earlier))
    after = model.without(texts, labels, unlabelled, settings)
    gone = {*keys(texts), *before - held(after.examples, after.pool)}
    remove_from_earlier(folder, after, gone, labels, unlabelled)
    saving.save(folder, after, settings, keep_previous=False)
    return after


def remove_from_earlier(
    folder: PathLike,
    current: Fitted,
    gone: Collection[int],
    labels: Sequence[Label] = (),
    unlabelled: bool = False,
) -> None:
    """Fit the classifier in `folder`/previous again without the texts whose `keys` are `gone`.

    It loses the classes `labels` too and, with `unlabelled`, its pool. `current` is the classifier
    that `folder` is about to get.
    """
    for place in _earlier(folder):
        try:
            examples, pool = saving.stored_texts(place)
            own = [*examples.texts, *pool.texts]
            texts = [text for text, key in zip(own, keys(own), strict=True) if key in gone]
            classes = [label for label in labels if label in examples.places]
            if texts or classes or (unlabelled and pool.texts):
                model, settings = _load(place, current)
                model = model.without(texts, classes, unlabelled, settings)
                saving.save(place, model, settings, keep_previous=False)
        except InputError as error:
            raise InputError(
                f"the earlier classifier in {place} cannot be fitted without what you removed "
                f"({error}); delete that folder or move it elsewhere, and try again"
            ) from error


def _earlier(folder: PathLike) -> list[Path]:
    previous = Path(folder, saving.PREVIOUS)
    if storage.model_files(previous) and storage.saved_kind(previous) == saving.KIND:
        return [previous, *_earlier(previous)]
    return []


def _load(folder: Path, current: Fitted) -> tuple[Fitted, Settings]:
    """With the `current` classifier's encoder, if its own has moved or is the user's object."""
    device = current.features.device
    try:
        return saving.load(folder, device=device)[:2]
    except InputError:
        encoder: Any = current.encoder
        moved = {"vectors": encoder.vectors.name} if adapts(encoder) else {"encoder": encoder}
        return saving.load(folder, device=device, **moved)[:2]
