"""One task, scored for a model and for every baseline that its training left the means for."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from fastfs.errors import InputError
from fastfs.oov.benchmarks import baselines
from fastfs.oov.benchmarks.baselines import Method
from fastfs.oov.benchmarks.scores import Score
from fastfs.oov.benchmarks.tagging import Tagging
from fastfs.oov.benchmarks.tasks import Chimera, HeldOut, Nonce, RareWords, Task
from fastfs.oov.embedder import Embedder
from fastfs.oov.files import index_texts, read_texts
from fastfs.oov.hice.training import Progress
from fastfs.oov.space import Space
from fastfs.storage import PathLike

TASKS = ("held-out", "chimera", "nonce", "crw", "tagging")


@dataclass(frozen=True)
class Report:
    """`scores[method][column]`, and why each baseline that is `missing` could not run."""

    summary: str
    scores: dict[str, dict[str, Score]]
    missing: dict[str, str]


def no_vectors(space: Space) -> Method:
    return lambda contexts: torch.zeros(len(contexts), space.table.shape[1])


def available_baselines(
    space: Space, task: Task, trained: Collection[str], seed: int
) -> tuple[dict[str, Method], dict[str, str]]:
    methods: dict[str, Method] = {"zeros": no_vectors(space)} if isinstance(task, Tagging) else {}
    missing = {}
    if "output" in space.extras:
        methods["word2vec"] = baselines.Word2Vec(space, seed=seed)
        methods["nonce2vec"] = baselines.Nonce2Vec(space, seed=seed)
    else:
        reason = "it needs skip-gram's output vectors; train without --vectors"
        missing = {"word2vec": reason, "nonce2vec": reason}
    if not task.spelled:
        missing["FastText"] = "this task shows no spelling"
    elif "subwords" not in space.extras:
        missing["FastText"] = "train with --fasttext"
    else:
        methods["FastText"] = baselines.FastText(space)
        by_count = (
            space.vectors.words[row] for row in space.counts.argsort(descending=True).tolist()
        )
        words = [word for word in by_count if word.lower() in trained][: baselines.FASTTEXT_WORDS]
        methods["FastText, fitted for rank"] = baselines.FastText.for_rank(space, words)
    methods["additive"] = baselines.Additive(space)
    methods["additive, no stop words"] = baselines.Additive(space, **baselines.NO_STOP_WORDS)
    methods["a la carte"] = baselines.ALaCarte(space, space.extras["alacarte"])
    return methods, missing


def evaluate(
    model: Embedder,
    task: str,
    path: PathLike | Sequence[PathLike],
    *,
    encoding: str | None = None,
    pretokenized: bool = False,
    min_count: int = 50,
    seed: int = 0,
    progress: Progress | None = None,
) -> Report:
    """Score `model` beside the baselines. Words that it was trained on are left out.

    `pretokenized`, `min_count` and several paths are for "held-out". The encoding is UTF-8
    unless named, but Latin-1 for Chimera, as that set is published.
    """
    if task not in TASKS:
        raise InputError(f"the task must be one of {', '.join(TASKS)}; got {task!r}")
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    if len(paths) != 1 and task != "held-out":
        raise InputError(f"{task} takes one path, not {len(paths)}")
    space, trained, first = model._space, model._record.trained, Path(paths[0])
    encoding = encoding or ("latin-1" if task == "chimera" else "utf-8")
    prepared: Task
    if task == "held-out":
        texts = read_texts(paths, encoding=encoding, pretokenized=pretokenized)
        text = index_texts(texts, model.tokenizer)
        prepared = HeldOut(space, text, trained=trained, min_count=min_count, seed=seed)
    elif task == "chimera":
        prepared = Chimera(space, first, encoding=encoding)
    elif task == "nonce":
        prepared = Nonce(space, first, trained=trained, encoding=encoding)
    elif task == "crw":
        prepared = RareWords(space, first, trained=trained, encoding=encoding, seed=seed)
    else:
        device = model.network.table.device
        prepared = Tagging(space, first, encoding=encoding, seed=seed, device=device)

    methods, missing = available_baselines(space, prepared, trained, seed)
    if model.network.characters is not None and prepared.spelled:
        methods["HiCE, no spelling"] = partial(model.infer, morphology=False)
    methods["HiCE"] = model.infer
    scores: dict[str, dict[str, Score]] = {}
    for name, method in methods.items():
        if progress:
            progress(len(scores), name)
        scores[name] = prepared.score(method)
    return Report(prepared.summary, scores, missing)
