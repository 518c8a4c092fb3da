"""Word vectors with their missing words inferred by HiCE."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import torch

from fastfs import storage
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_files
from fastfs.oov.embedder import Embedder
from fastfs.oov.saving import read_folder
from fastfs.text import Vectors, VectorSource
from fastfs.text.tokenizer import Text
from fastfs.text.vectors.filled import FilledVectors


def fill_missing_words(
    vectors: object, model: storage.PathLike, texts: Sequence[Text], device: torch.device
) -> FilledVectors:
    """`vectors`, and the words of `texts` that still have none, inferred from their uses there."""
    if not isinstance(vectors, VectorSource):
        raise InputError("`oov_model=` fills in static word vectors: give them with `vectors=`")
    config, _ = read_folder(model)
    if config.vectors.fingerprint != vectors.fingerprint:
        raise InputError(
            f"{model} infers words for other vectors than {vectors.name}; "
            "train it on these with `fastfs oov train`"
        )
    hice = Embedder.load(model, vectors=vectors.name, device=device)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "no known word stands near")  # usual in short texts
        found = hice.embed(vectors.tokenizer.split(texts))
    earlier = vectors if isinstance(vectors, FilledVectors) else FilledVectors(vectors)
    new = {word: row for word, row in found.index.items() if word not in earlier.inferred.index}
    table = torch.cat([earlier.inferred.table, found.table[list(new.values())]])
    checksum = fingerprint_files([Path(model, "config.json")])  # it names the weights' own
    origin = {"name": str(Path(model).absolute()), "fingerprint": checksum, "words": len(table)}
    return FilledVectors(
        earlier.source, Vectors([*earlier.inferred.words, *new], table), oov=origin
    )
