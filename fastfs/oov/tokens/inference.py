"""A new token's rows, as a linear mixture of the rows of the model's own whole words.

The mixture depends on spelling and sentences, and not on which tensor is mixed, so input rows,
output rows and biases are inferred alike. The constants were chosen on the development words of
bench/accuracy/new_tokens.py, with distilgpt2.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastfs.errors import InputError
from fastfs.oov.spelling import Ngrams, SpellingMap
from fastfs.oov.tokens.uses import Use
from fastfs.oov.tokens.vocabulary import Extension
from fastfs.oov.tokens.weights import TokenWeights

_WORDS = 256  # new words at a time, which bounds the memory
_RELATIVES = 4096  # known words in one spelling fit
_COMMON = 500  # the rank at which a neighbour counts half
_LEFT, _BATCH = 8, 128  # tokens that a language model reads before a word; such windows at a time
_SHARPNESS = 2.0
# The weights of the neighbours and of the stand-ins, for a word with very many uses.
_NEIGHBOURS_ALONE, _NEIGHBOURS, _STAND_INS = 0.7, 0.25, 0.85
_HALF_TRUSTED = 2  # uses


def infer_rows(weights: TokenWeights, extension: Extension, uses: list[list[Use]]) -> list[Tensor]:
    """The new rows, in float32 [new tokens, width], for each of the tensors of `weights`."""
    known = extension.whole_words()
    ids, spellings, words = torch.tensor(list(known)), list(known.values()), list(extension.new)
    tables = weights.read(ids)
    table, widths = torch.cat(tables, 1), [each.shape[1] for each in tables]
    model = weights.model
    predicts = model.can_generate() and not model.config.is_encoder_decoder
    predicts = predicts and model.get_output_embeddings() is not None
    parts = []
    for start in range(0, len(words), _WORDS):
        some = uses[start : start + _WORDS]
        shift = _neighbours(ids, some) * (_NEIGHBOURS if predicts else _NEIGHBOURS_ALONE)
        if predicts:
            shift += _stand_ins(model, extension.opening(), ids, some) * _STAND_INS
        counts = torch.tensor([float(len(each)) for each in some])[:, None]
        spelled = _from_spelling(spellings, table, words[start : start + _WORDS])
        parts.append(spelled + counts / (counts + _HALF_TRUSTED) * (shift @ table))
    if not (rows := torch.cat(parts)).isfinite().all():
        raise InputError("the model's weights or outputs are not finite; try it in float32")
    return list(rows.split(widths, 1))


def _from_spelling(known: list[str], table: Tensor, words: list[str]) -> Tensor:
    """Rows [words, width], fitted on the known words that share the rarest n-grams with `words`.

    That is as good as the whole vocabulary, and its cost does not grow with it.
    """
    theirs = Ngrams.of(known)
    shared = np.isin(theirs.hashes, Ngrams.of(words).hashes)
    _, kinds, holders = np.unique(theirs.hashes[shared], return_inverse=True, return_counts=True)
    kinship = np.bincount(theirs.owners[shared], 1 / holders[kinds], len(known))
    ties = np.random.default_rng(0).random(len(known))  # strangers are a fair sample of the rest
    chosen = np.lexsort((ties, -kinship))[:_RELATIVES].tolist()
    return SpellingMap([known[each] for each in chosen], table[chosen])(words)


def _ranks(ids: Tensor) -> Tensor:
    """Vocabularies list words roughly by frequency, which by Zipf's law is 1 / rank."""
    return torch.arange(1.0, len(ids) + 1, dtype=torch.float32)


def _neighbours(ids: Tensor, uses: Sequence[list[Use]]) -> Tensor:
    """Each known word's share [words, known] of a word's windows, less its share of any text."""
    place, ranks = {row: place for place, row in enumerate(ids.tolist())}, _ranks(ids)
    rarity = ranks / (ranks + _COMMON)
    near = [[place[t] for use in each for t in chain(*use) if t in place] for each in uses]
    counts = [torch.tensor(each, dtype=torch.long).bincount(minlength=len(ids)) for each in near]
    seen, usual = torch.stack(counts) * rarity, rarity / ranks
    total = seen.sum(1, keepdim=True)
    return torch.where(total > 0, seen / total - usual / usual.sum(), 0)


def _stand_ins(model: Any, opening: list[int], ids: Tensor, uses: Sequence[list[Use]]) -> Tensor:
    """How well each known word would do in all of a word's places, less 1 / known: [words, known].

    A word's probability is divided by its frequency, or "the" would stand in for everything.
    """
    by_length: dict[int, list[tuple[int, list[int]]]] = defaultdict(list)  # so nothing is padded
    for owner, each in enumerate(uses):
        for left in (before[-_LEFT:] for before, _ in each if before):
            by_length[len(left)].append((owner, opening + left))
    sums, counts = torch.zeros(len(uses), len(ids)), torch.zeros(len(uses), 1)
    for group in by_length.values():
        for start in range(0, len(group), _BATCH):
            owners, windows = map(torch.tensor, zip(*group[start : start + _BATCH], strict=True))
            sums.index_add_(0, owners, _next_logits(model, windows)[:, ids])
            counts += owners.bincount(minlength=len(uses))[:, None]
    shares = (_SHARPNESS * (sums / counts + _ranks(ids).log())).softmax(1)
    return torch.where(counts > 0, shares - 1 / len(ids), 0)


def _next_logits(model: Any, windows: Tensor) -> Tensor:
    """The next token's logits [windows, vocabulary]. Only the last position is projected."""
    windows = windows.to(model.get_input_embeddings().weight.device)
    output = model.get_output_embeddings()
    with output.register_forward_pre_hook(lambda _, given: (given[0][:, -1:], *given[1:])):
        found = model(windows, attention_mask=torch.ones_like(windows), return_dict=True)
    return found.logits[:, -1].float().cpu()
