"""fastfs train"""

from pathlib import Path
from typing import Annotated

import typer

from fastfs.cli import common
from fastfs.cli.common import Device, Encoding, Json, LabelColumnName, Seed, TextColumnName
from fastfs.episodes import Schedule

Data = Annotated[
    str, typer.Argument(help="A file of texts and labels, or the name banking77 or demo.")
]
Episodes = Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="Test episodes.")]
SkipSmall = Annotated[
    bool, typer.Option("--skip-small", help="Leave out classes with under shot + query rows.")
]


def train(
    data: Data,
    vectors: Annotated[
        str, typer.Option(help="Word vectors: a file, a folder, or a Hugging Face model's name.")
    ],
    out: Annotated[Path, typer.Option(help="The folder to save the model in.")],
    splits: Annotated[
        str | None, typer.Option(help="A JSON file or a split's name. Default: drawn from --seed.")
    ] = None,
    model: Annotated[str, typer.Option(help="The model to train.")] = "signatures",
    variant: Annotated[
        str, typer.Option(help="released (the authors' code) or paper.")
    ] = "released",
    way: Annotated[int, typer.Option(min=2, help="Classes in an episode.")] = 5,
    shot: Annotated[int, typer.Option(min=1, help="Support rows of each class.")] = 5,
    query: Annotated[int, typer.Option(min=1, help="Query rows of each class.")] = 25,
    skip_small: SkipSmall = False,
    max_steps: Annotated[int, typer.Option(min=0, help="Stop by this step.")] = Schedule.max_steps,
    batch_size: Annotated[
        int, typer.Option(min=1, help="Episodes in a step.")
    ] = Schedule.batch_size,
    learning_rate: Annotated[float, typer.Option(help="Adam's.")] = Schedule.learning_rate,
    patience: Annotated[
        int, typer.Option(min=1, help="Stop after this many validations without gain.")
    ] = Schedule.patience,
    max_tokens: Annotated[int, typer.Option(min=1, help="Cut documents at this length.")] = 500,
    min_count: Annotated[int, typer.Option(min=1, help="Rarer words get a zero vector.")] = 1,
    episodes: Episodes = 1000,
    text_column: TextColumnName = None,
    label_column: LabelColumnName = None,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Meta-train a classifier, save it, and report its accuracy on the test classes."""
    from fastfs import storage, text
    from fastfs.classify import Task, TrainedModel, report

    chosen = common.pick_device(device)
    storage.check_writable(out)
    task = Task(way=way, shot=shot, query=query, skip_small=skip_small)
    schedule = Schedule(
        max_steps=max_steps, batch_size=batch_size, learning_rate=learning_rate, patience=patience
    )
    documents = text.read_documents(
        data, text_column=text_column, label_column=label_column, encoding=encoding
    )
    split = text.read_split(splits) if splits else task.random_split(documents, seed)
    task.sampler(documents, split, "test", seed)  # fail now, not after training

    with common.progress("training", max_steps) as update:
        trained, module = TrainedModel.train(
            documents,
            split,
            text.open_vectors(vectors),
            model=model,
            options={"variant": variant},
            task=task,
            schedule=schedule,
            max_tokens=max_tokens,
            min_count=min_count,
            seed=seed,
            device=chosen,
            progress=lambda run: update(run.steps, f"best validation {run.best_accuracy:.1%}"),
        )
    trained.save(out)
    run = trained.training
    common.inform(
        f"{'Interrupted' if run['interrupted'] else 'Stopped'} at step {run['steps']:,}. Saved the "
        f"weights of step {run['best_step']:,} (validation {run['best_accuracy']:.1%}) in {out}"
    )
    if run["interrupted"]:
        raise typer.Exit(130)
    with common.progress("testing", episodes) as update:
        record = report.assess(
            trained,
            module,
            documents,
            split=split,
            part="test",
            task=task,
            episodes=episodes,
            seed=seed,
            device=chosen,
            progress=update,
        )
    common.emit(record, report.summary(record), as_json)
