"""Training one model into a folder, and testing the model that a folder holds.

Under torch.distributed, every rank of the job must make these calls, and they share the work.
"""

import logging
import statistics
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from fastfs import storage
from fastfs.encoders.contextual import PREFIX
from fastfs.episodes import Schedule
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Journal, remove_checkpoint
from fastfs.episodes.training.schedule import schedules_of
from fastfs.errors import InputError
from fastfs.experiments.fitting import BoundModel, Fitting, backend_of
from fastfs.experiments.lists import classes_of
from fastfs.experiments.records import Run
from fastfs.experiments.settings import (
    DataEntry,
    given,
    method_of,
    named_files,
    open_inputs,
    recipe_of,
)
from fastfs.experiments.task import Task
from fastfs.experiments.testing import Progress, class_details, evaluate_run
from fastfs.experiments.trained import KIND, TrainedModel, refuse_unread
from fastfs.experiments.trials import Trial, open_trials
from fastfs.fingerprints import fingerprint_json
from fastfs.methods.checksums import software
from fastfs.methods.registry import Method
from fastfs.overwriting import check_outputs
from fastfs.text.splits import only_split

_CHECKPOINT = "checkpoint.safetensors"
# Two cores take about 15 s over this many. Compiling a GPU's kernels takes longer than that.
_FEW_TOKENS = 20_000_000
_log = logging.getLogger("fastfs")


def train_and_test(
    data: DataEntry,
    model: str,
    out: Path,
    *,
    oov_model: Path | None,
    overwrite: bool,
    device: torch.device,
    may_use_cpu: bool,
    progress: Progress,
    inform: Callable[[str], None],
) -> Run:
    """Train `model`, save it in `out`, and test it. After Ctrl-C, it saves before it raises.

    With `may_use_cpu`, a run that would end sooner there leaves `device` alone.
    """
    storage.check_writable(out, KIND)
    check_outputs({"--out": out}, [oov_model, *named_files(data)])
    _check_unfinished(out, overwrite)
    method, ranks = method_of(model, data).with_only(data.head or {}), Ranks.of(True)
    refuse_unread(method, data.encoder, data.features)
    if given(data, "precision", "long") and "encoder" not in method.reads:
        raise InputError(f"{method.name} reads no encoder, so leave out `precision=` and `long=`")
    recipe = recipe_of(data)
    schedule = max(schedules_of(method.recipe | recipe), key=lambda each: each.max_steps)
    if schedule.batch_size < ranks.count:
        idle = "`batch_size=%d` leaves some of the %d ranks idle in training; %s"
        _log.warning(idle, schedule.batch_size, ranks.count, "all share validation and testing")
    trial = _only_trial(data, method)
    trial.check()
    looked_up = oov_model is None and not (data.vectors or "").startswith(PREFIX)
    if may_use_cpu and looked_up and ranks.count == 1 and _quicker_on_cpu(method, trial, schedule):
        device = torch.device("cpu")
    inputs = open_inputs(data, trial.documents, device)
    if oov_model is not None:
        inputs.vectors = _filled(inputs.vectors, oov_model, trial, device)
    options = method.options(inputs, {"variant": data.variant or "released"})
    fitting = Fitting(method, options, inputs, trial.split, trial.task, recipe, trial.seed)
    bound = fitting.examined().fit(
        checkpoint=out / _CHECKPOINT,
        sharded=True,
        progress=lambda report: progress(
            report.steps, schedule.max_steps, f"best validation {report.best_accuracy:.1%}"
        ),
    )
    _save(TrainedModel.of(bound, trial.split, trial.task), out, overwrite, inform)
    return _tested(bound, trial, progress)


def evaluate_saved(
    folder: Path,
    data: DataEntry,
    *,
    model: str | None,
    part: str | None,
    even: bool,
    oov_model: Path | None,
    checkpoint: Path | None,
    details: bool,
    export_episodes: Path | None,
    export_predictions: Path | None,
    overwrite: bool,
    device: torch.device,
    progress: Progress,
) -> Run:
    """Test the model in `folder` on episodes like those of its training, but for `data`'s sizes."""
    read = [folder, oov_model, *named_files(data)]
    written = {"--export-episodes": export_episodes, "--export-predictions": export_predictions}
    # A checkpoint grows in place, and refuses by itself any file that is not its own.
    check_outputs({"--checkpoint": checkpoint, **written}, read, overwrite=True)
    check_outputs(written, overwrite=overwrite)
    trained = TrainedModel.load(folder)
    method = trained.method(model, data.head)
    trial = _trial_like_training(trained, data, method, part, even)
    if trial.documents.fingerprint == trained.data["fingerprint"]:
        classes = classes_of(trial.sampler())
        if seen := classes & set(trained.split.indices(trial.documents, "train")):
            warning = "%d of these %d classes trained the model, so this is not few-shot accuracy"
            _log.warning(warning, len(seen), len(classes))
    vectors: Any = data.vectors
    if filler := oov_model or (trained.vectors or {}).get("oov", {}).get("name"):
        vectors = _filled(trained.open_vectors(vectors), filler, trial, device)
    bound = trained.bound(trial.documents, method, vectors, data.encoder, data.features, device)
    inputs, first, journal = bound.inputs, Ranks.of(True).first, None
    if export_episodes is not None and first:
        trial.write(export_episodes)
    if checkpoint is not None:
        used = [method.settings, method.code, inputs.contents(method.reads), backend_of(device)]
        key = fingerprint_json([trained.fingerprint, used, trial.key])
        journal = Journal(checkpoint, f"{key} {software()}")
        if first:
            journal.discard_unless_from(software())
    return _tested(bound, trial, progress, details, journal=journal, predictions=export_predictions)


def _trial_like_training(
    trained: TrainedModel, data: DataEntry, method: Method, part: str | None, even: bool
) -> Trial:
    if data.episode_list is not None:
        if drawn := ("splits" if data.splits else part and "part"):
            raise InputError(f"`episode_list=` sets the episodes, so leave out `{drawn}=`")
        return _only_trial(data, method)
    task = replace(trained.task, queries=None) if data.query else trained.task
    if even:
        task = replace(task, queries=None, dirichlet=None, unseen=0, groups=None)
    saved = {"splits": trained.split.to_dict(), "groups": task.groups and task.groups.name}
    settings = msgspec.structs.replace(data, **saved | given(data, *saved))
    trial = replace(_only_trial(settings, method, task), part=part or "test")
    other_data = trial.documents.fingerprint != trained.data["fingerprint"]
    if other_data and not data.splits and part != "all":
        advice = 'for other data, give `splits=` or `part="all"`'
        _log.warning("the model's class split was made for %s; %s", trained.data["name"], advice)
    return trial


def _only_trial(data: DataEntry, method: Method, task: Task | None = None) -> Trial:
    (trials,) = open_trials(data, method.needs_text, task)
    return only_split(trials, data.splits)


def _quicker_on_cpu(method: Method, trial: Trial, schedule: Schedule) -> bool:
    """Whether training on looked-up word vectors ends on a CPU before a GPU has got going."""
    documents, task = trial.documents, trial.task
    fused = method.native and schedule.is_plain_adam and not schedule.sizes("train")
    if not fused or method.settings or task.uneven or documents.spans is not None:
        return False
    sample = documents.raw[:: 1 + len(documents) // 1000]
    length = statistics.fmean(len(text.split()) for text in sample)
    episodes = schedule.max_steps * schedule.batch_size
    return episodes * task.way * (task.shot + task.query) * length <= _FEW_TOKENS


def _filled(vectors: Any, oov_model: storage.PathLike, trial: Trial, device: torch.device) -> Any:
    from fastfs.oov.filling import fill_missing_words  # here, because it is slow to import

    return fill_missing_words(vectors, oov_model, trial.documents.texts, device)


def _tested(
    model: BoundModel, trial: Trial, progress: Progress, details: bool = False, **options: Any
) -> Run:
    total = trial.episodes * (1 + trial.resamples)
    options["progress"] = lambda done: progress(done, total, "testing")
    run, found = evaluate_run(model, trial, sharded=True, by_class=details, **options)
    if run.accuracy is None:
        raise InputError(
            "no episode could be solved: the vectors or features hold NaN, or are too large "
            "for float32"
        )
    if details:
        return replace(run, **class_details([trial], found.accuracies[None, None], [found]))
    return run


def _save(trained: TrainedModel, out: Path, overwrite: bool, inform: Callable[[str], None]) -> None:
    """Save the model. An interrupted run replaces none that finished or validated better."""
    run, first = trained.training, Ranks.of(True).first
    if run["interrupted"] and storage.model_files(out):
        held = TrainedModel.load(out).training
        if not held["interrupted"] or held["best_accuracy"] > run["best_accuracy"]:
            inform(f"Interrupted. The model in {out} stays; repeat the command to resume")
            raise KeyboardInterrupt
    if first:
        _check_unfinished(out, overwrite)  # another run may have ended meanwhile
        trained.save(out)
    if "sweep" in run:
        chosen = trained.head | {name: run[name] for name in run["sweep"][0].get("recipe", ())}
        settings = ", ".join(f"{name}={value}" for name, value in chosen.items())
        inform(f"Chose {settings} on the validation classes")
    if run["steps"] or run["best_accuracy"] or run["interrupted"]:
        how = "Interrupted" if run["interrupted"] else "Stopped"
        best = f"step {run['best_step']:,} (validation {run['best_accuracy']:.1%})"
        inform(f"{how} at step {run['steps']:,}. Saved the weights of {best} in {out}")
    else:
        inform(f"There was nothing to train. Saved the model in {out}")
    if run["interrupted"]:
        raise KeyboardInterrupt
    for path in out.glob(_CHECKPOINT.replace(".", "*.")) if first else ():
        remove_checkpoint(path)  # a sweep has one for each candidate


def _check_unfinished(out: Path, overwrite: bool) -> None:
    """Refuse a folder that holds a model, unless an interrupted run left it."""
    held = not overwrite and storage.model_files(out)
    if held and not TrainedModel.load(out).training["interrupted"]:
        storage.check_no_model(out)
