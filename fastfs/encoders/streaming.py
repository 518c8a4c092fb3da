"""A file of texts to a .npy file of vectors, in memory that does not grow with its length."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice

import numpy as np
import torch

from fastfs import storage
from fastfs.encoders.sentence import SentenceEncoder
from fastfs.episodes.ranks import Ranks
from fastfs.errors import InputError

_TEXTS_A_RANK = 1024
_CHARS_A_CHUNK = 2**23


@contextmanager
def counted(texts: Iterable[str]) -> Iterator[tuple[int, Iterator[str]]]:
    """Their number, and the texts again. A bad row is then found before any text is encoded."""
    with tempfile.TemporaryFile("w+", encoding="utf-8") as spool:
        count = 0
        for text in texts:
            spool.write(json.dumps(text, ensure_ascii=False) + "\n")
            count += 1
        spool.seek(0)
        yield count, map(json.loads, spool)


def write_vectors(
    encoder: SentenceEncoder,
    texts: Iterator[str],
    count: int,
    path: storage.PathLike,
    ranks: Ranks,
    progress: Callable[[int], None],
) -> None:
    """Every rank is given all `count` texts and encodes its share. The first writes the file."""
    header = {"descr": "<f4", "fortran_order": False, "shape": (count, encoder.dim)}
    with storage.atomic_write(path, "wb") if ranks.first else nullcontext() as file:
        if file is not None:
            np.lib.format.write_array_header_1_0(file, header)
        done, own = 0, slice(ranks.rank, None, ranks.count)
        while chunk := _take(texts, _TEXTS_A_RANK * ranks.count):
            vectors = torch.zeros(len(chunk), encoder.dim, dtype=torch.float32)
            vectors[own] = encoder.encode(chunk[own]).cpu()
            if not ranks.add_up(vectors).isfinite().all():
                raise InputError(f"{encoder.name} gives vectors that are not finite")
            if file is not None:
                file.write(vectors.numpy().data)
            progress(done := done + len(chunk))


def _take(texts: Iterator[str], most: int) -> list[str]:
    chunk, size = [], 0
    for text in islice(texts, most):
        chunk.append(text)
        if (size := size + len(text)) >= _CHARS_A_CHUNK:
            break
    return chunk
