"""fastfs oov embed: vectors for a text's unknown words."""

from typing import Annotated, Any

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
from fastfs.errors import InputError

LeastCount = Annotated[
    int, typer.Option(min=1, help="Leave out new words that occur less often than this.")
]
Numbers = Annotated[bool, typer.Option(help="Count numbers, such as 3.75, among the new words.")]
Compounds = Annotated[
    bool, typer.Option("--compounds", help="Keep words with hyphens, such as IL-2, whole.")
]


def embed(
    model_dir: ModelDir,
    text_file: TextFile,
    words: Annotated[
        list[str] | None, typer.Argument(help="Words or phrases. Default: every unknown word.")
    ] = None,
    morphology: Spelling = True,
    max_contexts: MaxContexts = 64,
    min_count: LeastCount = 1,
    numbers: Numbers = True,
    compounds: Compounds = False,
    listing: Annotated[
        bool, typer.Option("--list", help="Print the new words and their counts, and no vectors.")
    ] = False,
    vectors: Moved = None,
    pretokenized: Pretokenized = False,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Print vectors for words of a text, as word2vec text.

    \b
    Examples, with a model from `fastfs oov train`:
      fastfs oov embed model notes.txt --min-count 3 --no-numbers --compounds --list
      fastfs oov embed model notes.txt --min-count 3 --no-numbers --compounds > new.vec
    """
    from fastfs.oov.files import read_texts

    if listing and words:
        raise InputError("--list finds the words itself; leave it out, or name no words")
    model = load_model(model_dir, vectors, device)
    texts = read_texts([text_file], encoding=encoding, pretokenized=pretokenized)
    choice: dict[str, Any] = {"min_count": min_count, "numbers": numbers, "compounds": compounds}
    none = "Every word of the text has a vector already"
    none += "." if min_count == 1 and numbers else ", apart from any that were left out."
    if listing:
        if not (counts := model.new_words(texts, **choice)):
            inform(none)
        emit(counts, "\n".join(f"{word}\t{count}" for word, count in counts.items()), as_json)
        return
    found = model.embed(
        texts, words or None, morphology=morphology, max_contexts=max_contexts, **choice
    )
    if not found.words:
        inform(none)
    rows = dict(zip(found.words, found.table.tolist(), strict=True))
    emit(rows, "" if as_json else "".join(found.word2vec_lines()).rstrip("\n"), as_json)
