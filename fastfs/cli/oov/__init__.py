"""fastfs oov: vectors for words that a vector set lacks."""

import typer

from fastfs.cli.oov import adapt, add_tokens, embed, evaluate, explain, train

_HELP = """Infer vectors for unseen words from a few sentences.

\b
Example:
  fastfs oov train corpus.txt --vectors glove.txt --max-steps 500 --out model
  fastfs oov embed model notes.txt > new.vec
"""

app = typer.Typer(help=_HELP, no_args_is_help=True)
app.command("train")(train.train)
app.command("adapt")(adapt.adapt)
app.command("embed")(embed.embed)
app.command("explain")(explain.explain)
app.command("add-tokens")(add_tokens.add_tokens)
app.command("eval")(evaluate.evaluate)
