"""Documents with their words' vectors, as the models read them."""

import torch
from torch import Tensor, nn

from fastfs.errors import InputError
from fastfs.ops import attention_pool
from fastfs.ops.gather.function import gather_documents
from fastfs.text import Corpus, Documents, VectorSource

# Enough to keep a GPU busy; on a CPU, few enough that a batch's tensors stay in cache.
_TOKENS_A_BATCH = {"cpu": 120_000, "cuda": 8_000_000}


class EmbeddedCorpus(nn.Module):
    """A corpus and a frozen `table` [words, d]. It moves with its model but is not saved."""

    table: Tensor
    ids: Tensor
    offsets: Tensor

    def __init__(self, corpus: Corpus, table: Tensor) -> None:
        super().__init__()
        if table.dim() != 2 or len(table) != len(corpus.words):
            raise InputError(
                f"the table must have a row for each of the corpus's {len(corpus.words)} words; "
                f"got shape {list(table.shape)}"
            )
        self.words = corpus.words
        self.longest = int(corpus.offsets.diff().max()) if len(corpus) else 0
        self.register_buffer("table", table.detach(), persistent=False)
        self.register_buffer("ids", corpus.ids, persistent=False)
        self.register_buffer("offsets", corpus.offsets, persistent=False)

    @classmethod
    def from_documents(
        cls,
        documents: Documents,
        vectors: VectorSource,
        *,
        max_tokens: int = 500,
        min_count: int = 1,
    ) -> "EmbeddedCorpus":
        """Words that `vectors` lacks, or that occur under `min_count` times, get zeros."""
        tokenizer = vectors.tokenizer
        texts = documents.texts if tokenizer.keeps_tokens else documents.raw
        corpus = Corpus.from_texts(texts, tokenizer, max_tokens=max_tokens)
        table, known = vectors.lookup(corpus.words)
        if not known.any():
            raise InputError(f"{vectors.name} has a vector for no word of {documents.name}")
        table[torch.bincount(corpus.ids, minlength=len(table)) < min_count] = 0
        return cls(corpus, table)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def documents_per_batch(self) -> int:
        tokens = _TOKENS_A_BATCH.get(self.ids.device.type, _TOKENS_A_BATCH["cpu"])
        # Off the CPU a batch has room for the longest document in every place.
        length = len(self.ids) / max(len(self), 1) if self.ids.is_cpu else self.longest
        return int(tokens / max(length, 8))

    def gather(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The ids and offsets of documents `rows`, flattened."""
        return gather_documents(self.ids, self.offsets, rows.flatten(), self.longest)

    def means(self) -> Tensor:
        """Each document's mean word vector: [docs, d]."""
        even = self.table.new_zeros(len(self.ids))
        return attention_pool(self.table, even, self.offsets, ids=self.ids)
