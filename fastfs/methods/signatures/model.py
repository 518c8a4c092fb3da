"""Distributional signatures (Bao, Wu, Chang and Barzilay, ICLR 2020)."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.profiler import record_function

from fastfs.arguments import checks_types
from fastfs.episodes import EpisodeBatch, Sampler
from fastfs.episodes.model import EpisodeModel, FusedSteps
from fastfs.episodes.stock import is_ours
from fastfs.episodes.training.optimizers import Adam
from fastfs.errors import InputError
from fastfs.methods.corpus import EmbeddedCorpus
from fastfs.methods.positions import RelationPositions
from fastfs.methods.registry import Parts, register
from fastfs.methods.signatures.steps import fused_steps
from fastfs.methods.source import SourcePool
from fastfs.methods.unpadded import without_padding
from fastfs.nn import BiLSTMScorer, RidgeHead
from fastfs.ops import attention_pool, backends, ridge_predict, ridge_solve
from fastfs.ops.signal.function import token_signal
from fastfs.ops.signatures.function import signature_scores

# The eps of each variant's general importance, eps / (eps + P(w)).
VARIANTS = {"released": 1e-5, "paper": 1e-3}
# No general importance; no class-specific importance; a per-token MLP for the biLSTM; word
# vectors joined to the biLSTM's input.
ABLATIONS = ("no-s", "no-t", "mlp", "words")
_WIDE = ("mlp", "words")  # these hold a vector for each token
_SOFTMAX_ROUNDS, _SOFTMAX_MOMENTUM = 20, 0.3


class Signatures(EpisodeModel):
    """Maps an EpisodeBatch of `corpus`'s documents to query logits [count, way * query, way].

    A biLSTM turns two statistics of each token into attention over frozen word vectors, and
    ridge classifies the pooled documents. `variant` is "released", as in the authors' code, or
    "paper". In training, the source documents lack each episode's own classes. It also takes
    a VariableBatch, and gives -inf for the classes that are padding.

    `ablation` is one of the paper's: "no-s", "no-t", "mlp" or "words". With `positions` the
    biLSTM also reads each token's distance to a relation's spans. `head` replaces ridge.

    The corpus's table is frozen: after changing it, build the model again.
    """

    means: Tensor  # [docs,d]
    half_bits: Tensor | None  # the table in float16, as integers so that `.to(dtype)` leaves it
    general: Tensor  # [words]: s(w) in the whole source pool

    @checks_types
    def __init__(
        self,
        corpus: EmbeddedCorpus,
        source: SourcePool,
        *,
        variant: str = "released",
        hidden: int = 25,
        dropout: float = 0.1,
        ablation: str | None = None,
        positions: bool = False,
        head: nn.Module | None = None,
    ) -> None:
        super().__init__()
        if variant not in VARIANTS:
            raise InputError(f"unknown variant {variant!r}; choose from {', '.join(VARIANTS)}")
        if ablation not in (None, *ABLATIONS):
            raise InputError(f"unknown ablation {ablation!r}; choose from {', '.join(ABLATIONS)}")
        self.corpus, self.source, self.variant, self.ablation = corpus, source, variant, ablation
        self.positions = RelationPositions(corpus) if positions else None
        features = {"no-s": 1, "no-t": 1, "words": 2 + corpus.table.shape[1]}.get(ablation or "", 2)
        features += RelationPositions.width if positions else 0
        scorer = _TokenMLP if ablation == "mlp" else BiLSTMScorer
        self.scorer = scorer(features, hidden, dropout=dropout)
        self.head = RidgeHead() if head is None else head
        self.register_buffer("means", corpus.means(), persistent=False)
        self.register_buffer("half_bits", _half_bits(corpus.table), persistent=False)
        self.register_buffer("general", self._importance(source.likelihood()), persistent=False)

    @property
    def documents_per_batch(self) -> int:
        """Internal: how many documents `evaluate` should give it at a time."""
        return self.corpus.documents_per_batch // (8 if self.ablation in _WIDE else 1)

    @property
    def word_table(self) -> Tensor:
        """Internal: the word vectors, in float16 if that is exact, which kernels read faster."""
        table = self.corpus.table
        if self.half_bits is None or table.dtype != torch.float32 or table.requires_grad:
            return table
        return self.half_bits.view(torch.float16)

    @without_padding
    def forward(self, batch: EpisodeBatch) -> Tensor:
        """The queries' logits [count, way * query, way] for a batch of episodes."""
        ids, offsets, x = self.tokens(batch)
        with record_function("signatures.score"):
            scores = self.scorer(x, offsets)
        with record_function("signatures.pool"):
            pooled = attention_pool(self.word_table, scores, offsets, ids=ids)
        with record_function("signatures.head"):
            (count, way), sizes = batch.classes.shape, [rows.shape[1] for rows in batch[1:]]
            support, query = pooled.unflatten(0, (count, sum(sizes))).split(sizes, 1)
            return self.head(support, batch.shared_labels(), query, way=way)

    def tokens(self, batch: EpisodeBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Internal: the batch's ids [T] and offsets, and the scorer's input [T,features]."""
        rows = torch.cat([batch.support, batch.query], 1)  # [count,docs]
        with record_function("signatures.gather"):
            ids, offsets = self.corpus.gather(rows)
        with record_function("signatures.statistics"):
            means = F.embedding(batch.support, self.means)
            probes = self.probes(means, batch.shared_labels(), batch.classes.shape[1])
            statistics = self.statistics(ids, offsets[:: rows.shape[1]], probes, batch.classes)
            return ids, offsets, self._scorer_input(statistics, rows, ids, offsets)

    def for_evaluation(self, sampler: Sampler) -> EpisodeModel:
        """Internal: this model in eval mode, as one call of the extension where that covers it."""
        usual = self.ablation is None and self.positions is None and is_ours(self)
        if any(each.training for each in self.modules()) or torch.is_autocast_enabled("cpu"):
            return self
        return _Fused(self) if usual and sampler.fusable and self._has_kernels() else self

    def native_steps(self, optimizer: Adam) -> FusedSteps | None:
        """Internal: training in C++, where the biLSTM and ridge are all that learn.

        The scorer's input then depends on no weight, so it is made for many steps at once.
        """
        return fused_steps(self, optimizer) if self._has_kernels() else None

    def _has_kernels(self) -> bool:
        if type(self.scorer) is not BiLSTMScorer or type(self.head) is not RidgeHead:
            return False
        tensors = (self.corpus.table, self.general, *self.parameters())
        if not all(each.is_cpu and each.dtype == torch.float32 for each in tensors):
            return False
        return backends.describe("signatures", self.general.device, torch.float32) != "reference"

    def probes(self, means: Tensor, labels: Tensor, way: int) -> Tensor:
        """Internal: a linear classifier [count,way,d] of the support's mean vectors [count,n,d]."""
        targets = (labels[..., None] == torch.arange(way, device=labels.device)).to(means.dtype)
        if self.variant == "paper":
            return softmax_regression(means, targets).mT
        return ridge_solve(means, targets, 1.0).mT

    def statistics(self, ids: Tensor, bounds: Tensor, probes: Tensor, classes: Tensor) -> Tensor:
        """Internal: each token's general and class-specific importance [T,2].

        `bounds` part the episodes.
        """
        words = self.corpus.word_ids(ids)
        if self.training:
            general = self._importance(self.source.likelihood_without(classes, words, bounds))
        else:
            general = self.general.index_select(0, words)
        entropy = self.variant == "paper"
        specific = token_signal(self.word_table, ids, bounds, probes, entropy=entropy)
        return torch.stack([general.to(specific.dtype), specific], 1)

    def _scorer_input(self, x: Tensor, rows: Tensor, ids: Tensor, offsets: Tensor) -> Tensor:
        if self.ablation in ("no-s", "no-t"):
            x = x[:, 1:] if self.ablation == "no-s" else x[:, :1]
        elif self.ablation == "words":
            x = torch.cat([x, self.corpus.table.index_select(0, ids)], 1)
        if self.positions is not None:
            x = torch.cat([x, self.positions(rows, offsets, len(ids))], 1)
        return x

    def _importance(self, likelihood: Tensor) -> Tensor:
        eps = VARIANTS[self.variant]
        return eps / (eps + likelihood)


class _Fused(EpisodeModel):
    """The forward pass of a Signatures `model` as one op, which runs the same kernels in turn."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, words = model, model.corpus.word_of_row
        self.general = model.general if words is None else model.general[words]

    @property
    def documents_per_batch(self) -> int:
        return 4 * self.model.documents_per_batch  # no tensor has a row for each token

    def forward(self, batch: EpisodeBatch) -> Tensor:
        model, way, labels = self.model, batch.classes.shape[1], batch.shared_labels()
        corpus, scorer, head = model.corpus, model.scorer, model.head
        probes = model.probes(F.embedding(batch.support, model.means), labels, way)
        weights = (each.detach() for each in (scorer.w_ih, scorer.w_hh, scorer.bias, scorer.v))
        scores = signature_scores(
            *(model.word_table, corpus.ids, corpus.offsets, self.general),
            *(torch.cat([batch.support, batch.query], 1), probes, model.variant == "paper"),
            *(*weights, F.one_hot(labels, way).float(), head.lam.detach()[None]),
        )
        return scores.mul_(head.scale)


class _TokenMLP(nn.Module):
    """Scores each token alone, with as many units as the biLSTM has in both directions."""

    def __init__(self, features: int, hidden: int, *, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(features, 2 * hidden),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(2 * hidden, 1, bias=False),
        )

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        return self.layers(x)[:, 0]


def _half_bits(table: Tensor) -> Tensor | None:
    """A float16 copy if that changes no number, as with vectors that were stored in float16."""
    exact = (torch.equal(rows.half().float(), rows) for rows in table.split(4096))
    return table.half().view(torch.int16) if table.dtype == torch.float32 and all(exact) else None


def softmax_regression(x: Tensor, targets: Tensor) -> Tensor:
    """The U [count,d,way] that minimises the summed cross-entropy of x U, plus |U|^2 / 2.

    The loss curves by at most a half in the logits (Böhning 1992), so each round is a ridge
    problem that bounds it from above. Nesterov's momentum halves the rounds.
    """
    goal, logits = 2 * targets - 2 / targets.shape[-1], torch.zeros_like(targets)
    for _ in range(_SOFTMAX_ROUNDS):
        previous, logits = logits, ridge_predict(x, goal, x, 2.0)
        ahead = logits + _SOFTMAX_MOMENTUM * (logits - previous)
        goal = ahead + 2 * (targets - ahead.softmax(-1))
    return ridge_solve(x, goal, 2.0)


def _build(parts: Parts) -> nn.Module:
    corpus = parts.inputs.corpus
    return Signatures(corpus, parts.source, head=parts.head(corpus.table.shape[1]), **parts.options)


_register = partial(register, kind="episodic", takes_positions=True, variants=tuple(VARIANTS))
_register("signatures", native=True)(_build)
_register("signatures-paper", options={"variant": "paper"}, native=True)(_build)
for _ablation in ABLATIONS:
    _native = _ablation not in _WIDE
    _register(f"signatures-{_ablation}", options={"ablation": _ablation}, native=_native)(_build)
