"""The unlabelled texts that a classifier keeps, so that every later fit can use them too."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from fastfs.classify.examples import as_texts, plain_text, shuffled
from fastfs.classify.records import PoolReport

# A fit encodes and learns from a sample of this many, which bounds its time and its memory.
MAX_POOL = 20_000


@dataclass(frozen=True, eq=False)
class Pool:
    texts: tuple[str, ...] = ()  # as they were given
    encoded: tuple[str, ...] = ()  # those that have `features`
    features: Tensor | None = None  # [encoded,d]
    # Format versions 1 and 2 kept inferred words without their texts, so those words must stay.
    inherited_words: int = 0
    report: PoolReport | None = None  # on the last fit

    def add(self, given: Any) -> "Pool":
        """Add the texts `given`, if any, but for those that an earlier call gave."""
        held, texts = set(self.texts), [] if given is None else as_texts(given, "unlabelled")
        return replace(self, texts=(*self.texts, *(text for text in texts if text not in held)))

    def without(self, texts: list[str]) -> "Pool":
        gone = set(map(plain_text, texts))
        return replace(self, texts=tuple(t for t in self.texts if plain_text(t) not in gone))

    def unlabelled(self, examples: list[str]) -> list[str]:
        """The distinct texts that are not among `examples`; any first part is a fair sample."""
        labelled = {"", *map(plain_text, examples)} if self.texts else set()
        return shuffled(text for text in self.texts if plain_text(text) not in labelled)

    def known(self) -> dict[str, Tensor]:
        """Each text's features. Never keep this: pickle would write them all for each row."""
        return {} if self.features is None else dict(zip(self.encoded, self.features, strict=True))
