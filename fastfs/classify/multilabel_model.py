"""A fitted classifier that gives each text any number of labels."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fastfs.classify.encoding import Progress, Reader
from fastfs.classify.examples import Examples
from fastfs.classify.fitted import Fitted
from fastfs.classify.label_sets import LabelSets
from fastfs.classify.multilabel_head import MultiLabelHead, fit_multilabel_head
from fastfs.classify.records import Changes, FitReport, LeftOut, MultiLabelPrediction, PoolReport
from fastfs.classify.schema import Settings


@dataclass(frozen=True, eq=False)
class MultiLabelModel(Fitted):
    multi_label = True

    examples: LabelSets
    head: MultiLabelHead

    def predict(
        self,
        texts: list[str],
        *,
        threshold: float | None = None,
        neighbours: int | None = None,
        progress: Progress = None,
    ) -> Iterator[MultiLabelPrediction]:
        """Without a `threshold`, leave-one-out's holds. With `neighbours`, each is explained."""
        threshold = self.head.threshold if threshold is None else threshold
        classes = self.examples.classes
        for part, features in self._read(texts, progress):
            found = self._probabilities(part, features).sort(dim=1, descending=True, stable=True)
            counts = (found.values >= threshold).sum(1).tolist()
            for row, (nearest, words) in enumerate(self._explain(part, features, neighbours)):
                count = counts[row]
                values, codes = (each[row, : count + 1].tolist() for each in found)
                yield MultiLabelPrediction(
                    text=part[row],
                    labels=[classes[code] for code in codes[:count]],
                    probabilities=values[:count],
                    runner_up=classes[codes[count]] if count < len(classes) else None,
                    runner_up_probability=values[count] if count < len(classes) else 0.0,
                    neighbours=nearest,
                    words=words,
                )

    def report(self, changes: Changes | None = None) -> FitReport:
        head, shared = self.head, super().report(changes)
        return replace(shared, multi_label=True, loo_f1=head.loo_f1, threshold=head.threshold)

    def leave_one_out(self) -> LeftOut:
        head = self.head
        return self._left_out(head.tested_rows, head.from_scores(head.tested_scores), None)

    @staticmethod
    def _fit_head(
        examples: Examples, names: dict[int, str], features: Tensor, use_names: bool | None
    ) -> MultiLabelHead:
        texts, count = examples.texts + list(names.values()), len(examples.texts)
        rows = [[examples.places[label] for label in labels] for labels in examples.label_sets]
        rows += [[place] for place in names]
        targets = torch.zeros(len(rows), len(examples.classes), dtype=torch.bool)
        at = [row for row, places in enumerate(rows) for _ in places]
        targets[at, [place for places in rows for place in places]] = True
        targets, least = targets.to(features.device), count + len(examples.described)

        def fit(size: int) -> MultiLabelHead:
            given = texts[:size], features[:size], targets[:size]
            return fit_multilabel_head(*given, count, size > least)

        sizes = [len(texts), least] if use_names is None and len(texts) > least else [len(texts)]
        return max(map(fit, sizes), key=lambda head: head.loo_f1 or 0.0)

    def _with_pool(
        self,
        texts: list[str],
        names: dict[int, str],
        features: Tensor,
        settings: Settings,
        reader: Reader,
    ) -> "MultiLabelModel":
        note = "With several labels per text, unlabelled texts serve only to infer words."
        if not settings.oov_model:
            note += " They are kept, but change nothing without `oov_model=`."
            logging.getLogger("fastfs").warning(note)
        return replace(self, pool_report=PoolReport(len(texts), 0, note))

    def _head_without_texts(self) -> MultiLabelHead:
        return self.head.without_texts()

    def _merit(self) -> float:
        return self.head.loo_f1 or 0.0

    def _probabilities(self, texts: list[str], features: Tensor) -> Tensor:
        return self.head.probabilities(texts, features)

    def _margins(self, probabilities: Tensor) -> Tensor:
        return -(probabilities * (1 - probabilities)).sum(1)  # the doubt over all of its labels
