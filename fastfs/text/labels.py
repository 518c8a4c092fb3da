"""Which spellings of a label are one class."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from fastfs.errors import InputError
from fastfs.text.files.columns import listed, log

_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)\.0+")
# Tag characters are left in: they alone tell the flag of England from that of Wales.
_INVISIBLE = r"(?V1)[[\p{Default_Ignorable_Code_Point}\p{Cc}]--[\s\U000e0020-\U000e007f]]"


@lru_cache(maxsize=4096)
def label_key(label: str) -> str:
    """What two spellings of one class have in common; "" for a label with nothing to see."""
    if not (label.isascii() and label.isprintable()):
        import regex

        label = unicodedata.normalize("NFC", regex.sub(_INVISIBLE, "", label))
    label = label.strip()
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(label)) else label


def unify_labels(labels: Sequence[Any], *, known: Iterable[Any] = ()) -> list[Any]:
    """`labels` with one spelling for each class. An empty one is refused; numbers pass unchanged.

    Strings are one class if they differ only as "1" and "1.0", in Unicode form, by invisible
    characters or by the space around them. The class keeps its spelling among the `known` classes,
    or else its shortest, so a label that is always spelled one way is never changed.
    """
    known = {label for label in known if isinstance(label, str)}
    keys = {label: label_key(label) for label in dict.fromkeys(labels) if isinstance(label, str)}
    chosen: dict[str, str] = {}
    for label in sorted({*known, *keys}, key=lambda each: (each not in known, len(each), each)):
        chosen.setdefault(label_key(label), label)
    changed = {}
    for label, key in keys.items():
        if label in known:
            continue
        if not key:
            raise InputError(f"labels[{labels.index(label)}] is empty; give each text a label")
        if chosen[key] != label:
            changed[label] = chosen[key]
    for label, spelling in list(changed.items())[:1]:
        log.warning(f"took the label {label!a} for {spelling!a} (such spellings: {len(changed)})")
    return [changed.get(label, label) for label in labels]


def warn_of_near_twins(name: str, classes: Iterable[str]) -> None:
    """Name the classes that may be one class mistyped, but may as well be meant."""
    spellings: dict[str, list[str]] = {}
    for label in classes:
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
        spellings.setdefault(plain.strip(".,;\"'") or plain, []).append(label)
    if twins := [label for group in spellings.values() if len(group) > 1 for label in group]:
        log.warning(
            f"{name}: the labels {listed(twins)} differ only in case, spacing, letter width or "
            "punctuation, and are kept as separate classes"
        )
