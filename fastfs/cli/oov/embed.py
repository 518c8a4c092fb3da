"""fastfs oov embed: vectors for a text's unknown words."""

from typing import Annotated

import typer

from fastfs.cli.common import Json, Seed, emit, inform
from fastfs.cli.groups import spreads_groups
from fastfs.cli.oov.common import Inference, NewWords, Reading, SavedModel, TextFile
from fastfs.errors import InputError


@spreads_groups
def embed(
    saved: SavedModel,
    text_file: TextFile,
    inference: Inference,
    choice: NewWords,
    reading: Reading,
    words: Annotated[
        list[str] | None, typer.Argument(help="Words or phrases. Default: every unknown word.")
    ] = None,
    listing: Annotated[
        bool, typer.Option("--list", help="Print the new words and their counts, and no vectors.")
    ] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Print vectors for words of a text, as word2vec text.

    \b
    Examples, with a model from `fastfs oov train`:
      fastfs oov embed model notes.txt --min-count 3 --no-numbers --compounds --list
      fastfs oov embed model notes.txt --min-count 3 --no-numbers --compounds > new.vec
    """
    if listing and words:
        raise InputError("--list finds the words itself; leave it out, or name no words")
    model, texts = saved.load(), reading.texts([text_file])
    none = "Every word of the text has a vector already"
    every = choice.min_count == 1 and choice.numbers
    none += "." if every else ", apart from any that were left out."
    if listing:
        if not (counts := model.new_words(texts, **vars(choice))):
            inform(none)
        emit(counts, "\n".join(f"{word}\t{count}" for word, count in counts.items()), as_json)
        return
    found = model.embed(texts, words or None, **vars(inference), **vars(choice))
    if not found.words:
        inform(none)
    rows = dict(zip(found.words, found.table.tolist(), strict=True))
    emit(rows, "" if as_json else "".join(found.word2vec_lines()).rstrip("\n"), as_json)
