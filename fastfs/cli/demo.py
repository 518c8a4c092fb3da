"""fastfs demo"""

import time
from typing import Annotated

import typer

from fastfs.cli import common
from fastfs.cli.common import Device, Json, Seed

_STEPS, _EPISODES = 2000, 10_000


def demo(
    vectors: Annotated[
        str, typer.Option(help="Word vectors: a file, a folder, or a Hugging Face model's name.")
    ] = "sentence-transformers/all-MiniLM-L6-v2",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Train and test the signature model on a small sample.

    The sample is 750 model-written support messages that come with fastfs.

    \b
    Example:
      fastfs demo --seed 1
    """
    from fastfs import text
    from fastfs.episodes import evaluate
    from fastfs.experiments.fitting import Fitting
    from fastfs.experiments.task import Task
    from fastfs.experiments.testing import evaluate_run
    from fastfs.experiments.trials import Trial
    from fastfs.methods.inputs import Inputs
    from fastfs.methods.registry import Method

    chosen, task = common.pick_device(device, small=True), Task(way=5, shot=5, query=15)
    documents = text.read_documents("demo")
    split = task.random_split(documents, seed)
    common.inform(
        f"{len(documents)} model-written support messages. Training on {len(split.train)} intents "
        f"and testing on {len(split.test)} others, with the vectors of {vectors}."
    )
    inputs = Inputs(documents, text.open_vectors(vectors), device=chosen)
    method, recipe = Method.parse("signatures"), {"max_steps": _STEPS}
    fitting = Fitting(method, method.options(inputs, {}), inputs, split, task, recipe, seed)
    with common.progress("training", _STEPS) as update:
        model = fitting.fit(
            progress=lambda run: update(run.steps, f"best validation {run.best_accuracy:.1%}")
        )
    if model.training["interrupted"]:
        raise typer.Exit(130)
    trial = Trial(documents=documents, split=split, task=task, episodes=_EPISODES, seed=seed)
    began = time.perf_counter()
    found, _ = evaluate_run(model, trial)
    seconds = time.perf_counter() - began
    means = model.module.get_buffer("means")  # with the lam that the model starts from
    baseline = evaluate(means, trial.sampler().to(chosen), episodes=_EPISODES, lam=0.1).mean
    lines = [
        str(found),
        f"Those episodes took {seconds:.1f} s on {found.backend} kernels.",
        f"Mean word vectors with ridge score {baseline:.2%}; chance is 20%.",
    ]
    record = found.to_json() | {"seconds": seconds, "baseline_accuracy": baseline}
    common.emit(record, "\n".join(lines), as_json)
