"""Training and testing many runs, on any number of ranks, and keeping them for a restart."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import torch
import torch.distributed as dist

from fastfs import storage
from fastfs.episodes import Evaluation
from fastfs.episodes.evaluation.counts import ClassCounts
from fastfs.episodes.evaluation.journals import Journals
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Journal
from fastfs.errors import InputError
from fastfs.experiments.fitting import BoundModel
from fastfs.experiments.records import Run
from fastfs.experiments.study import Job
from fastfs.experiments.testing import evaluate_run
from fastfs.fingerprints import fingerprint_json
from fastfs.methods.checksums import checksum
from fastfs.text.streams import read_json

Tested = tuple[Run, Evaluation]


@dataclass(frozen=True)
class Runner:
    """Does jobs. With a `folder`, what was done before is read from it, and not done again.

    Each rank trains whole runs by itself, so the weights are those of one process. All ranks
    then share each run's test episodes.
    """

    folder: Path | None
    ranks: Ranks
    note: Callable[[str], None]
    predictions: Callable[[Job], Path | None]  # the file for a job's, if they are wanted

    def run(self, jobs: dict[str, Job]) -> Iterator[tuple[str, Tested | None]]:
        """Give each job's key and, on the first rank, its result. `jobs` is emptied on the way,
        to free their memory."""
        for key in list(jobs):
            kept = self._kept(jobs[key]) if self.ranks.first else None
            if self.ranks.agree(kept is not None):
                del jobs[key]
                yield key, kept
        while jobs:
            wave = [(key, jobs.pop(key)) for key in list(jobs)[: self.ranks.count]]
            own = self._train(wave[self.ranks.rank][1]) if self.ranks.rank < len(wave) else None
            for owner, (key, job) in enumerate(wave):
                model = self._shared(job, owner, own if owner == self.ranks.rank else None)
                yield key, self._test(job, model)

    def _train(self, job: Job) -> BoundModel:
        model = job.fitting.fit(
            checkpoint=self.folder and self.folder / f"{job.key}.safetensors",
            progress=lambda report: self.note(f"{job}: step {report.steps:,}"),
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
        journal, file = self._journal(job), self.predictions(job)
        run, found = evaluate_run(
            model,
            job.trial,
            progress=lambda done: self.note(f"{job}: episode {done:,}"),
            journal=journal,
            sharded=self.ranks.count > 1,
            by_class=True,
            predictions=file,
        )
        if journal is not None and self.ranks.first:
            with storage.atomic_write(_record_file(job, journal)) as kept:
                json.dump(run.to_json() | {"predictions": file and checksum([file])}, kept)
        return run, replace(found, sampler=None)

    def _kept(self, job: Job) -> Tested | None:
        """Read the result of a job that was finished before, with any predictions intact."""
        journal, file, trial = self._journal(job), self.predictions(job), job.trial
        if journal is None or not _record_file(job, journal).exists():
            return None
        counts = ClassCounts(len(trial.documents.labels.unique()))
        found = torch.empty(trial.episodes, 1 + bool(trial.task.unseen), dtype=torch.float32)
        if Journals(journal, Ranks()).restore(found, counts) < len(found):
            return None
        with suppress(InputError, OSError, KeyError, msgspec.ValidationError):  # then do it again
            stored = read_json(_record_file(job, journal))
            run = msgspec.convert(stored, Run)
            if file is None or stored["predictions"] == checksum([file]):
                return run, Evaluation(*found.unbind(1), counts=counts)
        return None

    def _journal(self, job: Job) -> Journal | None:
        return Journal(self.folder / f"{job.key}.accuracies", job.key) if self.folder else None


def _record_file(job: Job, journal: Journal) -> Path:
    """A journal serves any number of episodes, and has a record beside it for each."""
    named = fingerprint_json([job.trial.episodes, job.trial.resamples])
    return journal.path.with_suffix(f".{named}.json")
