"""fastfs oov explain: a word's neighbours, and where the model looked."""

from dataclasses import asdict
from typing import Annotated

import typer

from fastfs.cli.common import Json, Seed, emit
from fastfs.cli.groups import spreads_groups
from fastfs.cli.oov.common import Inference, NewWords, Reading, SavedModel, TextFile


@spreads_groups
def explain(
    saved: SavedModel,
    text_file: TextFile,
    word: Annotated[str, typer.Argument(help="The word or phrase to explain.")],
    inference: Inference,
    choice: NewWords,
    reading: Reading,
    neighbours: Annotated[int, typer.Option(min=1, help="Nearest words to list.")] = 10,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Show a word's neighbours, and where the model looked.

    The neighbours are the nearest known words, and the nearest of the text's new words.

    \b
    Example, with a model from `fastfs oov train`, and notes that use the word IL-2:
      fastfs oov explain model notes.txt IL-2 --compounds --min-count 3
    """
    model, texts = saved.load(), reading.texts([text_file])
    found = model.explain(texts, word, neighbours=neighbours, **vars(inference), **vars(choice))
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
