"""fastfs export"""

from pathlib import Path
from typing import Annotated

import typer

from fastfs.cli import common
from fastfs.cli.classifiers import ModelDir, Opening
from fastfs.cli.groups import spreads_groups


@spreads_groups
def export(
    model_dir: ModelDir,
    out: Annotated[Path, typer.Option(help="A new or empty folder, or an earlier export.")],
    *,
    opening: Opening,
    as_json: common.Json = False,
) -> None:
    """Write a folder to hand on. It predicts offline, and holds none of your texts.

    \b
    Example, after `fastfs fit demo --out model`:
      fastfs export model --out shipped
    """
    classes = opening.folder(model_dir).export(out)
    summary = f"Exported to {out}, with its encoder and without its texts."
    common.emit({"out": str(out), "classes": classes}, summary, as_json)
