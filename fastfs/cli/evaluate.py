"""fastfs eval"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from fastfs.cli import common
from fastfs.cli.common import Device, Encoding, Json, LabelColumnName, Seed, TextColumnName
from fastfs.cli.outputs import check_outputs
from fastfs.cli.train import Data, Episodes, Features, OovModel, SkipSmall

_AS_TRAINED = "Default: as in training."


def evaluate(
    model_dir: Annotated[Path, typer.Argument(help="A folder that `fastfs train` saved.")],
    data: Data,
    splits: Annotated[
        str | None, typer.Option(help=f"A JSON file or a split's name. {_AS_TRAINED}")
    ] = None,
    part: Annotated[
        Literal["test", "val", "train", "all"], typer.Option(help="The classes to draw from.")
    ] = "test",
    episodes: Episodes = 1000,
    way: Annotated[int | None, typer.Option(min=2, help=_AS_TRAINED)] = None,
    shot: Annotated[int | None, typer.Option(min=1, help=_AS_TRAINED)] = None,
    query: Annotated[int | None, typer.Option(min=1, help=_AS_TRAINED)] = None,
    skip_small: SkipSmall = False,
    vectors: Annotated[
        str | None, typer.Option(help="Where the model's vectors are, if they have moved.")
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(help="Where the model's sentence encoder is, if it has moved.")
    ] = None,
    features: Features = None,
    oov_model: OovModel = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="A file from which a killed or longer run resumes.")
    ] = None,
    text_column: TextColumnName = None,
    label_column: LabelColumnName = None,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Report a trained model's accuracy over episodes, with a 95% interval."""
    from fastfs import text
    from fastfs.methods import Task, TrainedModel, report

    read = (model_dir, data, splits, vectors, encoder, features, oov_model)
    check_outputs({"--checkpoint": checkpoint}, read)
    trained = TrainedModel.load(model_dir)
    documents = text.read_documents(
        data, text_column=text_column, label_column=label_column, encoding=encoding
    )
    task = Task(
        way=way or trained.task.way,
        shot=shot or trained.task.shot,
        query=query or trained.task.query,
        skip_small=skip_small or trained.task.skip_small,
    )
    split = text.read_split(splits) if splits else trained.split
    with common.ranks_on(device) as chosen, common.progress("evaluating", episodes) as update:
        if not splits and part != "all" and documents.fingerprint != trained.data["fingerprint"]:
            common.inform(
                f"warning: the model's class split was made for {trained.data['name']}; "
                "for other data, give --splits or --part all"
            )
        used, filled = trained.vectors or {}, None
        if filler := oov_model or used.get("oov", {}).get("name"):
            from fastfs.oov.filling import fill_missing_words

            words = trained.open_vectors(vectors)
            filled = fill_missing_words(words, filler, documents.texts, chosen)
            trained.vectors = used | filled.identity_details
        module = trained.bind(
            documents, vectors=filled or vectors, encoder=encoder, features=features, device=chosen
        )
        trial = report.Trial(documents, split, task, episodes, seed, chosen, part, features)
        found = report.assess(
            trained, module, trial, progress=update, checkpoint=checkpoint, sharded=True
        )
    common.emit(found.to_json(), str(found), as_json)
