"""Which words of a text are new, and which of those are worth a vector."""

from collections.abc import Container

from fastfs.arguments import at_least
from fastfs.oov.contexts import TextIndex


def new_words(
    text: TextIndex, known: Container[str], min_count: int, numbers: bool
) -> dict[str, int]:
    """The words of `text` that are not `known`, as first seen, with their counts.

    A word holds a letter or, with `numbers`, a digit. Other tokens are signs.
    """
    least, telling = at_least("min_count", min_count, 1), str.isalnum if numbers else str.isalpha
    return {
        word: count
        for word, count in zip(text.types, text.counts.tolist(), strict=True)
        if count >= least and word not in known and any(map(telling, word))
    }
