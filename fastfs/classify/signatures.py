"""Distributional signatures (Bao, Wu, Chang and Barzilay, ICLR 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.profiler import record_function

from fastfs.classify.corpus import EmbeddedCorpus
from fastfs.classify.source import SourcePool
from fastfs.episodes import EpisodeBatch
from fastfs.errors import InputError
from fastfs.nn import BiLSTMScorer, RidgeHead
from fastfs.ops import attention_pool, ridge_predict, ridge_solve
from fastfs.ops.signal.function import token_signal

# The eps of each variant's general importance, eps / (eps + P(w)).
VARIANTS = {"released": 1e-5, "paper": 1e-3}
_SOFTMAX_ROUNDS = 20


class Signatures(nn.Module):
    """Maps an EpisodeBatch of `corpus`'s documents to query logits [count, way * query, way].

    A biLSTM turns two statistics of each token into attention over frozen word vectors, and
    ridge classifies the pooled documents. `variant` is "released", as in the authors' code, or
    "paper". In training mode the source pool leaves out each episode's own classes.
    """

    means: Tensor  # [docs,d]
    general: Tensor  # [words]: s(w) in the whole source pool

    def __init__(
        self,
        corpus: EmbeddedCorpus,
        source: SourcePool,
        *,
        variant: str = "released",
        hidden: int = 25,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        if variant not in VARIANTS:
            raise InputError(f"unknown variant {variant!r}; choose from {', '.join(VARIANTS)}")
        self.corpus, self.source, self.variant = corpus, source, variant
        self.scorer = BiLSTMScorer(2, hidden, dropout=dropout)
        self.head = RidgeHead()
        self.register_buffer("means", corpus.means(), persistent=False)
        self.register_buffer("general", self._importance(source.likelihood()), persistent=False)

    @property
    def documents_per_batch(self) -> int:
        return self.corpus.documents_per_batch

    def forward(self, batch: EpisodeBatch) -> Tensor:
        way, supports = batch.classes.shape[1], batch.support.shape[1]
        labels = torch.arange(supports, device=batch.support.device) // (supports // way)
        rows = torch.cat([batch.support, batch.query], 1)  # [count,docs]
        with record_function("signatures.gather"):
            ids, offsets = self.corpus.gather(rows)
        with record_function("signatures.statistics"):
            probes = self.probes(F.embedding(batch.support, self.means), labels, way)
            statistics = self.statistics(ids, offsets[:: rows.shape[1]], probes, batch.classes)
        with record_function("signatures.score"):
            scores = self.scorer(statistics, offsets)
        with record_function("signatures.pool"):
            pooled = attention_pool(self.corpus.table, scores, offsets, ids=ids)
        with record_function("signatures.head"):
            sizes = [supports, batch.query.shape[1]]
            support, query = pooled.unflatten(0, rows.shape).split(sizes, 1)
            return self.head(support, labels, query, way=way)

    def probes(self, means: Tensor, labels: Tensor, way: int) -> Tensor:
        """A linear classifier [count,way,d] of the support's mean vectors [count,n,d]."""
        targets = (labels[..., None] == torch.arange(way, device=labels.device)).to(means.dtype)
        if self.variant == "paper":
            return softmax_regression(means, targets).mT
        return ridge_solve(means, targets, 1.0).mT

    def statistics(self, ids: Tensor, bounds: Tensor, probes: Tensor, classes: Tensor) -> Tensor:
        """Each token's general and class-specific importance [T,2]; `bounds` part the episodes."""
        if self.training:
            general = self._importance(self.source.likelihood_without(classes, ids, bounds))
        else:
            general = self.general.index_select(0, ids)
        entropy = self.variant == "paper"
        specific = token_signal(self.corpus.table, ids, bounds, probes, entropy=entropy)
        return torch.stack([general.to(specific.dtype), specific], 1)

    def _importance(self, likelihood: Tensor) -> Tensor:
        eps = VARIANTS[self.variant]
        return eps / (eps + likelihood)


def softmax_regression(x: Tensor, targets: Tensor) -> Tensor:
    """The U [count,d,way] that minimises the summed cross-entropy of x U, plus |U|^2 / 2.

    The loss curves by at most a half in the logits (Böhning 1992), so each round is a ridge
    problem whose solution cannot be worse than the last.
    """
    goal = 2 * targets - 2 / targets.shape[-1]
    for _ in range(_SOFTMAX_ROUNDS):
        logits = ridge_predict(x, goal, x, 2.0)
        goal = logits + 2 * (targets - logits.softmax(-1))
    return ridge_solve(x, goal, 2.0)
