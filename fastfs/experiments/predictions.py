"""Each query's predicted class as a CSV file, written while the episodes are scored."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from fastfs import storage
from fastfs.episodes import VariableBatch
from fastfs.episodes.evaluation.running import Receiver
from fastfs.text import Documents, write_csv


@contextmanager
def predictions_file(
    path: storage.PathLike | None, documents: Documents, *, writes: bool = True
) -> Iterator[bool | Receiver]:
    """What to give `evaluate` as its `predictions`. The file appears when the block ends well.

    Rows and labels are as the data file has them. An unsolved episode's predictions are empty.
    All ranks must ask for the predictions, though only one `writes` them.
    """
    if path is None or not writes:
        yield path is not None and (lambda *_: None)
        return
    distinct, codes = documents.labels.unique(return_inverse=True)  # as a sampler has them
    cells = [_cell(documents.classes[label]) for label in distinct.tolist()] + [""]
    labels, numbers = codes.tolist(), documents.rows
    with storage.atomic_write(path) as file:
        write_csv(file, ["episode", "row", "label", "predicted"], [])

        def receive(first: int, batch: VariableBatch, predicted: Tensor) -> None:
            real = batch.query >= 0
            columns = torch.stack(
                [first + real.nonzero()[:, 0], batch.query[real], predicted[real]]
            )
            file.writelines(
                f"{episode},{numbers[row]},{cells[labels[row]]},{cells[code]}\n"
                for episode, row, code in zip(*columns.tolist(), strict=True)
            )

        yield receive


def _cell(label: str) -> str:
    """Spell a label as `write_csv` does after the first column."""
    write_csv(line := io.StringIO(), ["0", label], [])
    return line.getvalue()[2:-1]
