"""fastfs oov embed: vectors for a text's unknown words."""

from typing import Annotated

import typer

from fastfs.cli.common import Device, Encoding, Json, Seed, emit, inform
from fastfs.cli.oov.common import (
    MaxContexts,
    ModelDir,
    Moved,
    Pretokenized,
    Spelling,
    TextFile,
    load_model,
)


def embed(
    model_dir: ModelDir,
    text_file: TextFile,
    words: Annotated[
        list[str] | None, typer.Argument(help="Words or phrases. Default: every unknown word.")
    ] = None,
    morphology: Spelling = True,
    max_contexts: MaxContexts = 64,
    vectors: Moved = None,
    pretokenized: Pretokenized = False,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Print vectors for words of a text, as word2vec text."""
    from fastfs.oov.files import read_texts

    model = load_model(model_dir, vectors, device)
    texts = read_texts([text_file], encoding=encoding, pretokenized=pretokenized)
    found = model.embed(texts, words or None, morphology=morphology, max_contexts=max_contexts)
    if not found.words:
        inform("Every word of the text has a vector already.")
    rows = dict(zip(found.words, found.table.tolist(), strict=True))
    emit(rows, "" if as_json else "".join(found.word2vec_lines()).rstrip("\n"), as_json)
