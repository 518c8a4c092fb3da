"""Training and testing single runs, on any number of ranks, and keeping them for a restart."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fastfs import storage
from fastfs.compare.confusions import most_confused
from fastfs.compare.study import Study
from fastfs.episodes.evaluation import evaluate, prepare
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Journal
from fastfs.episodes.training import TrainingReport
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json
from fastfs.methods.fitting import Fitting
from fastfs.text.files.streams import read_json


class Outcome(NamedTuple):
    accuracies: Tensor  # [episodes]
    training: dict[str, Any] | None
    confusions: list[dict[str, Any]]
    backend: str | None = None  # the kernels that scored the episodes


class Runs:
    """A study's runs. With a `folder`, what was done before is read from it, not done again.

    Each rank trains whole runs by itself, so the weights are those of one process. All ranks
    then share each run's test episodes. Only the first rank's outcomes are complete.
    """

    def __init__(
        self, study: Study, folder: Path | None, ranks: Ranks, note: Callable[[str], None]
    ) -> None:
        self.study, self.folder, self.ranks, self.note = study, folder, ranks, note

    def outcomes(self, fittings: dict[str, Fitting]) -> Iterator[tuple[str, Outcome | None]]:
        """For each of `fittings`, by key. They are taken out of it, to free their memory."""
        for key in list(fittings):
            kept = self._kept(key) if self.ranks.first else None
            if self.ranks.agree(kept is not None):
                del fittings[key]
                yield key, kept
        while fittings:
            wave = [(key, fittings.pop(key)) for key in list(fittings)[: self.ranks.count]]
            own = self._train(*wave[self.ranks.rank]) if self.ranks.rank < len(wave) else None
            for owner, (key, fitting) in enumerate(wave):
                module, report = self._from(owner, fitting, own)
                yield key, self._test(key, fitting, module, report)

    def _train(self, key: str, fitting: Fitting) -> tuple[nn.Module, TrainingReport]:
        module, report = fitting.run(
            checkpoint=self.folder and self.folder / f"{key}.safetensors",
            progress=lambda run: self.note(f"{self._label(fitting)}: step {run.steps:,}"),
        )
        if report.interrupted:
            raise KeyboardInterrupt
        return module, report

    def _from(
        self, owner: int, fitting: Fitting, own: tuple[nn.Module, TrainingReport] | None
    ) -> tuple[nn.Module, TrainingReport]:
        """The run that rank `owner` trained."""
        mine = own if owner == self.ranks.rank else None
        module, report = mine or (fitting.build(), TrainingReport())
        figures = torch.tensor(astuple(report), dtype=torch.float64)
        self.ranks.copy_from(owner, [figures, *module.state_dict().values()])
        steps, best_step, accuracy, _ = figures.tolist()
        report = TrainingReport(steps=int(steps), best_step=int(best_step), best_accuracy=accuracy)
        return module, report

    def _test(
        self, key: str, fitting: Fitting, module: nn.Module, report: TrainingReport
    ) -> Outcome | None:
        study, journal = self.study, self._journal(key)
        sampler = study.sampler(fitting.task, fitting.split)
        with torch.no_grad():
            source = prepare(module, sampler)
        tested = evaluate(
            source,
            sampler,
            episodes=study.episodes,
            progress=lambda done: self.note(f"{self._label(fitting)}: episode {done:,}"),
            sharded=self.ranks.count > 1,
            journal=journal,
        )
        if not self.ranks.first:
            return None
        training = {"steps": report.steps, "best_step": report.best_step}
        notes: dict[str, Any] = {
            "backend": tested.backend,
            "training": asdict(fitting.schedule) | training if fitting.trains else None,
            "confusions": most_confused(
                source, sampler, study.episodes, study.documents.class_names
            ),
        }
        if fitting.trains:
            notes["training"]["validation_accuracy"] = report.best_accuracy
        if journal is not None:
            with storage.atomic_write(self._notes(journal)) as file:
                json.dump(notes, file)
        return Outcome(tested.accuracies.cpu(), **notes)

    def _kept(self, key: str) -> Outcome | None:
        journal = self._journal(key)
        if journal is not None and self._notes(journal).exists():
            accuracies = journal.read()[: self.study.episodes]
            with suppress(InputError, TypeError):  # notes that cannot be read are made again
                if len(accuracies) == self.study.episodes:
                    return Outcome(accuracies, **read_json(self._notes(journal)))
        return None

    def _journal(self, key: str) -> Journal | None:
        tested = fingerprint_json([key, self.study.seed])
        return Journal(self.folder / f"{tested}.accuracies", tested) if self.folder else None

    def _notes(self, journal: Journal) -> Path:
        named = fingerprint_json([self.study.episodes, self.study.documents.class_names])
        return journal.path.with_suffix(f".{named}.json")

    def _label(self, fitting: Fitting) -> str:
        task = fitting.task
        return f"{self.study.name}, {task.way}-way {task.shot}-shot, {fitting.method.name}"
