"""fastfs score"""

from pathlib import Path
from typing import Annotated

import typer

from fastfs.cli import classifiers, common
from fastfs.cli.classifiers import CorrectedFile, Declining, ModelDir, Opening, given, label_reader
from fastfs.cli.groups import spreads_groups


@spreads_groups
def score(
    model_dir: ModelDir,
    file: Annotated[
        str | None,
        typer.Argument(
            help="Texts and labels, as for `fit`. Default: the examples, each left out in turn."
        ),
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Also write the result as a page.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="Write the texts that are probably mislabelled, to correct and give to "
            f"`fit --add`: {classifiers.TABLE_FORMS}."
        ),
    ] = None,
    *,
    declining: Declining,
    reading: CorrectedFile,
    opening: Opening,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Show how good a classifier is.

    The tables cover each class, the commonest confusions, thresholds and doubtful labels.

    \b
    Example, after `fastfs fit demo --out model`:
      fastfs score model --html report.html --out doubtful.xlsx
    """
    settings = given(**vars(declining))
    found, rows = opening.folder(model_dir).score(
        file, label_reader(reading), out=out, html=html, overwrite=overwrite, **settings
    )
    record = found.as_dict()
    for suspect, row in zip(record["suspects"], rows or (), strict=False):
        suspect["row"] = row
    classifiers.use_utf8()
    common.emit(record, "" if as_json else found.as_text(), as_json)
    for path in filter(None, (html, out)):
        common.inform(f"Wrote {path}.")
