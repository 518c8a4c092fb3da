"""Which spellings of a label are one class."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from fastfs.errors import InputError

log = logging.getLogger("fastfs")
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)\.0+")
# Tag characters are left in: they alone tell the flag of England from that of Wales.
_INVISIBLE = r"(?V1)[[\p{Default_Ignorable_Code_Point}\p{Cc}]--[\s\U000e0020-\U000e007f]]"
_OTHER_WIDTH = re.compile("[\uff01-\uffee]+")
_MISSING = ("NA", "<NA>", "NULL", "null", "\\N", "nan", "NaN")  # from R, pandas and databases
_MARKS = re.compile(r"[01](\.0*)?(\s+[01](\.0*)?|([\s,;|]+[01](\.0*)?){2,})")  # such as 1 0 0
_WORD_BREAK = re.compile(r"[_\-./:|\s]+|(?<=[a-z])(?=[A-Z])")
_PUNCTUATION = ".,;\"'"
# Several labels, as JSON, Python, NumPy, R, SQL or fastText print them.
_COLLECTION = re.compile(
    r"""\[.*\] | \{.*\} | (c|array|tensor|list|tuple|set|frozenset)?\((['"\[{].*|\d+,[\d, ]*)?\)
    | (['"]).*\3,\s*['"].*['"] | __label__\S+\s+__label__.*""",
    re.VERBOSE | re.DOTALL,
)


@lru_cache(maxsize=4096)
def label_key(label: str) -> str:
    """Give what all spellings of a class have in common; "" for a label that shows nothing."""
    if not (label.isascii() and label.isprintable()):
        import regex

        label = _OTHER_WIDTH.sub(lambda run: unicodedata.normalize("NFKC", run[0]), label)
        label = unicodedata.normalize("NFC", regex.sub(_INVISIBLE, "", label))
    label = " ".join(label.lower().split())
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(label)) else label


def readable_name(label: Any) -> str:
    """A label such as card_arrival as plain words; empty if it has no letters, and says nothing."""
    has_letters = isinstance(label, str) and any(map(str.isalpha, label))
    return _WORD_BREAK.sub(" ", str(label)).strip() if has_letters else ""


class Classes(Collection[str]):
    """The names of some classes, which may be numbers. Any spelling of one is `in` them."""

    def __init__(self, classes: Iterable[Any]) -> None:
        self._exact = {str(label): label for label in classes}
        self._by_key = {label_key(name): label for name, label in self._exact.items()}

    def find(self, label: str) -> Any:
        """Give a label's class, or else the label. An exact spelling wins over another."""
        return self._exact.get(label, self._by_key.get(label_key(label), label))

    def __contains__(self, label: object) -> bool:
        return isinstance(label, str) and label_key(label) in self._by_key

    def __iter__(self) -> Iterator[str]:
        return iter(self._exact)

    def __len__(self) -> int:
        return len(self._exact)


def unify_labels(labels: Sequence[Any], *, known: Iterable[Any] = ()) -> list[Any]:
    """Give `labels` one spelling for each class. An empty one is refused; numbers stay.

    Strings are one class if they differ only in letter case or width, in white space, in Unicode
    form, by invisible characters, or as "1" and "1.0". The class keeps its spelling among the
    `known` classes, or else the commonest of its shortest. So a label that is always spelled one
    way is never changed.
    """
    known = {label for label in known if isinstance(label, str)}
    counts = Counter(label for label in labels if isinstance(label, str))
    keys = {label: label_key(label) for label in counts}
    chosen: dict[str, str] = {}
    for label in sorted({*known, *keys}, key=lambda s: (s not in known, len(s), -counts[s], s)):
        chosen.setdefault(label_key(label), label)
    _refuse_stray_punctuation(chosen, known)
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


def _refuse_stray_punctuation(classes: dict[str, str], known: set[str]) -> None:
    """Refuse "bill." beside "bill", but not ".5" beside "5". `classes` are by key."""
    first: dict[str, str] = {}
    for key, label in classes.items():
        bare = key.lstrip(_PUNCTUATION[1:]).rstrip(_PUNCTUATION) or key
        if (other := first.setdefault(bare, label)) != label and label not in known:
            raise InputError(
                f"the labels {other!r} and {label!r} differ only in the punctuation around them; "
                "spell them alike, or rename one if they are two classes"
            )


def is_collection(cell: str) -> bool:
    """Whether a cell is a list, a set or an object that a program printed, and so no class name."""
    return bool(_COLLECTION.fullmatch(cell))


def check_one_label(cell: str) -> None:
    if is_collection(cell):
        raise InputError(
            f"the label {cell[:40]!r} is a list or an object; write one label without brackets or, "
            "if a text may have several, fit a classifier with `multi_label=True`"
        )


def check_class_names(
    name: str, labels: Iterable[str], declared: Classes | None = None, several: bool = False
) -> None:
    """Refuse a file's label that is probably no class's name, unless it is a `declared` class."""
    new = sorted(label for label in {*labels} if label not in (declared or ()))
    classes = Classes([*new, *(declared or ())])
    for label in new:
        parts = re.split("[;,|]", label)
        if label in _MISSING:
            cause = "is how other programs write that there is none; empty such cells"
        elif _MARKS.fullmatch(label):
            cause = "is a list of 0 and 1; name the labels, or give each a column of 0 and 1"
        elif not several and len(parts) > 1 and any(part in classes for part in parts):
            cause = "joins several classes; fit a new classifier with `multi_label=True`"
        else:
            continue
        advice = "rename it" if declared is None else f"declare it with `fit --class '{label}'`"
        raise InputError(f"{name}: the label {label!r} {cause} or, if it is one class, {advice}")
