"""Which rows of a file a person labelled, corrected or confirmed, and so may be learned."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from fastfs.arguments import as_list
from fastfs.classify.examples import Label, plain_text
from fastfs.errors import InputError
from fastfs.labelling.labelled import Entry, Labelled
from fastfs.text.labels import Classes, unify_labels
from fastfs.text.tables.columns import listed, log

HOW_TO_CONFIRM = (
    "To confirm one, put an x in the column 'label_confirmed'; for all, give `all_checked=True`."
)

# Where rows with one text differ in origin, only those with the latest of these origins count.
_PRECEDENCE = ("given", "confirmation", "correction")


@dataclass
class LabelledRows:
    """A file's rows, sorted into those that a person labelled and the rest."""

    texts: list[str] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)  # for each text one, or a list of them
    numbers: list[int] = field(default_factory=list)  # each text's row in the file
    unlabelled: list[str] = field(default_factory=list)
    corrections: int = 0  # among `texts`, a classifier's answers that were changed
    confirmations: int = 0  # those that were marked as right
    guesses: int = 0  # and the rest, if the user said that all are checked
    unchecked: int = 0  # among `unlabelled`, answers that were neither changed nor marked
    overruled: int = 0  # guesses that are left out, since a person labelled that text otherwise

    @classmethod
    def of(
        cls,
        file: Labelled,
        multi_label: bool,
        classes: Sequence[Label],
        stored: Iterable[tuple[str, Any]],
        all_checked: bool,
    ) -> "LabelledRows":
        """Sort the rows for a classifier that has `classes` and the `stored` examples.

        An unchanged answer is a label only if it is confirmed, or with `all_checked`. In the second
        case it never replaces what a person chose, in this file or before it.
        """
        checked = [each for each in file.entries if all_checked or each.origin != "guess"]
        own = own_labels((label for each in checked for label in each.labels or ()), classes)
        chosen = {plain_text(t): {*each} if multi_label else {each} for t, each in stored}
        origins = {}
        for origin in _PRECEDENCE:
            for entry in file.entries:
                if entry.origin == origin and entry.labels is not None:
                    key = plain_text(entry.text)
                    chosen[key], origins[key] = {own[label] for label in entry.labels}, origin
        found = cls()
        for entry in file.entries:
            is_guess = entry.origin == "guess"
            if entry.labels is None or (is_guess and not all_checked):
                found.unlabelled += [entry.text]
                found.unchecked += is_guess
                continue
            labels, key = [own[label] for label in entry.labels], plain_text(entry.text)
            if is_guess and chosen.get(key, {*labels}) != {*labels}:
                found.overruled += 1
            elif is_guess or entry.origin == origins[key]:
                found._add(file.name, entry, labels, multi_label)
        if not multi_label:
            found._warn_of_disagreement(file.name)
        return found

    def check_fair_to_score(self, name: str) -> None:
        """Refuse a file of answers whose checked rows would not give a fair score."""
        if self.unchecked and not self.confirmations and (self.corrections or not self.texts):
            cause = "only its mistakes are corrected" if self.corrections else "none is checked"
            raise InputError(
                f"{name} holds a classifier's own answers, and {cause}. {HOW_TO_CONFIRM}"
            )
        if count := len(self.unlabelled) - self.unchecked:
            log.warning(f"rows without a label are not scored ({count:,})")
        if self.unchecked:
            log.warning(
                f"answers that nobody corrected or confirmed are not scored ({self.unchecked:,})"
            )

    def _warn_of_disagreement(self, name: str) -> None:
        first: dict[str, int] = {}
        places = [first.setdefault(plain_text(text), at) for at, text in enumerate(self.texts)]
        pairs = [(a, b) for b, a in enumerate(places) if self.labels[a] != self.labels[b]]
        for a, b in pairs[:1]:
            log.warning(
                f"{name}: rows {self.numbers[a]} and {self.numbers[b]} give one text the labels "
                f"{self.labels[a]!r} and {self.labels[b]!r}, and both count (such rows: "
                f"{len(pairs):,})"
            )

    def _add(self, name: str, entry: Entry, labels: list[Label], multi_label: bool) -> None:
        if not multi_label and len(labels) != 1:
            raise InputError(
                f"{name}, row {entry.number}: the text has {len(labels)} labels, and this "
                "classifier gives one; fit a new one with `multi_label=True`"
            )
        self.texts.append(entry.text)
        self.labels.append(labels if multi_label else labels[0])
        self.numbers.append(entry.number)
        self.corrections += entry.origin == "correction"
        self.confirmations += entry.origin == "confirmation"
        self.guesses += entry.origin == "guess"


def own_labels(labels: Iterable[str], classes: Sequence[Label]) -> dict[str, Label]:
    """Map a file's labels to the classifier's spellings. From Python, classes may be numbers."""
    spelled, given = {str(label): label for label in classes}, list(dict.fromkeys(labels))
    unified = unify_labels(given, known=spelled)
    if classes and not isinstance(classes[0], str) and (new := set(unified) - set(spelled)):
        raise InputError(
            f"the classes are numbers, and a file's labels are text; add the new class "
            f"{min(new)!r} with partial_fit in Python"
        )
    return {label: spelled.get(each, each) for label, each in zip(given, unified, strict=True)}


def descriptions(given: Mapping[str, str], classes: Sequence[Label]) -> dict[Label, str]:
    """Key descriptions by the classifier's labels. An empty one describes only a new class."""
    own = own_labels(given, classes)
    return {own[k]: words or k for k, words in given.items() if words or own[k] not in classes}


def named_classes(names: Iterable[Label], classes: Sequence[Label]) -> list[Label]:
    """Find the classes with these names, in any spelling."""
    known, given = Classes(classes), [*map(str, as_list("classes", names))]
    for name in given:
        if name not in known:
            like = get_close_matches(name, known, 3, 0.0)
            raise InputError(f"there is no class {name!r}; the nearest are {listed(like)}")
    return [*map(known.find, given)]
