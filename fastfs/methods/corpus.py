"""Documents with their words' vectors, as the models read them."""

import logging
from typing import Any

import torch
from torch import Tensor, nn

from fastfs.arguments import checks_types
from fastfs.errors import InputError, InputTypeError
from fastfs.ops import attention_pool
from fastfs.ops.gather.function import gather_documents
from fastfs.text import Corpus, Documents, VectorSource

# Enough to keep a GPU busy; on a CPU, few enough that a batch's tensors stay in cache.
_TOKENS_A_BATCH = {"cpu": 200_000, "cuda": 8_000_000}


class EmbeddedCorpus(nn.Module):
    """A corpus and a frozen `table` [words, d]. It moves with its model but is not saved.

    `ids` index the table, which has a row for each token instead if it is `contextual`. `spans`
    [docs, 4] are a relation's head and tail, each as its first and last token.
    """

    table: Tensor
    ids: Tensor
    offsets: Tensor
    spans: Tensor | None
    word_of_row: Tensor | None

    def __init__(
        self,
        corpus: Corpus,
        table: Tensor,
        *,
        spans: Tensor | None = None,
        contextual: bool = False,
    ) -> None:
        super().__init__()
        rows, unit = (len(corpus.ids), "tokens") if contextual else (len(corpus.words), "words")
        if table.dim() != 2 or len(table) != rows:
            raise InputError(
                f"the table must have a row for each of the corpus's {rows} {unit}; "
                f"got shape {list(table.shape)}"
            )
        self.words = corpus.words
        lengths, counts = corpus.offsets.diff().unique(return_counts=True)
        # How many documents have each length, from the longest down.
        self._lengths = list(zip(lengths.tolist(), counts.tolist(), strict=True))[::-1]
        self.longest = self._lengths[0][0] if self._lengths else 0
        self.register_buffer("table", table.detach(), persistent=False)
        ids = torch.arange(rows, device=corpus.ids.device) if contextual else corpus.ids
        self.register_buffer("ids", ids, persistent=False)
        self.register_buffer("word_of_row", corpus.ids if contextual else None, persistent=False)
        self.register_buffer("spans", spans, persistent=False)
        self.register_buffer("offsets", corpus.offsets, persistent=False)

    @classmethod
    @checks_types
    def from_documents(
        cls,
        documents: Documents,
        vectors: Any,
        *,
        max_tokens: int | None = None,
        min_count: int = 1,
    ) -> "EmbeddedCorpus":
        """Words that `vectors` lacks, or that occur under `min_count` times, get zeros.

        Documents are read whole, unless `max_tokens` cuts them.
        Vectors that have `of(corpus)` are contextual: it gives a row for each token instead.
        """
        contextual = hasattr(vectors, "of")
        if not (contextual or isinstance(vectors, VectorSource)):
            raise InputTypeError(f"vectors must be a VectorSource, not {type(vectors).__name__}")
        tokenizer = vectors.tokenizer
        texts = documents.texts if tokenizer.keeps_tokens else documents.raw
        corpus = Corpus.from_texts(texts, tokenizer, max_tokens=max_tokens)
        spans = documents.spans if tokenizer.keeps_tokens else None
        if spans is None and documents.spans is not None:
            logging.getLogger("fastfs").warning(
                "%s cuts words into pieces, so the head and tail spans are not used", vectors.name
            )
        if contextual:
            return cls(corpus, vectors.of(corpus), spans=spans, contextual=True)
        table, known = vectors.lookup(corpus.words)
        if not known.any():
            raise InputError(f"{vectors.name} has a vector for no word of {documents.name}")
        table[torch.bincount(corpus.ids, minlength=len(table)) < min_count] = 0
        return cls(corpus, table, spans=spans)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def documents_per_batch(self) -> int:
        """Internal: how many documents `evaluate` should give a model at a time."""
        tokens = _TOKENS_A_BATCH.get(self.ids.device.type, _TOKENS_A_BATCH["cpu"])
        # Off the CPU a batch may need room for the longest document in every place.
        length = len(self.ids) / max(len(self), 1) if self.ids.is_cpu else self.longest
        return int(tokens / max(length, 8))

    def gather(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The `ids` [T] and `offsets` [n + 1] of the n documents `rows` [..., docs], flattened.

        Off the CPU there is room for any `docs` documents, if none comes more than twice.
        """
        room = self._most_tokens_each(rows.shape[-1])
        return gather_documents(self.ids, self.offsets, rows.flatten(), room)

    def _most_tokens_each(self, documents: int) -> int:
        """The largest mean length of that many. Each may be both a support row and a query."""
        tokens, left = 0, documents
        for length, count in self._lengths:
            if left <= 2 * count:
                return -(-(tokens + left * length) // max(documents, 1))
            tokens, left = tokens + 2 * count * length, left - 2 * count
        return self.longest

    def word_ids(self, ids: Tensor) -> Tensor:
        """The places [T] in `words` of the table's rows `ids` [T]."""
        return ids if self.word_of_row is None else self.word_of_row.index_select(0, ids)

    @checks_types
    def means(self, weights: Tensor | None = None) -> Tensor:
        """Each document's mean vector [docs, d], under `weights` [words] if they are given."""
        if weights is None:
            scores = self.table.new_zeros(len(self.ids))
        else:
            scores = weights.log().to(self.table)[self.word_ids(self.ids)]
        return attention_pool(self.table, scores, self.offsets, ids=self.ids)
