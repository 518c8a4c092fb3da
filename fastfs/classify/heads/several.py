"""The head for several labels per text: ridge on 0/1 targets, over meaning and spelling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from msgspec import Meta
from torch import Tensor

from fastfs.classify import digests
from fastfs.classify.examples import Examples
from fastfs.classify.heads.kernel import (
    Head,
    Judged,
    count_centres,
    gaussian,
    held_out,
    label_matrix,
    solve,
    width_for,
)

if TYPE_CHECKING:
    from sklearn.feature_extraction.text import CountVectorizer

# These were chosen on the first folds of NLU++.
_WIDTH = 0.5  # of the single-label gamma: a label is one part of a text, so it carries further
_SPELLING_WEIGHT = 0.7  # of a typical text's n-grams, where the Gaussian kernel has 1
_PENALTY = 0.05
_USUAL_CUT = 0.3  # the score from which a label is given
_CUTS = (0.15, 0.45)
_USUAL_SIGMOID = (12.0, -5.0)  # slope and offset
_PRIOR_WEIGHTS = (0.05, 0.25)  # hold those where leave-one-out has little to go on


class Spelling:
    """Counts the character n-grams that a text shares with each of some texts.

    One word can decide a label, however long its text, so the counts are not normalised.
    """

    def __init__(
        self, texts: list[str], chars_read: int | None = None, lone_numbers: bool = False
    ) -> None:
        """Without `lone_numbers`, it ignores an n-gram with a digit that only one text has.

        Those spell out the numbers of cards, phones and orders, which an export must not reveal.
        """
        self._counter = _ngram_counter(chars_read)
        columns = self._counter.fit_transform(texts).T.tocsr()
        self._ngrams = self._counter.get_feature_names_out()
        self.mean_count = columns.nnz / len(texts)
        numbers = np.array([any(map(str.isdigit, ngram)) for ngram in self._ngrams])
        self._used = ~numbers | (np.diff(columns.indptr) > 1) | lone_numbers
        self._columns = columns[self._used]

    def shared(self, texts: list[str]) -> Tensor:
        rows = self._counter.transform(texts)[:, self._used]
        return torch.from_numpy((rows @ self._columns).toarray()).float()

    def summed(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each n-gram's digest, and the sum of the `rows` [texts,c] of the texts that have it."""
        sums = torch.from_numpy(self._columns @ rows.numpy(force=True)).float()
        return digests.by_digest(self._ngrams[self._used], sums)


def _ngram_counter(chars_read: int | None) -> "CountVectorizer":
    from sklearn.feature_extraction.text import CountVectorizer

    distinct_words = partial(_distinct_words, chars_read)
    return CountVectorizer(
        analyzer="char_wb", ngram_range=(3, 5), binary=True, preprocessor=distinct_words
    )


def _distinct_words(chars_read: int | None, text: str) -> str:
    """An n-gram lies within a word and counts once, so repeats would only take memory."""
    return " ".join(dict.fromkeys(text[:chars_read].lower().split()))


@dataclass(frozen=True, kw_only=True, eq=False)
class MultiLabelHead(Head):
    """A head that judges each label by itself. Its `loo_accuracy` is of whole sets of labels."""

    texts: list[str]  # of the centres
    spelling_weight: Annotated[float, Meta(ge=0, le=100)]
    offset: Annotated[float, Meta(ge=-1e9, le=1e9)]
    threshold: Annotated[float, Meta(ge=0, le=1)]  # the probability that gave the best micro-F1
    loo_f1: Annotated[float, Meta(ge=0, le=1)] | None
    tested_rows: Tensor  # [t]: places among the examples
    tested_scores: Tensor  # [t,classes], each by a head that lacks that example
    # `Spelling`'s settings. These defaults are what format version 3 used.
    chars_read: Annotated[int, Meta(ge=1)] | None = 2000
    lone_numbers: bool = True
    # An exported head has these two in place of `texts`.
    ngrams: Tensor | None = None  # [g]: sorted digests
    ngram_scores: Tensor | None = None  # [g,classes]: what each adds to a text that has it

    @staticmethod
    def fit(
        examples: Examples, names: dict[int, str], features: Tensor, use_names: bool | None
    ) -> "MultiLabelHead":
        """Fit it to `features` of the examples and then of `names`, described classes' first."""
        texts, count = examples.texts + list(names.values()), len(examples.texts)
        targets = label_matrix(examples, names).to(features.device)
        least = count + len(examples.described)

        def fit(size: int) -> MultiLabelHead:
            given = texts[:size], features[:size], targets[:size]
            return _fit_head(*given, count, size > least)

        sizes = [len(texts), least] if use_names is None and len(texts) > least else [len(texts)]
        return max(map(fit, sizes), key=lambda head: head.merit)

    @property
    def merit(self) -> float:
        return self.loo_f1 or 0.0

    def figures(self) -> dict[str, Any]:
        own = {"multi_label": True, "loo_f1": self.loo_f1, "threshold": self.threshold}
        return super().figures() | own

    def without_texts(self) -> "MultiLabelHead":
        """The n-grams' part of the kernel is linear, so the centres' shares can be added up."""
        ngrams, scores = self._spelling.summed(self.spelling_weight * self.coefficients)
        return replace(self, texts=[], ngrams=ngrams, ngram_scores=scores)

    def tested_by(
        self, folds: Sequence[tuple[Any, Tensor]], examples: Examples
    ) -> "MultiLabelHead":
        """As `KernelHead.tested_by`. The threshold follows too."""
        rows, scores = held_out([((x.tested_rows, x.tested_scores), held) for x, held in folds])
        truth = label_matrix(examples).to(rows.device)[rows]
        return replace(self, **_from_left_out(rows, scores, truth))

    def from_scores(self, scores: Tensor) -> Tensor:
        return (scores.double() / self.temperature + self.offset).sigmoid()

    def probabilities(self, features: Tensor, texts: list[str]) -> Tensor:
        scores = []
        for start in range(0, len(texts), 1024):
            part = slice(start, start + 1024)
            meant = gaussian(features[part], self.centres, self.gamma) @ self.coefficients
            spelled = self._spelling_scores(texts[part]) * features[part].any(1, keepdim=True)
            scores.append(meant + spelled)
        return self.from_scores(torch.cat(scores))

    def judge(self, features: Tensor, texts: list[str]) -> Judged:
        return _judged(self.probabilities(features, texts))

    def left_out(self) -> tuple[list[int], Judged]:
        return self.tested_rows.tolist(), _judged(self.from_scores(self.tested_scores))

    def margins(self, features: Tensor, texts: list[str]) -> Tensor:
        """Minus each text's doubt over all of its labels: [n]."""
        probabilities = self.probabilities(features, texts)
        return -(probabilities * (1 - probabilities)).sum(1)

    def _spelling_scores(self, texts: list[str]) -> Tensor:
        if self.ngrams is None or self.ngram_scores is None:
            shared = self._spelling.shared(texts).to(self.coefficients.device)
            return self.spelling_weight * shared @ self.coefficients
        keys, ngrams_of = self.ngrams.cpu(), _ngram_counter(self.chars_read).build_analyzer()
        rows = (digests.find(keys, sorted(set(ngrams_of(text))))[1] for text in texts)
        scores = torch.stack([self.ngram_scores[each].sum(0) for each in rows])
        return scores.to(self.coefficients.device)

    @cached_property
    def _spelling(self) -> Spelling:
        return Spelling(self.texts, self.chars_read, self.lone_numbers)


def _judged(probabilities: Tensor) -> Judged:
    return Judged(probabilities.cpu(), torch.full([len(probabilities)], torch.inf).double())


def _fit_head(
    texts: list[str], features: Tensor, targets: Tensor, examples: int, uses_names: bool
) -> MultiLabelHead:
    """The first rows of `features` [n,d] and `targets` [n,classes] are `examples`; then names."""
    order = torch.arange(len(texts), device=features.device).roll(-examples)  # names are centres
    order = order[features.any(1)[order]]
    texts, features, targets = [texts[i] for i in order.tolist()], features[order], targets[order]
    testable = (order < examples).nonzero()[:, 0]
    count = count_centres(len(texts))
    centres, spelling = features[:count].clone(), Spelling(texts[:count])
    gamma = _WIDTH * width_for(features[testable] if len(testable) > 1 else features)
    weight = _SPELLING_WEIGHT / spelling.mean_count

    def kernel(index: Tensor) -> Tensor:
        spelled = weight * spelling.shared([texts[row] for row in index.tolist()])
        return gaussian(features[index], centres, gamma) + spelled.to(features.device)

    testable = testable if len(testable) > 1 else testable[:0]
    coefficients, tested, scores = solve(
        kernel, lambda index: targets[index].float(), len(texts), testable, _PENALTY
    )
    return MultiLabelHead(
        texts=texts[:count],
        centres=centres,
        coefficients=coefficients.contiguous(),
        gamma=gamma,
        spelling_weight=weight,
        lam=_PENALTY,
        uses_names=uses_names,
        chars_read=None,
        lone_numbers=False,
        **_from_left_out(order[tested], scores, targets[tested]),
    )


def _from_left_out(rows: Tensor, scores: Tensor, truth: Tensor) -> dict[str, Any]:
    """The fields of a head that follow from the scores [t,classes] of examples left out."""
    slope, offset = _fit_sigmoid(scores, truth)
    cut = _best_cut(scores, truth)
    given = scores >= cut
    return {
        "temperature": 1 / slope,
        "offset": offset,
        "threshold": float(torch.tensor(slope * cut + offset).sigmoid()),
        "loo_accuracy": float((given == truth).all(1).double().mean()) if len(rows) else None,
        "loo_f1": _micro_f1(given, truth) if truth.any() else None,
        "tested_rows": rows,
        "tested_scores": scores,
    }


def _micro_f1(given: Tensor, truth: Tensor) -> float:
    return 2 * int((given & truth).sum()) / max(int(given.sum() + truth.sum()), 1)


def _best_cut(scores: Tensor, truth: Tensor) -> float:
    """The score with the best micro-F1; of equals, the one nearest to the usual."""
    cuts = sorted(torch.linspace(*_CUTS, 31).tolist(), key=lambda cut: abs(cut - _USUAL_CUT))
    return max(cuts, key=lambda cut: _micro_f1(scores >= cut, truth))


def _fit_sigmoid(scores: Tensor, truth: Tensor) -> tuple[float, float]:
    """One slope and offset for all labels, by penalised log loss (Platt's scaling)."""
    from scipy.optimize import minimize

    x, y = scores.flatten().double().cpu(), truth.flatten().double().cpu()
    usual, weights = x.new_tensor(_USUAL_SIGMOID), x.new_tensor(_PRIOR_WEIGHTS)

    def loss(point: list[float]) -> tuple[float, list[float]]:
        logits, away = point[0] * x + point[1], x.new_tensor(point) - usual
        errors = logits.sigmoid() - y
        value = (F.softplus(logits) - y * logits).sum() + weights @ away.square() / 2
        return float(value), (torch.stack([errors @ x, errors.sum()]) + weights * away).tolist()

    found = minimize(loss, _USUAL_SIGMOID, jac=True, bounds=[(1, None), (None, None)])
    return float(found.x[0]), float(found.x[1])
