"""fastfs train"""

from pathlib import Path
from typing import Annotated, Any

import typer

from fastfs.cli import common
from fastfs.cli.common import (
    Device,
    Encoding,
    Json,
    LabelColumnName,
    Long,
    Precision,
    Seed,
    TextColumnName,
)
from fastfs.cli.episodes import (
    Dirichlet,
    GroupsName,
    HeadSettings,
    Lam,
    Queries,
    Unseen,
    head_settings,
    size,
)
from fastfs.episodes import Schedule
from fastfs.errors import InputError
from fastfs.overwriting import check_outputs

Data = Annotated[
    str, typer.Argument(help="A file of texts and labels, or the name banking77 or demo.")
]
Episodes = Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="Test episodes.")]
SkipSmall = Annotated[
    bool, typer.Option("--skip-small", help="Leave out classes with under shot + query rows.")
]
EncoderName = Annotated[
    str | None,
    typer.Option(help="The sentence model of those that read one. Default: all-MiniLM-L6-v2."),
]
Features = Annotated[
    Path | None, typer.Option(help="A .npy or .safetensors file with a row for each document.")
]
OovModel = Annotated[
    Path | None, typer.Option(help="A HiCE model, to infer the words that the vectors lack.")
]

_CHECKPOINT = "checkpoint.safetensors"


def train(
    data: Data,
    out: Annotated[Path, typer.Option(help="The folder to save the model in.")],
    vectors: Annotated[
        str | None,
        typer.Option(
            help="Word vectors: a file, a folder, or a Hugging Face model's name; "
            "contextual:MODEL for an encoder's outputs."
        ),
    ] = None,
    splits: Annotated[
        str | None, typer.Option(help="A JSON file or a split's name. Default: drawn from --seed.")
    ] = None,
    model: Annotated[
        str,
        typer.Option(
            help="signatures, signatures-plus, or parts as in idf+ridge or file.py:Name+ridge."
        ),
    ] = "signatures",
    head: HeadSettings = None,
    lam: Lam = None,
    encoder: EncoderName = None,
    features: Features = None,
    oov_model: OovModel = None,
    variant: Annotated[
        str, typer.Option(help="released (the authors' code) or paper.")
    ] = "released",
    way: Annotated[
        Any, typer.Option(parser=str, metavar="N", help="Classes in an episode, or a range: 3-5.")
    ] = 5,
    shot: Annotated[
        Any, typer.Option(parser=str, metavar="N", help="Support rows of each class, or a range.")
    ] = 5,
    query: Annotated[int, typer.Option(min=1, help="Query rows of each class.")] = 25,
    queries: Queries = None,
    dirichlet: Dirichlet = None,
    unseen: Unseen = None,
    groups: GroupsName = None,
    skip_small: SkipSmall = False,
    max_steps: Annotated[int, typer.Option(min=0, help="Stop by this step.")] = Schedule.max_steps,
    batch_size: Annotated[
        int | None,
        typer.Option(
            min=1, max=2**16, metavar="N", help="Episodes per step. Default: 1; 10 for MAML."
        ),
    ] = None,
    learning_rate: Annotated[
        float, typer.Option(help="Adam's learning rate.")
    ] = Schedule.learning_rate,
    patience: Annotated[
        int, typer.Option(min=1, help="Stop after this many validations without gain.")
    ] = Schedule.patience,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, help="Cut texts here for word vectors. Default: no cut.")
    ] = None,
    min_count: Annotated[int, typer.Option(min=1, help="Rarer words get a zero vector.")] = 1,
    episodes: Episodes = 1000,
    text_column: TextColumnName = None,
    label_column: LabelColumnName = None,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
    precision: Precision = None,
    long: Long = None,
    overwrite: common.Overwrite = False,
) -> None:
    """Train a model on episodes, and test it on other classes.

    An episode is a small task with --way classes and --shot labelled rows per class.
    The model is saved in --out. A run that was killed resumes when it is started again.
    A finished model there is replaced only with --overwrite.

    \b
    Example:
      fastfs train demo --model sentence+ridge --shot 1-5 --query 10 --dirichlet 2 --out runs/demo
    """
    from fastfs import storage
    from fastfs.encoders.contextual import PREFIX, open_word_vectors
    from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL, SentenceEncoder
    from fastfs.episodes.ranks import Ranks
    from fastfs.episodes.resume import remove_checkpoint
    from fastfs.methods import Task, TrainedModel, report
    from fastfs.methods.data import open_documents, open_groups, open_split
    from fastfs.methods.placement import quicker_on_cpu
    from fastfs.methods.trained import KIND
    from fastfs.methods.user.adapters import as_method

    storage.check_writable(out, KIND)
    check_outputs({"--out": out}, [data, vectors, splits, encoder, features, oov_model, groups])
    _check_unfinished(out, overwrite)
    with common.ranks_on(device) as chosen:
        method = as_method(model, vectors=vectors, encoder=encoder, features=features)
        method, ranks = method.with_only(head_settings(head, lam)), Ranks.of(True)
        if (precision or long) and "encoder" not in method.reads:
            raise InputError(f"{method.name} reads no encoder, so leave out --precision and --long")
        task = Task(
            way=size("--way", way, 2),
            shot=size("--shot", shot, 1),
            query=query,
            skip_small=skip_small,
            queries=queries,
            dirichlet=dirichlet,
            unseen=unseen or 0,
            groups=open_groups(groups, data, encoding),
        )
        schedule = Schedule(
            max_steps=max_steps,
            batch_size=batch_size or method.learner.batch_size,
            learning_rate=learning_rate,
            patience=patience,
        )
        if schedule.batch_size < ranks.count:
            common.inform(
                f"warning: --batch-size {schedule.batch_size} leaves some of the {ranks.count} "
                "ranks idle in training; all share validation and testing"
            )
        columns = {"text_column": text_column, "label_column": label_column}
        documents = open_documents(data, needs_text=method.needs_text, encoding=encoding, **columns)
        split = open_split(splits, documents) if splits else task.random_split(documents, seed)
        looked_up = oov_model is None and not (vectors or "").startswith(PREFIX)
        if looked_up and ranks.count == 1:
            small = quicker_on_cpu(method, documents, task, schedule)
            chosen = common.pick_device(device, small=small)
        trial = report.Trial(documents, split, task, episodes, seed, chosen)
        trial.sampler()  # fail now, not after training
        words = None if vectors is None else open_word_vectors(vectors, device=chosen)
        if oov_model is not None:
            from fastfs.oov.filling import fill_missing_words

            words = fill_missing_words(words, oov_model, documents.texts, chosen)
        sentences: str | SentenceEncoder | None = encoder
        if precision or long:
            sentences = SentenceEncoder(
                encoder or DEFAULT_SENTENCE_MODEL,
                precision=precision or "auto",
                long=long or "mean",
                device=chosen,
            )

        with common.progress("training", max_steps) as update:
            trained, module = TrainedModel.train(
                documents,
                split,
                words,
                model=method,
                options={"variant": variant},
                encoder=sentences,
                features=features,
                task=task,
                schedule=schedule,
                max_tokens=max_tokens,
                min_count=min_count,
                seed=seed,
                device=chosen,
                progress=lambda run: update(run.steps, f"best validation {run.best_accuracy:.1%}"),
                checkpoint=out / _CHECKPOINT,
                sharded=True,
            )
        if trained.training["interrupted"] and _holds_more(out, trained.training):
            common.inform(f"Interrupted. The model in {out} stays; repeat the command to resume")
            raise typer.Exit(130)
        if ranks.first:
            _check_unfinished(out, overwrite)  # another run may have ended meanwhile
            trained.save(out)
        if "sweep" in trained.training:
            settings = ", ".join(f"{name}={value}" for name, value in trained.head.items())
            common.inform(f"Chose {settings} on the validation classes")
        common.inform(_how_it_went(trained.training, out))
        if trained.training["interrupted"]:
            raise typer.Exit(130)
        for path in out.glob(_CHECKPOINT.replace(".", "*.")) if ranks.first else ():
            remove_checkpoint(path)  # a sweep has one for each candidate
        with common.progress("testing", episodes) as update:
            method = method.with_settings(trained.head)
            found = report.assess(
                trained, module, trial, progress=update, sharded=True, method=method
            )
    common.emit(found.to_json(), str(found), as_json)


def _check_unfinished(out: Path, overwrite: bool) -> None:
    """Refuse a folder that holds a model, unless an interrupted run left it."""
    from fastfs import storage
    from fastfs.methods import TrainedModel

    held = not overwrite and storage.model_files(out)
    if held and not TrainedModel.load(out).training["interrupted"]:
        storage.check_no_model(out)


def _holds_more(out: Path, run: dict[str, Any]) -> bool:
    """Whether `out` holds a finished model, or an unfinished one that validated better."""
    from fastfs.methods import TrainedModel

    if not (out / "config.json").exists():
        return False
    held = TrainedModel.load(out).training
    return not held["interrupted"] or held["best_accuracy"] > run["best_accuracy"]


def _how_it_went(run: dict[str, Any], out: Path) -> str:
    if not (run["steps"] or run["best_accuracy"] or run["interrupted"]):
        return f"There was nothing to train. Saved the model in {out}"
    return (
        f"{'Interrupted' if run['interrupted'] else 'Stopped'} at step {run['steps']:,}. Saved the "
        f"weights of step {run['best_step']:,} (validation {run['best_accuracy']:.1%}) in {out}"
    )
