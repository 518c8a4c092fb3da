"""A fitted classifier that gives each text one label."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.classify import pool
from fastfs.classify.encoding import Progress, Reader, adapts
from fastfs.classify.examples import Examples, Label
from fastfs.classify.fitted import Fitted
from fastfs.classify.head import KernelHead, Rows, Tested, fit_head
from fastfs.classify.records import FitReport as FitReport
from fastfs.classify.records import LeftOut as LeftOut
from fastfs.classify.records import Neighbour as Neighbour
from fastfs.classify.records import PoolReport
from fastfs.classify.records import Prediction as Prediction
from fastfs.classify.schema import Settings
from fastfs.classify.self_training import self_train
from fastfs.errors import InputError

NOTHING_TO_LEAVE_OUT = "`false_alarms=` is set by leave-one-out, so a class must have two examples"

# A text is marked unfamiliar under this share of the left-out examples, and always under this
# familiarity, which serves where few or none can be left out. Chosen on CLINC150's validation rows.
_UNFAMILIAR_SHARE = 0.05
_MIN_FAMILIARITY = 0.5

_log = logging.getLogger("fastfs")


@dataclass(frozen=True, eq=False)
class Classifier(Fitted):
    """`head` knows the examples alone. It judges familiarity, since a pool may hold anything."""

    multi_label = False

    head: KernelHead
    pool_head: KernelHead | None = None  # it gives the probabilities, if the pool was learned from

    def predict(
        self,
        texts: list[str],
        *,
        threshold: float = 0.0,
        declined: Label | None = None,
        false_alarms: float = 0.0,
        neighbours: int | None = None,
        progress: Progress = None,
    ) -> Iterator[Prediction]:
        """With `neighbours`, each prediction is explained."""
        cutoff, classes = self.cutoff(false_alarms), self.examples.classes
        usual = self._tested.cutoff(_UNFAMILIAR_SHARE) if len(self._tested.rows) else -math.inf
        for part, features in self._read(texts, progress):
            probabilities, familiarity = self._judge(features)
            best, codes = probabilities.max(1)
            second, others = probabilities.scatter(1, codes[:, None], -1.0).max(1)
            columns = (each.tolist() for each in (best, codes, second, others, familiarity))
            for text, (nearest, words), probability, code, next_best, other, familiar in zip(
                part, self._explain(part, features, neighbours), *columns, strict=True
            ):
                unfamiliar, unsure = familiar < cutoff, probability < threshold
                yield Prediction(
                    text=text,
                    label=declined if unfamiliar or unsure else classes[code],
                    probability=probability,
                    neighbours=nearest,
                    words=words,
                    declined=unfamiliar or unsure,
                    best_guess=classes[code],
                    runner_up=classes[other] if len(classes) > 1 else None,
                    runner_up_probability=max(next_best, 0.0),
                    reason="unfamiliar" if unfamiliar else "unsure" if unsure else None,
                    familiarity=familiar,
                    unfamiliar=unfamiliar or familiar < max(usual, _MIN_FAMILIARITY),
                )

    def judge(self, texts: list[str], progress: Progress = None) -> tuple[Tensor, Tensor]:
        """Probabilities [texts,classes] and familiarity [texts], in float64 on the CPU."""
        parts = [self._judge(features) for _, features in self._read(texts, progress)]
        found = zip(*parts or [self._judge(self.features[:0])], strict=True)
        probabilities, familiarity = (torch.cat(each).double().cpu() for each in found)
        return probabilities, familiarity

    def cutoff(self, false_alarms: float) -> float:
        """The familiarity that this share of the left-out examples falls short of."""
        if not 0 <= false_alarms <= 0.5:
            raise InputError(f"`false_alarms=` is a share from 0 to 0.5, not {false_alarms}")
        if not false_alarms:
            return -math.inf
        if not (count := len(self._tested.rows)):
            raise InputError(NOTHING_TO_LEAVE_OUT)
        if false_alarms * (count + 1) < 1:
            _log.warning(
                f"`false_alarms=` is {false_alarms:g}, but with {count:,} examples to leave out "
                f"the rate may be as high as {1 / (count + 1):.2g}"
            )
        return self._tested.cutoff(false_alarms)

    def leave_one_out(self) -> LeftOut:
        head = self._answering_head()
        rows, scores, familiarity = head.tested or self._tested
        return self._left_out(rows, head.from_scores(scores), familiarity)

    @cached_property
    def _tested(self) -> Tested:
        if self.head.tested is not None:
            return self.head.tested
        # Format versions 1 and 2 did not keep them.
        names = self.examples.readable_names if self.head.uses_names else {}
        reader = Reader({}, self.features.device, None)
        named = [reader.features(self.encoder, list(names.values()))] if names else []
        features = torch.cat([self.features, *named])
        tested = self._fit_head(self.examples, names, features, self.head.uses_names).tested
        assert tested is not None
        return tested

    @staticmethod
    def _fit_head(
        examples: Examples, names: dict[int, str], features: Tensor, use_names: bool | None
    ) -> KernelHead:
        rows, way = _rows(examples, names, features), len(examples.classes)
        return fit_head(*rows, way, use_names, len(examples.described))

    def _with_pool(
        self,
        texts: list[str],
        names: dict[int, str],
        features: Tensor,
        settings: Settings,
        reader: Reader,
    ) -> "Classifier":
        note: str | None
        if settings.self_training is False:
            note = "Classes were not learned from the unlabelled texts: `self_training=False`."
            return replace(self, pool_report=PoolReport(len(texts), 0, note))
        if settings.self_training is None and settings.oov_model:
            note = "The unlabelled texts served only to infer words."
            return replace(self, pool_report=PoolReport(len(texts), 0, note))
        sample = texts[: pool.MAX_POOL]
        encoded = reader.features(self.encoder, sample)
        rows, described = _rows(self.examples, names, features), len(self.examples.described)
        head, used, cause = self_train(self.head, *rows, described, encoded)
        note = None
        if head is None:
            _log.warning(note := f"The unlabelled texts are kept, but were not used: {cause}.")
        elif used < len(texts):
            causes = [f"a sample of {len(sample):,} stood for them"] * (len(sample) < len(texts))
            causes += [cause] if cause else []
            note = f"Not all unlabelled texts were used: {'; '.join(causes)}."
        return replace(
            self,
            pool=self.pool.with_features(sample, None if adapts(self.encoder) else encoded),
            pool_report=PoolReport(len(texts), used, note),
            pool_head=head,
        )

    def _head_without_texts(self) -> KernelHead:
        return replace(self.head, tested=self._tested)

    def _merit(self) -> float:
        return self.head.loo_accuracy or 0.0

    def _answering_head(self) -> KernelHead:
        return self.pool_head or self.head

    def _probabilities(self, texts: list[str], features: Tensor) -> Tensor:
        return self._answering_head().probabilities(features)

    def _judge(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities [n,classes] and familiarity [n]."""
        scores, pooled = self.head.scores(features), self.pool_head
        found = pooled.probabilities(features) if pooled else self.head.from_scores(scores)
        return found, self.head.familiarity(features, scores)

    def _margins(self, probabilities: Tensor) -> Tensor:
        best, second = F.pad(probabilities, (0, 1)).topk(2).values.unbind(1)
        return best - second


def _rows(examples: Examples, names: dict[int, str], features: Tensor) -> tuple[Rows, Rows]:
    """The examples and the names. A described class's name is its only example."""
    rows = Rows(features, torch.tensor(examples.codes + list(names), device=features.device))
    count = len(examples.texts) + len(examples.described)
    return rows.take(slice(count)), rows.take(slice(count, None))
