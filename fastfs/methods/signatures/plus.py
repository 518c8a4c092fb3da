"""Distributional signatures on a better-conditioned space."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.arguments import checks_types
from fastfs.episodes import EpisodeBatch
from fastfs.episodes.model import EpisodeModel
from fastfs.methods.corpus import EmbeddedCorpus
from fastfs.methods.positions import RelationPositions
from fastfs.methods.registry import Parts, register
from fastfs.methods.source import SourcePool
from fastfs.methods.unpadded import without_padding
from fastfs.nn import BiLSTMScorer, RidgeHead
from fastfs.ops import attention_pool, ridge_solve
from fastfs.ops.signal.function import token_signal

# These were chosen on training and validation classes.
_PRIOR_EPS, _RARITY_EPS = 1e-3, 1e-5  # of eps / (eps + P(w))
_WHITENING = 0.3  # 0 leaves the directions' variances as they are, and 1 makes them equal
_SENTENCE_WHITENING = -0.3  # a sentence encoder's main directions are its best
_SHRINKAGE = 0.05  # added to each variance, in units of their mean
_SIGNAL_GAIN = 4.0  # brings the class-specific importance to the other inputs' range
_SCORE_GAIN = 4.0  # lets attention sharpen in fewer steps
_MOST_ROWS_WHITENED = 2**17


class SignaturesPlus(EpisodeModel):
    """Maps an EpisodeBatch to query logits, as Signatures does. It differs in four ways.

    Word vectors are centred on the source documents and partly whitened. Attention starts at the
    frequency weights of Arora, Liang and Ma (2017), and the biLSTM learns a correction. Documents
    have unit length. Ridge has an intercept. Each query is classified alone, from the support.
    `sentences` [docs, d] are joined to the pooled vectors, under a learned weight.
    """

    table: Tensor  # [words,d]
    norms: Tensor  # [words]
    means: Tensor  # [docs,d], under the frequency weights alone
    by_word: Tensor  # [words,3]: `_frequency_features` in the whole source pool
    sentences: Tensor | None

    @checks_types
    def __init__(
        self,
        corpus: EmbeddedCorpus,
        source: SourcePool,
        *,
        sentences: Tensor | None = None,
        positions: bool = False,
    ) -> None:
        super().__init__()
        self.corpus, self.source = corpus, source
        self.positions = RelationPositions(corpus) if positions else None
        features = 4 + (RelationPositions.width if positions else 0)
        self.scorer = BiLSTMScorer(features, 25, dropout=0.1)
        with torch.no_grad():
            self.scorer.v.div_(_SCORE_GAIN)
        self.head = RidgeHead(lam=0.5, scale=8.0)

        by_word = _frequency_features(source.likelihood())
        space = source.summary("word_space", lambda rows: _word_space(corpus, rows, by_word[:, 1]))
        table = ((corpus.table - space[0]) * corpus.table.any(1, keepdim=True)) @ space[1:]
        prior = by_word[corpus.word_ids(corpus.ids), 2]
        means = F.normalize(attention_pool(table, prior, corpus.offsets, ids=corpus.ids), dim=1)
        buffers = {"table": table, "norms": table.norm(dim=1), "means": means, "by_word": by_word}
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)
        if sentences is not None:
            unit = F.normalize(sentences, dim=1)
            space = source.summary("sentence_space", lambda rows: _sentence_space(unit[rows]))
            sentences = F.normalize((unit - space[0]) @ space[1:], dim=1)
            self.log_sentence_weight = nn.Parameter(torch.zeros(()))
        self.register_buffer("sentences", sentences, persistent=False)

    @property
    def documents_per_batch(self) -> int:
        """Internal: how many documents `evaluate` should give it at a time."""
        return self.corpus.documents_per_batch // 4  # documents are rewritten after pooling

    @without_padding
    def forward(self, batch: EpisodeBatch) -> Tensor:
        """The queries' logits [count, way * query, way] for a batch of episodes."""
        return self._classify(self.head, self._documents(batch), batch)

    def _documents(self, batch: EpisodeBatch) -> Tensor:
        """[count,docs,width]: the support, then the queries."""
        way, labels = batch.classes.shape[1], batch.shared_labels()
        rows = torch.cat([batch.support, batch.query], 1)  # [count,docs]
        ids, offsets = self.corpus.gather(rows)
        bounds, words = offsets[:: rows.shape[1]], self.corpus.word_ids(ids)
        if self.training:
            known = _frequency_features(
                self.source.likelihood_without(batch.classes, words, bounds)
            )
        else:
            known = self.by_word.index_select(0, words)
        targets = (labels[:, None] == torch.arange(way, device=labels.device)).to(known.dtype)
        probes = ridge_solve(F.embedding(batch.support, self.means), targets - 1 / way, 1.0).mT
        specific = token_signal(self.table, ids, bounds, probes) * _SIGNAL_GAIN
        x = [known[:, :2], specific[:, None], self.norms.index_select(0, ids)[:, None]]
        if self.positions is not None:
            x.append(self.positions(rows, offsets, len(ids)))
        scores = self.scorer(torch.cat(x, 1), offsets) * _SCORE_GAIN + known[:, 2]
        pooled = F.normalize(attention_pool(self.table, scores, offsets, ids=ids), dim=1)
        documents = pooled.unflatten(0, rows.shape)
        if self.sentences is None:
            return documents
        joined = self._sentence_vectors(rows) * 10**self.log_sentence_weight
        return torch.cat([documents, joined], 2)

    def _sentence_vectors(self, rows: Tensor) -> Tensor:
        assert self.sentences is not None
        return F.embedding(rows, self.sentences)

    @staticmethod
    def _classify(head: RidgeHead, documents: Tensor, batch: EpisodeBatch) -> Tensor:
        support, query = documents.split([batch.support.shape[1], batch.query.shape[1]], 1)
        # Centring on the support is an intercept that favours no class for having more rows.
        centre = support.mean(1, keepdim=True)
        way = batch.classes.shape[1]
        return head(support - centre, batch.shared_labels(), query - centre, way=way)


@register("signatures-plus", kind="whole", takes_positions=True)
def _build(parts: Parts) -> nn.Module:
    return SignaturesPlus(parts.inputs.corpus, parts.source, **parts.options)


@register(
    "signatures-plus-sentence", kind="whole", takes_positions=True, reads=("vectors", "encoder")
)
def _build_with_sentences(parts: Parts) -> nn.Module:
    inputs = parts.inputs
    return SignaturesPlus(inputs.corpus, parts.source, sentences=inputs.sentences, **parts.options)


def _frequency_features(likelihood: Tensor) -> Tensor:
    """[..., 3]: how rare a word is on two scales, then the logarithm of the second, its prior."""
    weight = _PRIOR_EPS / (_PRIOR_EPS + likelihood)
    return torch.stack([_RARITY_EPS / (_RARITY_EPS + likelihood), weight, weight.log()], -1)


def _word_space(corpus: EmbeddedCorpus, rows: Tensor, weights: Tensor) -> Tensor:
    """[1 + d, d]: the weighted mean of the tokens of documents `rows`, then a linear map."""
    ids, offsets = corpus.gather(rows)
    used, counts = ids[: int(offsets[-1])].unique(return_counts=True)
    stride = 1 + len(used) // _MOST_ROWS_WHITENED  # a contextual table has a row for every token
    used, counts = used[::stride], counts[::stride]
    vectors = corpus.table[used].double()
    known = vectors.any(1)
    mass, vectors = (counts * weights[corpus.word_ids(used)])[known].double(), vectors[known]
    centre = mass @ vectors / mass.sum().clamp(min=1e-30)
    linear = _whitening(vectors, _WHITENING)
    typical = ((vectors - centre) @ linear).norm(dim=1).mean()
    return torch.cat([centre[None], linear / typical if typical > 0 else linear]).float()


def _sentence_space(vectors: Tensor) -> Tensor:
    """[1 + d, d]: the mean of `vectors`, then a linear map."""
    wide = vectors.double()
    return torch.cat([wide.mean(0, keepdim=True), _whitening(wide, _SENTENCE_WHITENING)]).float()


def _whitening(vectors: Tensor, power: float) -> Tensor:
    """[d,d]: onto the principal directions, each divided by its deviation to the `power`.

    The directions come in order of variance, the largest last.
    """
    spread = vectors - vectors.mean(0)
    variances, directions = torch.linalg.eigh(spread.T @ spread)
    relative = variances.clamp(min=0) / variances.mean().clamp(min=1e-30)
    return directions * (relative + _SHRINKAGE) ** (-power / 2)
