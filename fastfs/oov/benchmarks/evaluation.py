"""One task, scored for a model and for every baseline that its training left the means for."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import torch

from fastfs.arguments import as_list, at_least, checks_types
from fastfs.errors import InputError
from fastfs.oov.benchmarks import baselines, intrinsic
from fastfs.oov.benchmarks.intrinsic import Benchmark, HeldOut, Predictor, Setup
from fastfs.oov.benchmarks.scores import Score
from fastfs.oov.benchmarks.tagging import Tagging
from fastfs.oov.contexts import TextIndex
from fastfs.oov.embedder import Embedder
from fastfs.oov.files import index_texts, read_texts
from fastfs.oov.hice.targets import Draws, Episodes
from fastfs.oov.hice.training import Progress
from fastfs.oov.space import Space
from fastfs.storage import PathLike

VALIDATED = 400  # words that are ranked at the end of training
_PATH = str | os.PathLike
_FROM_ONE_PATH: dict[str, Callable[[Setup, PathLike], Benchmark]] = {
    "chimera": intrinsic.Chimera,
    "nonce": intrinsic.Nonce,
    "crw": intrinsic.RareWords,
    "tagging": Tagging,
}


@dataclass(frozen=True)
class Report:
    """A task's `scores[method][column]`, and why each baseline that is `missing` could not run."""

    summary: str
    scores: dict[str, dict[str, Score]]
    missing: dict[str, str]


def no_vectors(space: Space) -> Predictor:
    return lambda contexts: torch.zeros(len(contexts), space.table.shape[1])


def available_baselines(setup: Setup, spelled: bool) -> tuple[dict[str, Predictor], dict[str, str]]:
    space, seed = setup.space, setup.seed
    methods: dict[str, Predictor] = {}
    missing = {}
    if "output" in space.extras:
        methods["word2vec"] = baselines.Word2Vec(space, seed=seed)
        methods["nonce2vec"] = baselines.Nonce2Vec(space, seed=seed)
    else:
        reason = "it needs skip-gram's output vectors; train without `vectors=`"
        missing = {"word2vec": reason, "nonce2vec": reason}
    if not spelled:
        missing["FastText"] = "this task shows no spelling"
    elif "subwords" not in space.extras:
        missing["FastText"] = "train with `fasttext=True`"
    else:
        methods["FastText"] = baselines.FastText(space)
        by_count = (space.vectors.words[i] for i in space.counts.argsort(descending=True).tolist())
        words = [w for w in by_count if w.lower() in setup.trained][: baselines.FASTTEXT_WORDS]
        methods["FastText, fitted for rank"] = baselines.FastText.for_rank(space, words)
    methods["additive"] = baselines.Additive(space)
    methods["additive, no stop words"] = baselines.Additive(space, **baselines.NO_STOP_WORDS)
    methods["a la carte"] = baselines.ALaCarte(space, space.extras["alacarte"])
    return methods, missing


def validation_mrr(
    model: Embedder, text: TextIndex, words: Sequence[str], shots: int, **others: Predictor
) -> dict[str, float]:
    """The mean reciprocal rank of some of `words`, from up to 4 of their `shots` contexts."""
    space, sizes = model._space, Draws(VALIDATED, shots=min(shots, 4), radius=baselines.RADIUS)
    contexts, rows = Episodes.of_text(text, words, space.index, sizes).draw(0)
    fitted = model.provenance.trained - {word.lower() for word in words}
    # Only FastText reads spellings, through gensim, which a model that has been saved may lack.
    methods, _ = available_baselines(Setup(space, fitted), spelled=bool(find_spec("gensim")))
    return {
        name: float((1 / space.ranks(predict(contexts), rows)).mean())
        for name, predict in {"HiCE": model.infer, **others, **methods}.items()
    }


@checks_types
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
    min_count, seed = at_least("min_count", min_count, 0), at_least("seed", seed, -(2**63))
    paths = as_list("path", [path] if isinstance(path, _PATH) else path, _PATH, "a path")
    encoding = encoding or ("latin-1" if task == "chimera" else "utf-8")
    device = model.network.table.device
    setup = Setup(model._space, model.provenance.trained, encoding, seed, device)
    if task == "held-out":
        texts = read_texts(paths, encoding=encoding, pretokenized=pretokenized)
        prepared: Benchmark = HeldOut(setup, index_texts(texts, model.tokenizer), min_count)
    elif task not in _FROM_ONE_PATH:
        raise InputError(f"the task is one of held-out, {', '.join(_FROM_ONE_PATH)}; got {task!r}")
    elif len(paths) != 1:
        raise InputError(f"{task} takes one path, not {len(paths)}")
    else:
        prepared = _FROM_ONE_PATH[task](setup, paths[0])
    methods, missing = available_baselines(setup, prepared.spelled)
    if isinstance(prepared, Tagging):
        methods = {"zeros": no_vectors(setup.space)} | methods
    if model.network.spells and prepared.spelled:
        methods["HiCE, no spelling"] = partial(model.infer, morphology=False)
    methods["HiCE"] = model.infer
    scores: dict[str, dict[str, Score]] = {}
    for name, method in methods.items():
        if progress:
            progress(len(scores), name)
        scores[name] = prepared.score(method)
    return Report(prepared.summary, scores, missing)
