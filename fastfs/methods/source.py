"""Word statistics of the source pool: every document of the training classes."""

import copy
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from fastfs.arguments import checks_types
from fastfs.errors import InputError
from fastfs.methods.corpus import EmbeddedCorpus


class SourcePool(nn.Module):
    """How often each word occurs in the training classes' documents.

    It is made from `counts` by word, and its attribute `counts` [words] lines them up with the
    words of an `EmbeddedCorpus`.
    """

    counts: Tensor  # [words]
    class_counts: Tensor  # [training classes + 1, words]; the last row is zeros
    class_totals: Tensor  # [training classes + 1]
    class_rows: Tensor  # [classes]: each one's row of the two above
    rows: Tensor  # the corpus's documents that are in the pool

    def __init__(
        self,
        corpus: EmbeddedCorpus,
        counts: Mapping[str, int],
        *,
        summaries: Mapping[str, Tensor] | None = None,
    ) -> None:
        """Take counts by word, which may be of another corpus. Words that they lack count zero."""
        super().__init__()
        self.by_word, self.summaries = dict(counts), dict(summaries or {})
        self.total = sum(counts.values())
        lined_up = corpus.ids.new_tensor([counts.get(word, 0) for word in corpus.words])
        self.register_buffer("counts", lined_up, persistent=False)
        for name in ("class_counts", "class_totals", "class_rows", "rows"):
            self.register_buffer(name, None, persistent=False)

    @classmethod
    @checks_types
    def count(cls, corpus: EmbeddedCorpus, labels: Tensor, classes: Sequence[int]) -> "SourcePool":
        """The pool of the documents whose `labels` [docs] are in `classes`, counted by class."""
        if labels.shape != (len(corpus),):
            raise InputError(f"expected {len(corpus)} labels; got shape {list(labels.shape)}")
        distinct, codes = labels.to(corpus.ids.device).unique(return_inverse=True)
        pooled = torch.isin(distinct, distinct.new_tensor(list(classes)))
        size, words = int(pooled.sum()), len(corpus.words)
        rows = torch.where(pooled, pooled.cumsum(0) - 1, size)
        token_rows = rows[codes].repeat_interleave(corpus.offsets.diff())
        table = corpus.ids.new_zeros(size + 1, words, dtype=torch.int32)
        places = token_rows * words + corpus.word_ids(corpus.ids)
        table.view(-1).index_add_(0, places, table.new_ones(len(places)))
        table[size] = 0
        counts = zip(corpus.words, table.sum(0, dtype=torch.int32).tolist(), strict=True)
        pool = cls(corpus, {word: count for word, count in counts if count})
        pool.class_counts, pool.class_rows = table, rows
        pool.class_totals = table.sum(1, dtype=torch.int32)
        pool.rows = pooled[codes].nonzero().flatten()
        return pool

    def renumbered(self, places: Tensor) -> "SourcePool":
        """Internal: this pool, for the corpus in which document i is at `places[i]`.

        The two share their summaries.
        """
        pool = copy.copy(self)
        pool._buffers = dict(self._buffers)
        if self.rows is not None:
            pool.rows = places.to(self.rows.device)[self.rows].sort().values
        return pool

    def summary(self, name: str, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """Internal: `compute(rows)` of the pool's documents. A saved model keeps it with the
        counts.
        """
        if name not in self.summaries:
            if self.rows is None or not len(self.rows):
                raise InputError(f"this model needs training documents, to find their {name}")
            threads = torch.get_num_threads()
            torch.set_num_threads(1)  # an eigensolver's bits depend on them, and ranks must agree
            try:
                self.summaries[name] = compute(self.rows).cpu()
            finally:
                torch.set_num_threads(threads)
        return self.summaries[name].to(self.counts.device)

    def inverse_document_frequency(self, corpus: EmbeddedCorpus) -> Tensor:
        """log((documents + 1) / (documents with the word + 1)): [words]."""
        words = len(corpus.words)

        def count(rows: Tensor) -> Tensor:
            """For the words of `by_word`, then the number of documents."""
            ids, offsets = corpus.gather(rows)
            document = torch.repeat_interleave(offsets.diff())
            pairs = (document * words + corpus.word_ids(ids[: len(document)])).unique()
            found = (pairs % words).bincount(minlength=words)
            return torch.cat([found[self.counts > 0], found.new_tensor([len(rows)])])

        *holding, documents = self.summary("document_counts", count).tolist()
        by_word = dict(zip(self.by_word, holding, strict=True))
        lined_up = self.counts.new_tensor([by_word.get(word, 0) for word in corpus.words])
        return ((documents + 1) / (lined_up + 1)).log()

    def likelihood(self) -> Tensor:
        """P(w) in the whole pool: [words]."""
        return self.counts / max(self.total, 1)

    def likelihood_without(self, classes: Tensor, ids: Tensor, bounds: Tensor) -> Tensor:
        """Internal: P(w) [T] of tokens `ids` in the pool less each episode's `classes` [count,way].

        Episode b is tokens `bounds[b]:bounds[b + 1]`. Nothing is left out of a pool that was made
        from counts by word, or that has no more classes than an episode and so would be empty.
        """
        if self.class_rows is None or len(self.class_totals) - 1 <= classes.shape[1]:
            return self.likelihood()[ids]
        rows = self.class_rows[classes]
        totals = (self.total - self.class_totals[rows].sum(1)).clamp(min=1)
        if len(classes) > 1:
            places = torch.arange(len(ids), device=ids.device)
            episode = torch.searchsorted(bounds[1:-1].contiguous(), places, right=True)
            rows, totals = rows.index_select(0, episode), totals.index_select(0, episode)
        own = self.class_counts.take(rows.T * self.class_counts.shape[1] + ids)  # [way,T]
        return (self.counts.index_select(0, ids) - own.sum(0)) / totals
