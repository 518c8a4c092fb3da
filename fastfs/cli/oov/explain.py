"""fastfs oov explain: a word's neighbours, and where the model looked."""

from dataclasses import asdict
from typing import Annotated

import typer

from fastfs.cli.common import Device, Encoding, Json, Seed, emit
from fastfs.cli.oov.common import (
    MaxContexts,
    ModelDir,
    Moved,
    Pretokenized,
    Spelling,
    TextFile,
    load_model,
)
from fastfs.cli.oov.embed import Compounds, LeastCount, Numbers


def explain(
    model_dir: ModelDir,
    text_file: TextFile,
    word: Annotated[str, typer.Argument(help="The word or phrase to explain.")],
    neighbours: Annotated[int, typer.Option(min=1, help="Nearest words to list.")] = 10,
    morphology: Spelling = True,
    max_contexts: MaxContexts = 64,
    min_count: LeastCount = 1,
    numbers: Numbers = True,
    compounds: Compounds = False,
    vectors: Moved = None,
    pretokenized: Pretokenized = False,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Show a word's neighbours, and where the model looked.

    The neighbours are the nearest known words, and the nearest of the text's new words.

    \b
    Example, with a model from `fastfs oov train`, and notes that use the word IL-2:
      fastfs oov explain model notes.txt IL-2 --compounds --min-count 3
    """
    from fastfs.oov.files import read_texts

    model = load_model(model_dir, vectors, device)
    texts = read_texts([text_file], encoding=encoding, pretokenized=pretokenized)
    found = model.explain(
        texts,
        word,
        neighbours=neighbours,
        morphology=morphology,
        max_contexts=max_contexts,
        min_count=min_count,
        numbers=numbers,
        compounds=compounds,
    )
    lines = [f"Nearest to {word}:", *(f"  {c:.3f}  {name}" for name, c in found.neighbours)]
    if found.new_neighbours:
        lines.append("\nNearest among the text's new words:")
        lines += [f"  {c:.3f}  {name}" for name, c in found.new_neighbours]
    if found.sentences:
        lines.append("\nSentences by weight, with the shares of their three heaviest words:")
    for weight, tokens in found.sentences:
        least = min(sorted(share for _, share in tokens)[-3:])
        marked = (f"[{t} {s:.0%}]" if s >= least and s > 0 else t for t, s in tokens)
        lines.append(f"  {weight:4.0%}  {' '.join(marked)}")
    emit(asdict(found), "\n".join(lines), as_json)
