"""The size of an episode, and samplers for the parts of a class split."""

from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from fastfs.arguments import at_least, checks_types
from fastfs.episodes import EpisodeSampler, VariableSampler
from fastfs.episodes.samplers.variable import as_range, encode_groups
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json
from fastfs.text import ClassSplit, Documents, random_split


@dataclass(frozen=True)
class Groups:
    """Each document's group. A saved model keeps the `name` of their column or file, not them."""

    fingerprint: str
    name: str | None = field(default=None, compare=False)
    values: Any = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, values: Any, name: str | None = None) -> "Groups":
        kept = values.cpu() if isinstance(values, Tensor) else values
        return cls(fingerprint_json(encode_groups(values)[1].tolist()), name, kept)


@dataclass(frozen=True, kw_only=True)
class Task:
    """Episodes of `way` classes, with `shot` support rows and `query` queries of each.

    A range (low, high) for `way` or `shot`, or any of the last four arguments, makes them those of
    a VariableSampler. `queries`, an episode's total, is by default `query` for each class of the
    smallest episode. `groups` has a number or a string for each document. See docs/comparing.md.
    """

    way: Any = 5
    shot: Any = 5
    query: int = 25
    skip_small: bool = False
    queries: int | None = None
    dirichlet: float | None = None
    unseen: int = 0
    groups: Any = None

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "query": at_least("query", self.query, 0),
            "unseen": at_least("unseen", self.unseen, 0),
        }
        for name, size in (("way", self.way), ("shot", self.shot)):
            low, high = as_range(name, size)
            checked[name] = low if low == high else (low, high)
        if self.queries is not None:
            checked["queries"] = at_least("queries", self.queries, 1)
        if not isinstance(self.groups, Groups | None):
            checked["groups"] = Groups.of(self.groups)
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def most_ways(self) -> int:
        """Internal: the highest way."""
        return as_range("way", self.way)[1]

    @property
    def most_shots(self) -> int:
        """Internal: the highest shot."""
        return as_range("shot", self.shot)[1]

    @property
    def uneven(self) -> dict[str, Any] | None:
        """Internal: what results record of a VariableSampler beside way and shot, or else None."""
        given = (self.queries, self.dirichlet, self.unseen or None, self.groups)
        if isinstance(self.way, int) and isinstance(self.shot, int) and set(given) == {None}:
            return None
        return {
            "queries": self._queries,
            "dirichlet": None if self.dirichlet is None else float(self.dirichlet),
            "unseen": self.unseen,
            "groups": self.groups and self.groups.fingerprint,
        }

    @property
    def queries_per_class(self) -> int:
        """Internal: the most that an even share can be, which every class must have rows for."""
        return -(-self._queries // self._fewest_classes)

    def to_dict(self) -> dict[str, Any]:
        """Internal: the task as results and saved models record it."""
        way, shot = ([*size] if isinstance(size, tuple) else size for size in (self.way, self.shot))
        sizes = {"way": way, "shot": shot, "query": self.query, "skip_small": self.skip_small}
        return sizes | ({"uneven": self.uneven} if self.uneven else {})

    def without_unseen(self) -> "Task":
        """Internal: the task for training and validation, which use no unseen classes."""
        if not self.unseen:
            return self
        seen = self._queries * (self._fewest_classes - self.unseen) // self._fewest_classes
        return replace(self, unseen=0, queries=max(seen, 1))

    @checks_types
    def random_split(self, documents: Documents, seed: int) -> ClassSplit:
        """A seeded split of the classes, less those that `skip_small` leaves out."""
        need = self.most_shots + self.queries_per_class if self.skip_small else 0
        sizes = zip(documents.classes, documents.labels.bincount().tolist(), strict=True)
        names = [name for name, size in sizes if size >= need]
        way, unseen = self.most_ways, self.unseen
        split = random_split(names, seed=seed, way=way)
        if len(split.test) >= way + unseen:
            return split
        if len(names) < 3 * (way + unseen):
            raise InputError(
                f"drawing a split for {way} classes and {unseen} unseen ones needs "
                f"{3 * (way + unseen)} classes, but there are {len(names)}; give `splits=`"
            )
        return random_split(names, seed=seed, way=way + unseen)

    @checks_types
    def sampler(self, documents: Documents, split: ClassSplit | None, part: str, seed: int) -> Any:
        """Episodes of the split's "train", "val" or "test" classes, or of "all" in `documents`.

        It is a VariableSampler if they are `uneven`, and else an EpisodeSampler.
        """
        shared: dict[str, Any] = {"way": self.way, "shot": self.shot, "seed": seed}
        shared |= {"names": documents.class_names, "skip_small": self.skip_small}
        if part == "all":
            shared["classes"] = list(range(len(documents.classes)))
        elif split is None:
            raise InputError(f"the {part} classes are those of a split, so give `split=`")
        else:
            shared["classes"] = split.indices(documents, part)
        if self.groups and self.groups.values is None:
            raise InputError("these episodes keep to groups, so give each row's with `groups=`")
        try:
            if uneven := self.uneven:
                uneven["groups"] = self.groups and self.groups.values
                return VariableSampler(documents.labels, **shared, **uneven)
            return EpisodeSampler(documents.labels, query=self.query, **shared)
        except InputError as error:
            raise InputError(f"{documents.name}, {part} classes: {error}") from None

    @property
    def _fewest_classes(self) -> int:
        return as_range("way", self.way)[0] + self.unseen

    @property
    def _queries(self) -> int:
        return self.queries or self.query * self._fewest_classes
