"""Training and testing single runs, on any number of ranks, and keeping them for a restart."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastfs import storage
from fastfs.compare.export import predictions_name
from fastfs.compare.predictions import predictions_file
from fastfs.compare.study import Study
from fastfs.episodes.evaluation.counts import ClassCounts
from fastfs.episodes.evaluation.journals import Journals
from fastfs.episodes.evaluation.running import evaluate
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Journal
from fastfs.episodes.training.episodic import TrainingReport
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json
from fastfs.methods import sweep
from fastfs.methods.checksums import checksum
from fastfs.methods.fitting import Fitting
from fastfs.methods.settings import is_untrained
from fastfs.methods.wording import describe_sizes
from fastfs.text.streams import read_json


class Outcome(NamedTuple):
    accuracies: Tensor  # [episodes]
    aurocs: Tensor | None  # the same, with unseen classes
    counts: Tensor  # a ClassCounts' table
    head: dict[str, Any]  # its settings as it was tested
    sweep: list[dict[str, Any]]
    training: dict[str, Any] | None
    row_gaps: list[float | None] | None
    untrained: bool  # it tested the weights that it started from
    backend: str | None = None  # the kernels that scored the episodes


class Runs:
    """A study's runs. With a `folder`, what was done before is read from it, not done again.

    Each rank trains whole runs by itself, so the weights are those of one process. All ranks
    then share each run's test episodes. Only the first rank's outcomes are complete. Each
    run's predictions are written under the folder `predictions`, if there is one.
    """

    def __init__(
        self,
        study: Study,
        folder: Path | None,
        ranks: Ranks,
        note: Callable[[str], None],
        predictions: Path | None = None,
    ) -> None:
        self.predictions = predictions
        self.study, self.folder, self.ranks, self.note = study, folder, ranks, note

    def outcomes(self, fittings: dict[str, Fitting]) -> Iterator[tuple[str, Outcome | None]]:
        """For each of `fittings`, by key. They are taken out of it, to free their memory."""
        for key in list(fittings):
            kept = self._kept(key, fittings[key]) if self.ranks.first else None
            if self.ranks.agree(kept is not None):
                del fittings[key]
                yield key, kept
        while fittings:
            wave = [(key, fittings.pop(key)) for key in list(fittings)[: self.ranks.count]]
            own = self._train(*wave[self.ranks.rank]) if self.ranks.rank < len(wave) else None
            for owner, (key, fitting) in enumerate(wave):
                yield key, self._test(key, self._from(owner, fitting, own), self._file(fitting))

    def _train(self, key: str, fitting: Fitting) -> sweep.Fitted:
        fitted = sweep.fit(
            fitting,
            checkpoint=self.folder and self.folder / f"{key}.safetensors",
            progress=lambda run: self.note(f"{self._label(fitting)}: step {run.steps:,}"),
        )
        if fitted.report.interrupted:
            raise KeyboardInterrupt
        return fitted

    def _from(self, owner: int, fitting: Fitting, own: sweep.Fitted | None) -> sweep.Fitted:
        """The run that rank `owner` trained."""
        mine = own if owner == self.ranks.rank else None
        candidates = sweep.candidates(fitting)
        figures = torch.tensor(
            astuple(mine.report if mine else TrainingReport()), dtype=torch.float64
        )
        scores = torch.full([len(candidates)], torch.nan, dtype=torch.float64)
        for place, each in enumerate(mine.sweep if mine else []):
            if each["validation_accuracy"] is not None:
                scores[place] = each["validation_accuracy"]
        self.ranks.copy_from(owner, [figures, scores])
        chosen = candidates[sweep.chosen(scores.tolist())]
        module = mine.module if mine else chosen.build()
        self.ranks.copy_from(owner, module.state_dict().values())
        steps, best_step, accuracy, _, unsolved = figures.tolist()
        report = TrainingReport(
            steps=int(steps),
            best_step=int(best_step),
            best_accuracy=accuracy,
            unsolved=int(unsolved),
        )
        swept = sweep.record(fitting, scores.tolist()) if candidates[1:] else []
        return sweep.Fitted(chosen, module, report, swept)

    def _test(self, key: str, fitted: sweep.Fitted, file: Path | None) -> Outcome | None:
        fitting, module, report = fitted.fitting, fitted.module, fitted.report
        study, journal = self.study, self._journal(key)
        sampler = study.sampler(fitting.task, fitting.split)
        with predictions_file(file, study.documents, writes=self.ranks.first) as receive:
            tested = evaluate(
                module,
                sampler,
                episodes=study.episodes,
                progress=lambda done: self.note(f"{self._label(fitting)}: episode {done:,}"),
                sharded=self.ranks.count > 1,
                journal=journal,
                by_class=True,
                predictions=receive,
                resamples=study.resamples,
            )
        if not self.ranks.first:
            return None
        training = {
            "steps": report.steps,
            "best_step": report.best_step,
            "unsolved": report.unsolved,
        }
        notes: dict[str, Any] = {
            "backend": tested.backend,
            "training": asdict(fitting.schedule) | training if fitting.trains else None,
            "head": fitting.method.tested_head(module),
            "sweep": fitted.sweep,
            "row_gaps": None,
            "untrained": is_untrained(module, report.best_step),
        }
        if tested.row_gaps is not None:
            notes["row_gaps"] = [
                None if math.isnan(gap) else gap for gap in tested.row_gaps.tolist()
            ]
        if fitting.trains:
            notes["training"]["validation_accuracy"] = report.best_accuracy
        if journal is not None:
            with storage.atomic_write(self._notes(journal)) as kept:
                json.dump(notes | {"predictions": file and checksum([file])}, kept)
        aurocs = None if tested.aurocs is None else tested.aurocs.cpu()
        assert tested.counts is not None
        return Outcome(tested.accuracies.cpu(), aurocs, tested.counts.table(), **notes)

    def _kept(self, key: str, fitting: Fitting) -> Outcome | None:
        journal, file = self._journal(key), self._file(fitting)
        if journal is None or not self._notes(journal).exists() or (file and not file.exists()):
            return None
        unseen = bool(fitting.task.unseen)
        counts = ClassCounts(len(self.study.documents.labels.unique()))
        found = torch.empty(self.study.episodes, 1 + unseen, dtype=torch.float32)
        if Journals(journal, Ranks()).restore(found, counts) == len(found):
            with suppress(
                InputError, KeyError, TypeError
            ):  # notes that cannot be read are made again
                notes = read_json(self._notes(journal))
                exported = notes.pop("predictions")
                if file and exported != checksum([file]):
                    return None
                return Outcome(
                    found[:, 0], found[:, 1] if unseen else None, counts.table(), **notes
                )
        return None

    def _journal(self, key: str) -> Journal | None:
        tested = fingerprint_json([key, *self.study.tested])
        return Journal(self.folder / f"{tested}.accuracies", tested) if self.folder else None

    def _notes(self, journal: Journal) -> Path:
        named = fingerprint_json([self.study.episodes, self.study.resamples])
        return journal.path.with_suffix(f".{named}.json")

    def _file(self, fitting: Fitting) -> Path | None:
        return self.predictions and self.predictions / predictions_name(self.study, fitting)

    def _label(self, fitting: Fitting) -> str:
        sizes = describe_sizes(fitting.task.way, fitting.task.shot)
        return f"{self.study.name}, {sizes}, {fitting.method.name}"
