"""The size of an episode, and samplers for the parts of a class split."""

from dataclasses import dataclass

from fastfs.arguments import at_least, explains_types
from fastfs.episodes import EpisodeSampler
from fastfs.errors import InputError
from fastfs.text import ClassSplit, Documents, random_split


@dataclass(frozen=True, kw_only=True)
class Task:
    way: int = 5
    shot: int = 5
    query: int = 25
    skip_small: bool = False

    def __post_init__(self) -> None:
        for name, least in (("way", 1), ("shot", 1), ("query", 0)):
            object.__setattr__(self, name, at_least(name, getattr(self, name), least))

    @explains_types
    def random_split(self, documents: Documents, seed: int) -> ClassSplit:
        """A seeded split of the classes, less those that `skip_small` leaves out."""
        need = self.shot + self.query if self.skip_small else 0
        sizes = zip(documents.classes, documents.labels.bincount().tolist(), strict=True)
        return random_split([name for name, size in sizes if size >= need], seed=seed, way=self.way)

    @explains_types
    def sampler(
        self, documents: Documents, split: ClassSplit, part: str, seed: int
    ) -> EpisodeSampler:
        """Episodes of the split's "train", "val" or "test" classes, or of "all" in `documents`."""
        classes = classes_of(documents, split, part)
        try:
            return EpisodeSampler(
                documents.labels,
                way=self.way,
                shot=self.shot,
                query=self.query,
                seed=seed,
                classes=classes,
                names=documents.class_names,
                skip_small=self.skip_small,
            )
        except InputError as error:
            raise InputError(f"{documents.name}, {part} classes: {error}") from None


def classes_of(documents: Documents, split: ClassSplit, part: str) -> list[int]:
    return list(range(len(documents.classes))) if part == "all" else split.indices(documents, part)
