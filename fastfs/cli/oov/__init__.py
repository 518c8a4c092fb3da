"""fastfs oov: vectors for words that a vector set lacks."""

import typer

from fastfs.cli.oov import adapt, add_tokens, embed, evaluate, explain, train
from fastfs.cli.sections import add_command

_HELP = """Infer vectors for unseen words from a few sentences.

\b
Example:
  fastfs oov train corpus.txt --vectors glove.txt --max-steps 500 --out model
  fastfs oov embed model notes.txt > new.vec
"""

app = typer.Typer(help=_HELP, no_args_is_help=True)
add_command(app, "train", train.train, "--out --vectors --max-minutes --max-steps")
add_command(app, "adapt", adapt.adapt, "--out --method --max-steps")
add_command(app, "embed", embed.embed, "--list --min-count --numbers --compounds")
add_command(app, "explain", explain.explain, "--neighbours --min-count --numbers --compounds")
add_command(app, "add-tokens", add_tokens.add_tokens, "--out --words-file")
add_command(app, "eval", evaluate.evaluate, "--min-count --pretokenized --encoding")
