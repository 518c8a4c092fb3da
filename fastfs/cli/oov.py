"""fastfs oov: vectors for words that a vector set lacks."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

import fastfs
from fastfs.cli.common import Device, Encoding, Json, Seed, emit, inform, pick_device, progress
from fastfs.cli.flags import flags_of, with_flags
from fastfs.cli.outputs import check_outputs
from fastfs.errors import InputError

app = typer.Typer(help="Infer vectors for unseen words from a few sentences.", no_args_is_help=True)

_WEIGHTS = {"mixed": {}, "cosine": {"contrastive": 0.0}, "contrastive": {"cosine": 0.0}}

ModelDir = Annotated[Path, typer.Argument(help="A folder made by `oov train` or `oov adapt`.")]
Corpus = Annotated[list[str], typer.Argument(help="Text files, or folders of *.txt files.")]
TextFile = Annotated[str, typer.Argument(help="A sentence or paragraph a line; - for stdin.")]
Out = Annotated[Path, typer.Option(help="The folder to save the model in.")]
Moved = Annotated[str | None, typer.Option(help="Where the model's vectors are, if they moved.")]
Pretokenized = Annotated[
    bool, typer.Option("--pretokenized", help="Split the text at white space only, and keep case.")
]
Spelling = Annotated[bool, typer.Option(help="Show the model each word's spelling.")]
MaxContexts = Annotated[int, typer.Option(help="Use at most this many occurrences of a word.")]
MaxSteps = Annotated[int, typer.Option(help="Optimiser steps.")]
BatchSize = Annotated[int, typer.Option(help="Words a step.")]
Rate = Annotated[float, typer.Option(help="The peak learning rate.")]
MinCount = Annotated[int, typer.Option(help="Use words that occur at least this often.")]
Bf16 = Annotated[bool, typer.Option("--bf16", help="Multiply in bfloat16, if that is fast here.")]


@contextmanager
def _notes() -> Iterator[None]:
    """Show the library's notes on its stages as plain lines on stderr, not as warnings."""

    def divert(note: logging.LogRecord) -> bool:
        inform(note.getMessage())
        return False

    log = logging.getLogger("fastfs.oov")
    log.setLevel(logging.INFO)
    log.addFilter(divert)
    try:
        yield
    finally:
        log.removeFilter(divert)


def _load(folder: Path, vectors: str | None, device: str) -> "fastfs.oov.Embedder":
    return fastfs.oov.Embedder.load(folder, vectors=vectors, device=pick_device(device))


def _report_training(model: "fastfs.oov.Embedder", out: Path, as_json: bool) -> None:
    history = model.provenance.history
    first, best = history.losses[0][1], history.best_loss
    value = {"out": str(out), "steps": history.step, "best_step": history.best_step}
    text = (
        f"Validation loss {first:.4f} at the start, {best:.4f} at step {history.best_step} "
        f"of {history.step}. Saved in {out}."
    )
    emit({**value, "first_loss": first, "best_loss": best}, text, as_json)


@app.command()
def train(
    corpus: Corpus,
    out: Out,
    vectors: Annotated[
        str | None, typer.Option(help="A vector file or folder. Default: train skip-gram first.")
    ] = None,
    max_steps: MaxSteps = 10_000,
    loss: Annotated[
        Literal["mixed", "cosine", "contrastive"], typer.Option(help="The paper's is cosine.")
    ] = "mixed",
    linear_path: Annotated[bool, typer.Option(help="The paper has no linear path.")] = True,
    morphology: Annotated[
        Literal["concat", "gate", "none"], typer.Option(help="How spelling joins the contexts.")
    ] = "concat",
    shots: Annotated[str, typer.Option(help="Contexts a word: a range, or one number.")] = "1-10",
    blocks: Annotated[int, typer.Option(help="Transformer blocks in each of the 2 stacks.")] = 1,
    heads: Annotated[int, typer.Option(help="Attention heads.")] = 2,
    dropout: Annotated[float, typer.Option(help="Dropout on the residual branches.")] = 0.0,
    batch: BatchSize = 64,
    rate: Rate = 4e-3,
    min_count: MinCount = 16,
    exclude: Annotated[
        list[Path] | None, typer.Option(help="Never train on a word that begins a line here.")
    ] = None,
    dim: Annotated[int, typer.Option(help="Width of the skip-gram vectors.")] = 100,
    fasttext: Annotated[
        bool, typer.Option("--fasttext", help="Also train the FastText baseline, for eval.")
    ] = False,
    bf16: Bf16 = False,
    pretokenized: Pretokenized = False,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Train HiCE on a corpus. Run it again to resume after an interruption."""
    from fastfs.oov.files import read_first_words, read_texts

    if not (limits := re.fullmatch(r"(\d+)(?:-(\d+))?", shots)):
        raise InputError(f"--shots must be a number or a range such as 1-10; got {shots!r}")
    config = fastfs.oov.HiCEConfig(
        blocks=blocks, heads=heads, dropout=dropout, morphology=morphology, linear_path=linear_path
    )
    with _notes(), progress("Training", max_steps) as update:
        model = fastfs.oov.train(
            read_texts(corpus, encoding=encoding, pretokenized=pretokenized),
            vectors=vectors,
            out=out,
            config=config,
            objective=fastfs.oov.Objective(**_WEIGHTS[loss]),
            max_steps=max_steps,
            batch=batch,
            rate=rate,
            shots=(int(limits[1]), int(limits[2] or limits[1])),
            min_count=min_count,
            exclude=read_first_words(exclude or (), encoding),
            dim=dim,
            fasttext=fasttext,
            bf16=bf16,
            seed=seed,
            device=pick_device(device),
            progress=update,
        )
    _report_training(model, out, as_json)


@app.command()
def adapt(
    model_dir: ModelDir,
    new_corpus: Corpus,
    out: Out,
    method: Annotated[Literal["maml", "finetune"], typer.Option(help="How to adapt.")] = "maml",
    second_order: Annotated[
        bool, typer.Option("--second-order", help="Differentiate through MAML's inner steps.")
    ] = False,
    max_steps: MaxSteps = 200,
    batch: BatchSize = 64,
    rate: Rate = 5e-4,
    inner_steps: Annotated[int, typer.Option(help="MAML's steps on source episodes.")] = 4,
    inner_rate: Annotated[float, typer.Option(min=0, help="Their learning rate.")] = 5e-4,
    min_count: MinCount = 6,
    bf16: Bf16 = False,
    vectors: Moved = None,
    pretokenized: Pretokenized = False,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Adapt a model to text from another domain."""
    from fastfs.oov.files import read_texts

    check_outputs({"--out": out}, [model_dir])
    model = _load(model_dir, vectors, device)
    with progress("Adapting", max_steps) as update:
        model = fastfs.oov.adapt(
            model,
            read_texts(new_corpus, encoding=encoding, pretokenized=pretokenized),
            out=out,
            method=method,
            second_order=second_order,
            max_steps=max_steps,
            batch=batch,
            rate=rate,
            inner_steps=inner_steps,
            inner_rate=inner_rate,
            min_count=min_count,
            bf16=bf16,
            seed=seed,
            progress=update,
        )
    _report_training(model, out, as_json)


@app.command()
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

    model = _load(model_dir, vectors, device)
    texts = read_texts([text_file], encoding=encoding, pretokenized=pretokenized)
    found = model.embed(texts, words or None, morphology=morphology, max_contexts=max_contexts)
    if not found.words:
        inform("Every word of the text has a vector already.")
    rows = dict(zip(found.words, found.table.tolist(), strict=True))
    emit(rows, "" if as_json else "".join(found.word2vec_lines()).rstrip("\n"), as_json)


@app.command()
def explain(
    model_dir: ModelDir,
    text_file: TextFile,
    word: Annotated[str, typer.Argument(help="The word or phrase to explain.")],
    neighbours: Annotated[int, typer.Option(min=1, help="Nearest words to list.")] = 10,
    morphology: Spelling = True,
    max_contexts: MaxContexts = 64,
    vectors: Moved = None,
    pretokenized: Pretokenized = False,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Show a word's nearest neighbours, and the attention over words and sentences."""
    from fastfs.oov.files import read_texts

    model = _load(model_dir, vectors, device)
    texts = read_texts([text_file], encoding=encoding, pretokenized=pretokenized)
    found = model.explain(
        texts, word, neighbours=neighbours, morphology=morphology, max_contexts=max_contexts
    )
    lines = [f"Nearest to {word}:", *(f"  {c:.3f}  {name}" for name, c in found.neighbours)]
    if found.sentences:
        lines.append("\nSentences by weight, with the shares of their three heaviest words:")
    for weight, tokens in found.sentences:
        least = min(sorted(share for _, share in tokens)[-3:])
        marked = (f"[{t} {s:.0%}]" if s >= least and s > 0 else t for t, s in tokens)
        lines.append(f"  {weight:4.0%}  {' '.join(marked)}")
    emit(asdict(found), "\n".join(lines), as_json)


@app.command("eval")
def evaluate(
    model_dir: ModelDir,
    task: Annotated[
        Literal["held-out", "chimera", "nonce", "crw", "tagging"], typer.Argument(metavar="TASK")
    ],
    path: Annotated[list[str], typer.Argument(help="The task's folder or file.")],
    min_count: Annotated[int, typer.Option(help="held-out: the rarest words to test.")] = 50,
    vectors: Moved = None,
    pretokenized: Pretokenized = False,
    encoding: Annotated[str | None, typer.Option(help="Default: UTF-8; chimera: Latin-1.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score a model beside the baselines. TASK is held-out, chimera, nonce, crw or tagging."""
    from fastfs.oov.benchmarks.scores import markdown_table

    model = _load(model_dir, vectors, device)
    with progress("Scoring", None) as update:
        report = fastfs.oov.evaluate(
            model,
            task,
            path,
            encoding=encoding,
            pretokenized=pretokenized,
            min_count=min_count,
            seed=seed,
            progress=update,
        )
    scores = {
        method: {name: {"value": s.value, "interval": s.interval} for name, s in row.items()}
        for method, row in report.scores.items()
    }
    flags = flags_of(typer.main.get_command(app), ["train"])
    missing = {name: with_flags(why, flags) for name, why in report.missing.items()}
    lines = [f"{report.summary}. ± is half a 95% bootstrap interval.\n"]
    lines += [markdown_table(report.scores), *(f"No {m}: {why}." for m, why in missing.items())]
    value = {"task": task, "summary": report.summary, "scores": scores, "missing": missing}
    emit(value, "\n".join(lines), as_json)
