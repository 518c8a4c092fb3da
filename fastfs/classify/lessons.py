"""What a labelled file has to teach a classifier."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastfs.classify.examples import Label, plain_text
from fastfs.errors import InputError
from fastfs.text.files.labelled import Entry, Labelled
from fastfs.text.labels import label_key, unify_labels, warn_of_near_twins


@dataclass
class Lessons:
    texts: list[str] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)  # for each text one, or a list of them
    numbers: list[int] = field(default_factory=list)  # each text's row in the file
    unlabelled: list[str] = field(default_factory=list)
    corrections: int = 0  # among `texts`, a classifier's answers that were changed
    guesses: int = 0  # and those that were not
    overruled: int = 0  # guesses that are left out, since a person labelled that text otherwise

    @classmethod
    def of(
        cls,
        file: Labelled,
        *,
        several: bool,
        classes: Sequence[Label] = (),
        stored: Iterable[tuple[str, Any]] = (),
        only_corrected: bool = False,
    ) -> "Lessons":
        """For a classifier that has `classes` and the `stored` examples, if it exists yet.

        A guess never replaces what a person chose, in this file or before it.
        """
        own = own_labels((label for each in file.entries for label in each.labels or ()), classes)
        chosen = {plain_text(text): _as_set(labels) for text, labels in stored}
        for origin in ("given", "correction"):
            for entry in file.entries:
                if entry.origin == origin and entry.labels is not None:
                    chosen[plain_text(entry.text)] = {own[label] for label in entry.labels}
        corrected = {plain_text(each.text) for each in file.entries if each.origin == "correction"}
        found = cls()
        for entry in file.entries:
            labels, key = [own[label] for label in entry.labels or ()], plain_text(entry.text)
            is_guess = entry.origin == "guess"
            if entry.labels is None or (is_guess and only_corrected):
                found.unlabelled += [entry.text] if entry.text else []
            elif is_guess and chosen.get(key, {*labels}) != {*labels}:
                found.overruled += 1
            elif entry.origin != "given" or key not in corrected:
                found._add(file.name, entry, labels, several)
        if not several:
            found._warn_of_disagreement(file.name)
        return found

    def _warn_of_disagreement(self, name: str) -> None:
        first: dict[str, int] = {}
        places = [first.setdefault(plain_text(text), at) for at, text in enumerate(self.texts)]
        pairs = [(a, b) for b, a in enumerate(places) if self.labels[a] != self.labels[b]]
        for a, b in pairs[:1]:
            logging.getLogger("fastfs").warning(
                f"{name}: rows {self.numbers[a]} and {self.numbers[b]} give one text the labels "
                f"{self.labels[a]!r} and {self.labels[b]!r}, and both count (such rows: "
                f"{len(pairs):,})"
            )

    def _add(self, name: str, entry: Entry, labels: list[Label], several: bool) -> None:
        if not several and len(labels) != 1:
            raise InputError(
                f"{name}, row {entry.number}: the text has {len(labels)} labels, and this "
                "classifier gives one; fit a new one with `multi_label=True`"
            )
        self.texts.append(entry.text)
        self.labels.append(labels if several else labels[0])
        self.numbers.append(entry.number)
        self.corrections += entry.origin == "correction"
        self.guesses += entry.origin == "guess"


def unlearned(entries: Iterable[Entry], stored: Iterable[tuple[str, Any]]) -> list[Entry]:
    """Those of `entries` whose labels are not those of a `stored` example."""

    def key(text: str, labels: Any) -> tuple[str, frozenset[str]]:
        return plain_text(text), frozenset(label_key(str(label)) for label in _as_set(labels))

    known = {key(*each) for each in stored}
    return [e for e in entries if e.labels is not None and key(e.text, e.labels) not in known]


def own_labels(labels: Iterable[str], classes: Sequence[Label]) -> dict[str, Label]:
    """Each of a file's labels as the classifier spells it. From Python, classes may be numbers."""
    spelled, given = {str(label): label for label in classes}, list(dict.fromkeys(labels))
    unified = unify_labels(given, known=spelled)
    if classes and not isinstance(classes[0], str) and (new := set(unified) - set(spelled)):
        raise InputError(
            f"the classes are numbers, and a file's labels are text; add the new class "
            f"{min(new)!r} with partial_fit in Python"
        )
    return {label: spelled.get(each, each) for label, each in zip(given, unified, strict=True)}


def descriptions(given: Mapping[str, str], classes: Sequence[Label]) -> dict[Label, str]:
    """A class with an empty description is known by its label, or by what it was before."""
    own = own_labels(given, classes)
    return {own[k]: words or k for k, words in given.items() if words or own[k] not in classes}


def warn_of_odd_classes(name: str, new: Sequence[Label], classes: Sequence[Label]) -> None:
    """Of those that are `new` among `classes`, and look like a slip."""
    names = {label for label in classes if isinstance(label, str)}
    if new:
        warn_of_near_twins(name, sorted(names))
    for label in sorted(names.intersection(new)):
        parts = {part.strip() for part in re.split("[;,|]", label)}
        if len(parts) > 1 and parts <= names:
            logging.getLogger("fastfs").warning(
                f"{name}: {label!r} is taken for one class; if a text may have several labels, "
                "fit a classifier with `multi_label=True`"
            )
            return


def _as_set(labels: Any) -> set[Label]:
    return set(labels) if isinstance(labels, list) else {labels}
