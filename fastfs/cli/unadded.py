"""The guard that keeps --out off labels that a person typed, and has not yet added."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastfs import storage
from fastfs.cli import common
from fastfs.errors import InputError

if TYPE_CHECKING:
    from fastfs.text.files.labelled import Entry, LabelReader


def check_no_work_is_lost(
    out: Path,
    model: Any,
    reader: "LabelReader",
    encoding: str = "utf-8",
    scored: Sequence[tuple[str, Any]] | None = None,
) -> None:
    """Refuse to write over a person's labels that the classifier has not been given.

    With the `scored` texts and labels, only a change to one of those counts.
    """
    from fastfs.classify.examples import plain_text
    from fastfs.classify.lessons import unlearned

    lost = unlearned(_typed_in(out, reader, encoding), [*model.examples.listed(), *(scored or ())])
    if scored is not None:
        texts = {plain_text(text) for text, _ in scored}
        lost = [each for each in lost if plain_text(each.text) in texts]
    if lost:
        raise InputError(
            f"{out} holds labels of yours that the classifier lacks ({len(lost):,}), the first in "
            f"row {lost[0].number}; give it to `fastfs fit --add`, delete it, or choose another "
            "--out"
        )


def is_outdated(out: Path, model_dir: Path, file: str | None = None) -> bool:
    """Whether a list of labels is older than its sources, and so may differ without an edit."""
    sources = [*storage.model_files(model_dir), Path(file or "")]
    changed = max(each.stat().st_mtime for each in sources if each.is_file())
    return out.is_file() and out.stat().st_mtime < changed


def _typed_in(out: Path, reader: "LabelReader", encoding: str) -> list["Entry"]:
    """It may be any file at all, and Excel may have saved it in another encoding."""
    from fastfs.text.files.labelled import LabelColumns
    from fastfs.text.files.sheet import Sheet

    encodings = [encoding, "utf-8", "cp1252", "latin-1"] if out.suffix != ".xlsx" else [encoding]
    tries = dict.fromkeys(product([reader.text_column, None], encodings)) if out.is_file() else ()
    for column, each in tries:
        with suppress(InputError), common.without_warnings():
            sheet = Sheet.read(out, LabelColumns(column, reader.label_column, labelled=False), each)
            # Beside a guess, a label that is no correction is the guess, or came from the input.
            return [
                entry
                for row, entry in zip(sheet.used, reader.entries(sheet), strict=True)
                if entry.origin == "correction" or row.get("guess") in (None, "")
                if entry.text
            ]
    return []
