"""The rules that turn probabilities into answers: thresholds, declining, and marks for review."""

import logging
import math
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from fastfs.classify.examples import Label
from fastfs.classify.heads.kernel import Judged
from fastfs.classify.heads.single import KernelHead
from fastfs.classify.records import MultiLabelPrediction, Prediction
from fastfs.classify.settings import NOTHING_TO_LEAVE_OUT, Settings
from fastfs.errors import InputError

# A text is marked unfamiliar under this share of the left-out examples, and always under the head's
# floor, which serves where few or none can be left out. Chosen on CLINC150's validation rows.
_UNFAMILIAR_SHARE = 0.05

Context = list[dict[str, Any]]  # for each prediction, its `text`, `neighbours` and `words`


class OneLabel:
    """Gives a text its likeliest class, unless the settings decline it."""

    cutoff = None

    def __init__(self, classes: list[Label], settings: Settings, head: KernelHead) -> None:
        self.classes, self.settings, tested = classes, settings, head.tested
        rate, count = settings.false_alarms, len(tested.rows)
        if rate and not count:
            raise InputError(NOTHING_TO_LEAVE_OUT)
        if 0 < rate * (count + 1) < 1:
            logging.getLogger("fastfs").warning(
                f"`false_alarms=` is {rate:g}, but with {count:,} examples to leave out "
                f"the rate may be as high as {1 / (count + 1):.2g}"
            )
        self._decline_below = tested.cutoff(rate) if rate else -math.inf
        usual = tested.cutoff(_UNFAMILIAR_SHARE) if count else -math.inf
        self._mark_below = max(usual, head.least_familiarity, self._decline_below)

    def declines(self, judged: Judged) -> Tensor:
        """Which texts get no class: [n] in bool."""
        unsure = judged.probabilities.amax(1) < (self.settings.threshold or 0.0)
        return unsure | (judged.familiarity < self._decline_below)

    def predictions(self, judged: Judged, context: Context) -> Iterator[Prediction]:
        best, codes = judged.probabilities.max(1)
        second, others = judged.probabilities.scatter(1, codes[:, None], -1.0).max(1)
        columns = best, codes, second, others, judged.familiarity, self.declines(judged)
        for more, probability, code, next_best, other, familiarity, declined in zip(
            context, *(each.tolist() for each in columns), strict=True
        ):
            reason: Any = "unfamiliar" if familiarity < self._decline_below else "unsure"
            yield Prediction(
                label=self.settings.declined if declined else self.classes[code],
                probability=probability,
                declined=declined,
                best_guess=self.classes[code],
                runner_up=self.classes[other] if len(self.classes) > 1 else None,
                runner_up_probability=max(next_best, 0.0),
                reason=reason if declined else None,
                familiarity=familiarity,
                unfamiliar=familiarity < self._mark_below,
                **more,
            )


class SeveralLabels:
    """Gives a text each label whose probability reaches `cutoff`, and declines no text."""

    def __init__(self, classes: list[Label], settings: Settings, best_threshold: float) -> None:
        self.classes = classes
        self.cutoff = best_threshold if settings.threshold is None else settings.threshold

    def declines(self, judged: Judged) -> Tensor:
        return judged.familiarity.new_zeros(len(judged.familiarity)).bool()

    def predictions(self, judged: Judged, context: Context) -> Iterator[MultiLabelPrediction]:
        found = judged.probabilities.sort(dim=1, descending=True, stable=True)
        for row, count in enumerate((found.values >= self.cutoff).sum(1).tolist()):
            values, codes = (each[row, : count + 1].tolist() for each in found)
            yield MultiLabelPrediction(
                labels=[self.classes[code] for code in codes[:count]],
                probabilities=values[:count],
                runner_up=self.classes[codes[count]] if count < len(codes) else None,
                runner_up_probability=values[count] if count < len(codes) else 0.0,
                **context[row],
            )
