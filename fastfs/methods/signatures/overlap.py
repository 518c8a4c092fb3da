"""The words that documents share, as a few features for ridge."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.methods.corpus import EmbeddedCorpus
from fastfs.ops.ragged import locate

_JITTER = 1e-4  # the support's cosines are singular if a document is empty or repeated


def overlap_features(
    corpus: EmbeddedCorpus, weights: Tensor, rows: Tensor, supports: int
) -> Tensor:
    """[count,docs,supports] for episodes `rows` [count,docs], which begin with their support.

    A document's dot product with a support document is their `word_cosines`. Ridge reads nothing
    else, so these features stand for a column per word of the vocabulary.
    """
    cosines = word_cosines(corpus, weights, rows, supports).double()
    jitter = _JITTER * torch.eye(supports, device=rows.device)
    support = torch.linalg.cholesky_ex(cosines[:, :supports] + jitter).L
    query = torch.linalg.solve_triangular(support.mT, cosines[:, supports:], upper=True, left=False)
    return torch.cat([support, query], 1).to(weights.dtype)


def word_cosines(corpus: EmbeddedCorpus, weights: Tensor, rows: Tensor, supports: int) -> Tensor:
    """[count,docs,supports], between documents' sets of words under `weights` [words]."""
    ids, offsets = corpus.gather(rows)
    ids, docs, size = ids[: int(offsets[-1])], rows.shape[1], len(weights)
    pairs = (locate(offsets, len(ids))[0] * size + corpus.word_ids(ids)).unique()
    document, word = pairs // size, pairs % size
    values = weights[word]
    lengths = values.new_zeros(rows.numel()).index_add_(0, document, values.square()).sqrt()
    values = values / lengths[document].clamp(min=1e-12)
    # A row for each word of each episode, with its value in each of that episode's support.
    distinct, slots = (document // docs * size + word).unique(return_inverse=True)
    table, own = values.new_zeros(len(distinct), supports), document % docs < supports
    table[slots[own], document[own] % docs] = values[own]
    starts = torch.searchsorted(document, torch.arange(rows.numel(), device=rows.device))
    sums = F.embedding_bag(slots, table, starts, mode="sum", per_sample_weights=values)
    return sums.unflatten(0, rows.shape)
