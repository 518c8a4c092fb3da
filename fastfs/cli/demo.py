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
    """Train and test the signature model on a small, model-written sample of support messages."""
    from fastfs import text
    from fastfs.episodes import Schedule, evaluate
    from fastfs.methods import Task, TrainedModel, report

    chosen, task = common.pick_device(device), Task(way=5, shot=5, query=15)
    documents = text.read_documents("demo")
    split = task.random_split(documents, seed)
    common.inform(
        f"{len(documents)} model-written support messages. Training on {len(split.train)} intents "
        f"and testing on {len(split.test)} others, with the vectors of {vectors}."
    )
    with common.progress("training", _STEPS) as update:
        trained, module = TrainedModel.train(
            documents,
            split,
            text.open_vectors(vectors),
            task=task,
            schedule=Schedule(max_steps=_STEPS),
            seed=seed,
            device=chosen,
            progress=lambda run: update(run.steps, f"best validation {run.best_accuracy:.1%}"),
        )
    if trained.training["interrupted"]:
        raise typer.Exit(130)
    began = time.perf_counter()
    record = report.assess(
        trained,
        module,
        documents,
        split=split,
        part="test",
        task=task,
        episodes=_EPISODES,
        seed=seed,
        device=chosen,
    )
    record["seconds"] = time.perf_counter() - began
    sampler = task.sampler(documents, split, "test", seed)
    means = module.get_buffer("means")  # with the lam that the model starts from
    record["baseline_accuracy"] = evaluate(means, sampler, episodes=_EPISODES, lam=0.1).mean
    lines = [
        report.summary(record),
        f"Those episodes took {record['seconds']:.1f} s on {record['backend']} kernels.",
        f"Mean word vectors with ridge score {record['baseline_accuracy']:.2%}; chance is 20%.",
    ]
    common.emit(record, "\n".join(lines), as_json)
