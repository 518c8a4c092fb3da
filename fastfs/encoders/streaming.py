"""A file of texts to a .npy file of vectors, in memory that does not grow with its length."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fastfs import storage
from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL, SentenceEncoder
from fastfs.episodes.ranks import Ranks, launched
from fastfs.errors import InputError
from fastfs.text.documents import read_texts

_TEXTS_A_RANK = 1024
_CHARS_A_CHUNK = 2**23


def embed_file(
    file: storage.PathLike,
    out: Path,
    progress: Callable[[str, int], AbstractContextManager[Any]],
    *,
    name: str = DEFAULT_SENTENCE_MODEL,
    long: Any = "truncate",
    text_column: str | None = None,
    encoding: str = "utf-8",
    **options: Any,
) -> tuple[SentenceEncoder, int, int]:
    """Write a file's vectors. Gives the encoder, and how many texts there are and were cut."""
    if out.suffix.lower() != ".npy":
        raise InputError(f"`out=` must end in .npy; got {out}")
    if file == "-" and launched():
        raise InputError("every rank reads the texts, so give a file in place of stdin")
    with tempfile.TemporaryFile("w+", encoding="utf-8") as spool:
        count = 0  # and a bad row is found before any text is encoded
        for text in read_texts(file, text_column, encoding):
            spool.write(json.dumps(text, ensure_ascii=False) + "\n")
            count += 1
        spool.seek(0)
        ranks, encoder = Ranks.of(sharded=True), SentenceEncoder(name, long=long, **options)
        options["precision"] = (
            "int8" if ranks.agree(int(encoder.precision == "int8")) else "float32"
        )
        if options["precision"] != encoder.precision:  # "auto" may differ on another machine
            encoder = SentenceEncoder(name, long=long, **options)
        with progress("encoding", count) as update:
            _write_vectors(encoder, map(json.loads, spool), count, out, ranks, update)
    return encoder, count, int(ranks.add_up(torch.tensor(encoder.truncated)))


def _write_vectors(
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
