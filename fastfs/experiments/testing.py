"""Testing a model on a trial's episodes, which gives the record of a run."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from fastfs._version import __version__
from fastfs.episodes import EpisodeSampler, Evaluation, evaluate
from fastfs.episodes.evaluation.counts import ClassCounts
from fastfs.episodes.evaluation.result import hardest
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Journal
from fastfs.experiments.fitting import BoundModel, Setup, backend_of
from fastfs.experiments.predictions import predictions_file
from fastfs.experiments.records import Run, figure
from fastfs.experiments.trials import Trial
from fastfs.methods.settings import is_untrained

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
    with predictions_file(predictions, trial.documents, writes=Ranks.of(sharded).first) as receive:
        found = evaluate(
            model.module,
            trial.sampler().to(model.device),
            episodes=trial.episodes,
            progress=progress,
            sharded=sharded,
            journal=journal,
            by_class=by_class,
            predictions=receive,
            resamples=trial.resamples,
        )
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
    method, inputs = setup.method, setup.inputs
    return {
        "model": method.name,
        "options": setup.options,
        "head": method.settings,
        "code": method.code,
        "sees_other_queries": method.transductive,
        "text": {"max_tokens": inputs.max_tokens, "min_count": inputs.min_count},
        **inputs.identity(method.reads),
        "data": {"name": trial.documents.name, "fingerprint": trial.documents.fingerprint},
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
