"""Testing a model on a trial's episodes, which gives the record of a run."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastfs import storage
from fastfs._version import __version__
from fastfs.episodes import EpisodeSampler, Evaluation, VariableBatch, evaluate
from fastfs.episodes.evaluation.counts import ClassCounts
from fastfs.episodes.evaluation.result import hardest
from fastfs.episodes.evaluation.running import Receiver
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Journal
from fastfs.experiments.fitting import BoundModel, Setup, backend_of
from fastfs.experiments.records import Run, figure
from fastfs.experiments.trials import Trial
from fastfs.methods.settings import is_untrained
from fastfs.text import Documents, write_csv

Progress = Callable[[int, int, str], None]  # is told the work done, its total and a note

_KEPT = 10  # mistakes, and hardest episodes


def evaluate_run(
    model: BoundModel,
    trial: Trial,
    *,
    progress: Callable[[int], None] | None = None,
    journal: Journal | None = None,
    sharded: bool = False,
    by_class: bool = False,
    predictions: Path | None = None,
) -> tuple[Run, Evaluation]:
    """Test `model`. The options are those of `evaluate`, but `predictions` is a CSV file."""
    with _predictions_file(predictions, trial.documents, Ranks.of(sharded).first) as receive:
        found = evaluate(
            model.module,
            trial.sampler().to(model.device),
            episodes=trial.episodes,
            progress=progress,
            sharded=sharded,
            journal=journal,
            by_class=by_class,
            by_row=True,
            predictions=receive,
            resamples=trial.resamples,
        )
    found = replace(found, transductive=model.method.transductive)
    aurocs = None if found.aurocs is None else Evaluation(found.aurocs)
    run = Run(
        **conditions(model, trial),
        accuracy=figure(found.mean),
        ci95=figure(found.ci95),
        ci95_rows=figure(found.ci95_rows),
        unsolved=found.unsolved,
        auroc=figure(aurocs.mean) if aurocs else None,
        auroc_ci95=figure(aurocs.ci95) if aurocs else None,
        row_gaps=None if found.row_gaps is None else [*map(figure, found.row_gaps.tolist())],
        backend=found.backend or backend_of(model.device),
        part=trial.part,
        split=trial.split_fingerprint,
        training_seed=model.training["seed"],
        training=_training(model.training),
        sweep=model.training.get("sweep"),
        tested_head=model.method.tested_head(model.module),
        untrained=is_untrained(model.module, model.training["best_step"]),
    )
    return run, found


def conditions(setup: Setup, trial: Trial) -> dict[str, Any]:
    """The fields of a Record that are known before anything is trained."""
    return {
        "model": setup.method.name,
        "sees_other_queries": setup.method.transductive,
        "reads_class_names": setup.method.reads_names,
        **setup.description(),
        **trial.task.to_dict(),
        "episodes": trial.episodes,
        "seed": trial.seed,
        "episode_list": trial.episode_list,
        "stream_version": EpisodeSampler.stream_version,
        "fastfs_version": __version__,
    }


def class_details(
    trials: Sequence[Trial], accuracies: Tensor, tests: Sequence[Evaluation]
) -> dict[str, Any]:
    """A Record's confusions, class accuracies and hardest episodes, over all of `tests`.

    `trials` has one for each split, and `accuracies` are [splits, seeds, episodes].
    """
    documents, samplers = trials[0].documents, [trial.sampler() for trial in trials]
    names = [documents.class_names[label] for label in samplers[0].classes]
    total = ClassCounts(len(names))
    for test in tests:
        assert test.counts is not None
        total.include(test.counts.table(), accuracies.shape[2])
    lowest = [
        {
            "split": split,
            "episode": each["episode"],
            "accuracy": each["accuracy"],
            "classes": [documents.class_names[label] for label in each["classes"]],
            "support": [[documents.rows[row] for row in rows] for rows in each["support"]],
        }
        for split, (sampler, seeds) in enumerate(zip(samplers, accuracies, strict=True))
        for each in hardest(seeds.mean(0), sampler, 0, _KEPT)
    ]
    return {
        "confusions": total.confusions(names, _KEPT),
        "class_accuracies": total.accuracies(names),
        "hardest": sorted(lowest, key=lambda each: each["accuracy"])[:_KEPT],
    }


def _training(saved: dict[str, Any]) -> dict[str, Any] | None:
    """A Run's `training`, from that of a model."""
    if not (saved["steps"] or saved["best_accuracy"] or saved["interrupted"]):
        return None
    moved = ("seed", "sweep", "untrained", "best_accuracy", "interrupted")
    found = {key: value for key, value in saved.items() if key not in moved}
    found["validation_accuracy"] = saved["best_accuracy"]
    return found | ({"interrupted": True} if saved["interrupted"] else {})


@contextmanager
def _predictions_file(
    path: Path | None, documents: Documents, writes: bool
) -> Iterator[bool | Receiver]:
    """Give `evaluate` its `predictions`, which fill a CSV file that appears if all ends well.

    Rows and labels are as the data file has them. An unsolved episode's predictions are empty.
    All ranks must ask for the predictions, though only one `writes` them.
    """
    if path is None or not writes:
        yield path is not None and (lambda *_: None)
        return
    distinct, codes = documents.labels.unique(return_inverse=True)  # as a sampler has them
    cells = [_cell(documents.classes[label]) for label in distinct.tolist()] + [""]
    labels, numbers = codes.tolist(), documents.rows
    with storage.atomic_write(path) as file:
        write_csv(file, ["episode", "row", "label", "predicted"], [])

        def receive(first: int, batch: VariableBatch, predicted: Tensor) -> None:
            real = batch.query >= 0
            columns = torch.stack(
                [first + real.nonzero()[:, 0], batch.query[real], predicted[real]]
            )
            file.writelines(
                f"{episode},{numbers[row]},{cells[labels[row]]},{cells[code]}\n"
                for episode, row, code in zip(*columns.tolist(), strict=True)
            )

        yield receive


def _cell(label: str) -> str:
    """Spell a label as `write_csv` does after the first column."""
    write_csv(line := io.StringIO(), ["0", label], [])
    return line.getvalue()[2:-1]
