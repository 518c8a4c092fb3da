"""Signatures joined with sentence vectors, under a map that is meta-trained through ridge."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.episodes import EpisodeBatch, VariableBatch
from fastfs.methods.corpus import EmbeddedCorpus
from fastfs.methods.registry import Parts, register
from fastfs.methods.signatures.overlap import overlap_features
from fastfs.methods.signatures.plus import SignaturesPlus
from fastfs.methods.source import SourcePool
from fastfs.methods.unpadded import without_padding
from fastfs.nn import RidgeHead

# These were chosen on the validation classes of HuffPost, Banking77 and 20 Newsgroups.
_DIRECTIONS = 96  # of the words' space and of the sentences'; a map of all did no better
_PACE = 0.2  # of the map under Adam, against the other weights
_SHRINKAGE = 4.0  # added to each variance within classes, in units of their mean
_OVERLAP_GAIN = 3.0  # the cosines of sets of words are small beside those of vectors
_STRENGTHS = (0.0, 0.5, 1.0)


class SignaturesJoint(SignaturesPlus):
    """SignaturesPlus with `sentences` [docs, d], and a linear map of the joined documents.

    The map mixes the main directions of both spaces, and keeps each document's length. It is the
    identity plus two changes: one shrinks what varies within the training classes, which `labels`
    [docs] give, and one is learned. Ridge also reads which words a query shares with the support.
    Validation sets the `strengths` of all three. The map's loss reaches no other weight, so where
    it only fits the training classes it is turned off without a trace.
    """

    mixed: Tensor  # the columns of a document that the map reads and writes
    whitening: Tensor  # [mixed,mixed]
    rarity: Tensor  # [words]: the inverse document frequency
    strengths: Tensor  # [3]: of `whitening`, of the shared words and of `change`

    def __init__(
        self,
        corpus: EmbeddedCorpus,
        source: SourcePool,
        *,
        sentences: Tensor,
        labels: Tensor,
        positions: bool = False,
    ) -> None:
        super().__init__(corpus, source, sentences=sentences, positions=positions)
        widths = [self.table.shape[1], sentences.shape[1]]
        spaces = torch.arange(sum(widths), device=self.table.device).split(widths)
        mixed = torch.cat([columns[-_DIRECTIONS:] for columns in spaces])
        self.register_buffer("mixed", mixed, persistent=False)

        def whiten(rows: Tensor) -> Tensor:
            assert self.sentences is not None
            documents = torch.cat([self.means[rows], self.sentences[rows]], 1)
            return _within_class_whitening(documents, labels[rows], mixed)

        self.register_buffer("whitening", source.summary("class_space", whiten), persistent=False)
        rarity = source.inverse_document_frequency(corpus).to(self.table)
        self.register_buffer("rarity", rarity, persistent=False)
        self.register_buffer("strengths", torch.zeros(3))
        self.change = nn.Parameter(torch.zeros(len(mixed), len(mixed)))
        self.map_head = RidgeHead(lam=0.5, scale=8.0)  # only trains the map

    @without_padding
    def forward(self, batch: EpisodeBatch) -> Tensor:
        documents = self._mapped(self._documents(batch), self.strengths[2])
        if self.strengths[1]:
            rows = torch.cat([batch.support, batch.query], 1)
            shared = overlap_features(self.corpus, self.rarity, rows, batch.support.shape[1])
            documents = torch.cat([documents, shared * (_OVERLAP_GAIN * self.strengths[1])], 2)
        return self._classify(self.head, documents, batch)

    def training_loss(self, batch: EpisodeBatch | VariableBatch) -> Tensor:
        plain, mapped = self._plain_and_mapped(batch).chunk(2, 1)
        return batch.cross_entropy(plain) + batch.cross_entropy(mapped)

    def tune_on_validation(self, measure: Callable[[], float]) -> float:
        """Keep the weakest strengths that `measure` best, and give their accuracy.

        Before training those are the first two, in turn. Afterwards it is the learned change's.
        """
        for tuned in self.strengths[2:] if self.change.any() else self.strengths[:2]:
            accuracies = {}
            for strength in _STRENGTHS:
                tuned.fill_(strength)
                accuracies[strength] = measure()
            best = max(accuracies, key=accuracies.__getitem__)
            tuned.fill_(best)
        return accuracies[best]

    @without_padding
    def _plain_and_mapped(self, batch: EpisodeBatch) -> Tensor:
        """Logits [count,2*queries,way]: without the map, then with all its learned change."""
        documents = self._documents(batch)
        plain = self._classify(self.head, documents, batch)
        mapped = self._classify(self.map_head, self._mapped(documents.detach(), 1.0), batch)
        return torch.cat([plain, mapped], 1)

    def _mapped(self, documents: Tensor, strength: Tensor | float) -> Tensor:
        places = self.mixed.expand(*documents.shape[:2], -1)
        change = self.whitening * self.strengths[0] + self.change * (_PACE * strength)
        moved = documents.scatter_add(2, places, documents.gather(2, places) @ change)
        return F.normalize(moved, dim=2) * documents.norm(dim=2, keepdim=True)


@register("signatures-joint", kind="whole", takes_positions=True, reads=("vectors", "encoder"))
def _build(parts: Parts) -> nn.Module:
    inputs, labels = parts.inputs, parts.inputs.documents.labels
    return SignaturesJoint(
        inputs.corpus, parts.source, sentences=inputs.sentences, labels=labels, **parts.options
    )


def _within_class_whitening(documents: Tensor, labels: Tensor, columns: Tensor) -> Tensor:
    """[columns,columns]: the identity plus this shrinks the directions in which a class varies."""
    _, classes, sizes = labels.unique(return_inverse=True, return_counts=True)
    sums = documents.new_zeros(len(sizes), documents.shape[1]).index_add_(0, classes, documents)
    spread = documents - (sums / sizes[:, None])[classes]
    floor = _SHRINKAGE * spread.square().sum(0).mean().clamp(min=1e-30)
    main = spread[:, columns].double()
    variances, directions = torch.linalg.eigh(main.T @ main)
    gains = (1 + variances.clamp(min=0) / floor).rsqrt()
    return (directions * (gains - 1) @ directions.T).float()
