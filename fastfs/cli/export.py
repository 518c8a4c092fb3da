"""fastfs export"""

from pathlib import Path
from typing import Annotated

import typer

from fastfs.cli import common
from fastfs.cli.classifiers import ModelDir, MovedEncoder, Vectors
from fastfs.cli.common import Device, Json, Seed


def export(
    model_dir: ModelDir,
    out: Annotated[Path, typer.Option(help="A new or empty folder, or an earlier export.")],
    encoder: MovedEncoder = None,
    vectors: Vectors = None,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Write a folder to hand on. It predicts offline, and holds none of your texts.

    \b
    Example, after `fastfs fit demo --out model`:
      fastfs export model --out shipped
    """
    from fastfs.classify import exporting, saving

    chosen = common.pick_device(device)
    exporting.check_target(out)
    model, settings, _ = saving.load(model_dir, encoder=encoder, vectors=vectors, device=chosen)
    exporting.export(out, model, settings)
    summary = f"Exported to {out}, with its encoder and without its texts."
    common.emit({"out": str(out), "classes": model.examples.classes}, summary, as_json)
