"""Representations with nothing to train."""

from torch import nn

from fastfs.methods.composed import Composed, Fixed
from fastfs.methods.registry import Parts, register


@register("avg", fixed=True)
def _mean(parts: Parts) -> nn.Module:
    return Composed(Fixed(parts.inputs.corpus.means()), parts.head)


@register("idf", fixed=True)
def _weighted_mean(parts: Parts) -> nn.Module:
    corpus = parts.inputs.corpus
    weights = parts.source.inverse_document_frequency(corpus)
    return Composed(Fixed(corpus.means(weights)), parts.head)


@register("sentence", fixed=True, reads=("encoder",))
def _sentence_vectors(parts: Parts) -> nn.Module:
    return Composed(Fixed(parts.inputs.sentences), parts.head)


@register("features", fixed=True, reads=("features",))
def _stored_features(parts: Parts) -> nn.Module:
    return Composed(Fixed(parts.inputs.feature_table), parts.head)
