"""Documents as one flat array of word ids."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, count

import numpy as np
import torch
from torch import Tensor

from fastfs.arguments import at_least, checks_types
from fastfs.text.tokenizer import Text, Tokenizer, as_texts

_BATCH = 2048  # documents whose tokens are held as strings at once


@dataclass(frozen=True, eq=False)
class Corpus:
    """Tokenised documents, end to end: document `i` is `ids[offsets[i]:offsets[i + 1]]`.

    `ids` [T] and `offsets` [docs + 1] are int64. The ids index `words`, which are in order of first
    use.
    """

    words: list[str] = field(repr=False)  # in order of first use
    ids: Tensor  # [tokens] int64
    offsets: Tensor  # [docs + 1] int64

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @classmethod
    @checks_types
    def from_texts(
        cls, texts: Sequence[Text], tokenizer: Tokenizer, *, max_tokens: int | None = None
    ) -> "Corpus":
        """Tokenise `texts`, keeping the first `max_tokens` tokens of each (None keeps all)."""
        texts = as_texts(texts)
        if max_tokens is not None:
            at_least("max_tokens", max_tokens, 1)
        index: dict[str, int] = defaultdict(count().__next__)
        chunks, lengths = [np.empty(0, np.int64)], [0]
        for start in range(0, len(texts), _BATCH):
            batch = [each[:max_tokens] for each in tokenizer.split(texts[start : start + _BATCH])]
            lengths += map(len, batch)
            chunks.append(np.fromiter(map(index.__getitem__, chain.from_iterable(batch)), np.int64))
        offsets = torch.tensor(lengths, dtype=torch.int64).cumsum(0)
        return cls(list(index), torch.from_numpy(np.concatenate(chunks)), offsets)
