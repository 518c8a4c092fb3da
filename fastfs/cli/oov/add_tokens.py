"""fastfs oov add-tokens: new tokens for a transformer."""

from pathlib import Path
from typing import Annotated

import typer

from fastfs.cli.common import Device, Encoding, Json, Seed, emit, pick_device
from fastfs.cli.oov.common import MaxContexts, TextFile, notes
from fastfs.errors import InputError


def add_tokens(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help="A transformer's hub name or folder.")],
    text_file: TextFile,
    out: Annotated[Path, typer.Option(help="A new folder for the model and its tokenizer.")],
    words: Annotated[list[str] | None, typer.Argument(help="Words or phrases to add.")] = None,
    words_file: Annotated[
        str | None, typer.Option(help="A file of words, one per line. Text after a tab is ignored.")
    ] = None,
    max_contexts: MaxContexts = 64,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Give a transformer a token for each new word.

    The token's vector is inferred from the word's spelling and from the sentences that use it.

    \b
    Examples:
      fastfs oov add-tokens distilbert/distilgpt2 notes.txt semaglutide IL-2 --out gpt2-notes
      fastfs oov add-tokens all-MiniLM-L6-v2 notes.txt --words-file words.txt --out minilm-notes
    """
    from fastfs.oov.files import read_word_list
    from fastfs.oov.tokens.folders import save_with_tokens
    from fastfs.text import read_lines

    if text_file == words_file == "-":
        raise InputError("stdin can give the text or the words, but not both")
    words = [*(words or ()), *(read_word_list(words_file, encoding) if words_file else ())]
    if not words:
        raise InputError("there are no words to add; name some, or list them in --words-file")
    texts, chosen = read_lines(text_file, encoding=encoding), pick_device(device)
    with notes(context):
        ids, before, added = save_with_tokens(model, out, words, texts, max_contexts, chosen)
    text = f"Tokens added: {added:,}, to the {before:,} that there were. Saved in {out}."
    emit({"out": str(out), "added": added, "ids": ids}, text, as_json)
