"""Training and testing many runs, on any number of ranks, and keeping them for a restart."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import torch
import torch.distributed as dist

from fastfs import storage
from fastfs.episodes import Evaluation
from fastfs.episodes.evaluation.counts import ClassCounts
from fastfs.episodes.evaluation.influence import Answers
from fastfs.episodes.evaluation.journals import Journals
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Journal
from fastfs.errors import InputError
from fastfs.experiments.fitting import BoundModel
from fastfs.experiments.records import Run
from fastfs.experiments.study import Job
from fastfs.experiments.testing import Progress, evaluate_run
from fastfs.fingerprints import fingerprint_json
from fastfs.methods.checksums import checksum
from fastfs.text.streams import read_json

Tested = tuple[Run, Evaluation]


@dataclass
class Runner:
    """Does jobs. With a `folder`, what was done before is read from its runs/, and not done again.

    Each rank trains whole runs by itself, so the weights are those of one process. All ranks
    then share each run's test episodes.
    """

    folder: Path | None
    ranks: Ranks
    exports: bool  # each job's predictions
    progress: Progress | None
    total: int  # of the jobs that it will be given
    done: int = 0

    def run(self, jobs: dict[str, Job]) -> dict[str, Any]:
        """Give each job's result by its name; only the first rank has them all.

        `jobs` is emptied on the way, to free their memory.
        """
        tested = {}
        for key in list(jobs):
            tested[key] = self._kept(jobs[key]) if self.ranks.first else None
            if self.ranks.agree(tested[key] is not None):
                del jobs[key]
                self._note("", finished=1)
        alike: dict[str, list[Job]] = {}  # jobs that one training serves, such as two shots
        for key in list(jobs):
            alike.setdefault(jobs[key].fitting.key, []).append(jobs.pop(key))
        while alike:
            wave = [alike.pop(key) for key in list(alike)[: self.ranks.count]]
            own = self._train(wave[self.ranks.rank][0]) if self.ranks.rank < len(wave) else None
            for owner, group in enumerate(wave):
                model = self._shared(group[0], owner, own if owner == self.ranks.rank else None)
                for job in group:
                    tested[job.name] = self._test(job, model)
                    self._note("", finished=1)
        return tested

    def _note(self, text: str, finished: int = 0) -> None:
        self.done += finished
        if self.progress is not None:
            self.progress(self.done, self.total, text)

    def _train(self, job: Job) -> BoundModel:
        model = job.fitting.fit(
            checkpoint=self.folder and self.folder / "runs" / f"{job.fitting.key}.safetensors",
            progress=lambda report: self._note(f"{job}: step {report.steps:,}"),
        )
        if model.training["interrupted"]:
            raise KeyboardInterrupt
        return model

    def _shared(self, job: Job, owner: int, model: BoundModel | None) -> BoundModel:
        """Give every rank the `model` that only the rank `owner` has."""
        sent = [model.method.settings, model.training] if model else [{}, {}]
        if self.ranks.count > 1:
            dist.broadcast_object_list(sent, owner)
        if model is None:
            chosen = replace(job.fitting, method=replace(job.fitting.method, settings=sent[0]))
            model = chosen.bound(chosen.build(), sent[1])
        self.ranks.copy_from(owner, model.module.state_dict().values())
        return model

    def _test(self, job: Job, model: BoundModel) -> Tested:
        journal, file = self._journal(job), self._predictions(job)
        run, found = evaluate_run(
            model,
            job.trial,
            progress=lambda done: self._note(f"{job}: episode {done:,}"),
            journal=journal,
            sharded=self.ranks.count > 1,
            by_class=True,
            predictions=file,
        )
        if journal is not None and self.ranks.first:
            with storage.atomic_write(_record_file(job, journal)) as kept:
                json.dump(run.to_json() | {"predictions": file and checksum([file])}, kept)
        return run, replace(found, sampler=None)  # which would hold its rows

    def _kept(self, job: Job) -> Tested | None:
        """Read the result of a job that was finished before, with any predictions intact."""
        journal, file, trial = self._journal(job), self._predictions(job), job.trial
        if journal is None or not _record_file(job, journal).exists():
            return None
        counts = ClassCounts(len(trial.documents.labels.unique()))
        found = torch.empty(trial.episodes, 1 + bool(trial.task.unseen), dtype=torch.float32)
        answers = Answers(trial.sampler(), trial.episodes)
        if Journals(journal, Ranks(), counts, answers).restore(found) < len(found):
            return None
        with suppress(InputError, OSError, KeyError, msgspec.ValidationError):  # then do it again
            stored = read_json(_record_file(job, journal))
            run = msgspec.convert(stored, Run)
            if file is None or stored["predictions"] == checksum([file]):
                return run, Evaluation(*found.unbind(1), counts=counts, correct=answers.correct)
        return None

    def _journal(self, job: Job) -> Journal | None:
        name = f"runs/{job.key}.accuracies"
        return Journal(self.folder / name, job.key) if self.folder else None

    def _predictions(self, job: Job) -> Path | None:
        return self.folder / job.predictions_file if self.folder and self.exports else None


def _record_file(job: Job, journal: Journal) -> Path:
    """The file of a finished run's record. One journal serves any number of episodes."""
    named = fingerprint_json([job.trial.episodes, job.trial.resamples])
    return journal.path.with_suffix(f".{named}.json")
