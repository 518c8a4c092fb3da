"""The intrinsic evaluations: held-out words, Chimera, definitional nonces and CRW."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from fastfs.errors import InputError
from fastfs.oov.benchmarks.baselines import RADIUS
from fastfs.oov.benchmarks.scores import Score, spearman
from fastfs.oov.contexts import Contexts, TextIndex, join_runs, offsets_of
from fastfs.oov.files import matching, only_one, parse_number, read_composed, read_fields
from fastfs.oov.hice.targets import MAX_COUNT, TEST, Draws, Episodes, bucket, well_observed
from fastfs.oov.space import Space
from fastfs.storage import PathLike

Predictor = Callable[[Contexts], torch.Tensor]  # HiCE or a baseline; it gives [words, dim]
MARKER = "___"
SHOTS = (2, 4, 6)


@dataclass(frozen=True)
class Setup:
    """What every benchmark is built from, beside its files."""

    space: Space
    trained: Collection[str] = ()  # in lower case; these words are not evaluated
    encoding: str = "utf-8"
    seed: int = 0
    device: torch.device | str = "cpu"


class Benchmark(ABC):
    """An evaluation whose contexts are drawn once, and are then the same for every method."""

    text: TextIndex  # what a model may adapt to
    summary: str
    spelled = True

    @abstractmethod
    def score(self, predict: Predictor) -> dict[str, Score]: ...


def _usable(words: Iterable[str], trained: Collection[str]) -> list[str]:
    usable = [word for word in dict.fromkeys(words) if word.lower() not in trained]
    if not usable:
        raise InputError(
            "no word can be evaluated: each lacks a vector, is too rare, or was a training target "
            "(exclude a benchmark's words when you train the model)"
        )
    return usable


def _marked_contexts(
    space: Space, passages: Sequence[Sequence[list[str]]], spellings: Sequence[str]
) -> Contexts:
    """A context for each marker in each passage; a passage is a word's list of sentences."""
    text = TextIndex(sentence for passage in passages for sentence in passage)
    positions, _ = text.find([MARKER])
    rows = text.rows(space.index)
    shots = torch.tensor([sum(s.count(MARKER) for s in passage) for passage in passages])
    return Contexts(spellings, text.windows(positions, RADIUS, rows), offsets_of(shots))


def _mark(sentence: str, word: str = MARKER) -> list[str]:
    """Tokens with `word` masked. A glued marker is cut loose, and a lost one goes in the middle."""
    tokens = sentence.lower().replace(MARKER, f" {MARKER} ").split()
    tokens = join_runs(tokens, word.split(), MARKER)
    if MARKER not in tokens:
        tokens.insert(len(tokens) // 2, MARKER)
    return tokens


class HeldOut(Benchmark):
    """Words that have a vector but were never targets: the cosine with it, and its rank."""

    def __init__(
        self, setup: Setup, text: TextIndex, min_count: int, buckets: range = TEST, draws: int = 1
    ) -> None:
        def is_held_out(word: str) -> bool:
            return bucket(word) in buckets and int(space.counts[space.index[word]]) <= MAX_COUNT

        space, min_count = setup.space, max(min_count, SHOTS[-1])
        text = space.unseen(text)
        observed = well_observed(text, space.index, min_count)
        words = _usable(filter(is_held_out, observed), setup.trained)
        sizes = Draws(batch=len(words), shots=SHOTS[-1], radius=RADIUS, seed=setup.seed)
        episodes = Episodes.of_text(text, words, space.index, sizes)
        self.space, self.text, self.words = space, text, words
        self.draws = [episodes.draw(step) for step in range(draws)]
        self.summary = (
            f"{len(words):,} held-out words that occur {min_count} times or more, "
            f"ranked among {len(space.table):,}"
        )

    def score(self, predict: Predictor) -> dict[str, Score]:
        cosine, mrr = {}, {}
        for shots in SHOTS:
            total = torch.zeros(len(self.words), 2)
            for contexts, rows in self.draws:
                vectors = predict(contexts.first(shots))
                cosines = (F.normalize(vectors, dim=1) * self.space.unit[rows]).sum(1)
                both = [cosines, 1 / self.space.ranks(vectors, rows)]
                total += torch.stack(both, 1)[rows.argsort()]
            by_word = (total / len(self.draws)).numpy()
            cosine[f"cosine K={shots}"] = Score.of(by_word[:, 0])
            mrr[f"MRR K={shots}"] = Score.of(by_word[:, 1])
        return cosine | mrr


@dataclass
class _Trial:
    name: str
    is_test: bool
    sentences: list[list[str]]
    probes: list[int]
    ratings: list[float]


class Chimera(Benchmark):
    """Spearman between human ratings and cosines with a trial's probes. No spelling is shown."""

    spelled = False

    def __init__(self, setup: Setup, folder: PathLike) -> None:
        self.space = setup.space
        self.trials = {shots: self._read(folder, shots, setup.encoding) for shots in SHOTS}
        names = [[trial.name for trial in trials] for trials in self.trials.values()]
        self.is_test = np.array([trial.is_test for trial in self.trials[SHOTS[0]]])
        if any(each != names[0] for each in names):
            raise InputError(f"{folder}: the files for 2, 4 and 6 sentences list different trials")
        if not self.is_test.any():
            raise InputError(f"{folder}: no test trial has two probes with vectors")
        distinct = {tuple(s): None for t in self.trials.values() for u in t for s in u.sentences}
        self.text = TextIndex(distinct)
        self.summary = f"{self.is_test.sum()} test trials, of {len(self.is_test)} in all"

    def _read(self, folder: PathLike, shots: int, encoding: str) -> list[_Trial]:
        trials = []
        for part in ("train", "test"):
            path = only_one(matching(folder, f"l{shots}.*{part}*"))
            for place, (name, passage, words, numbers) in read_fields(path, 4, encoding):
                probes = [word.strip() for word in words.split(",")]
                ratings = [parse_number(number, place) for number in numbers.split(",")]
                if len(probes) != len(ratings):
                    raise InputError(f"{place}: {len(probes)} probes, but {len(ratings)} ratings")
                known = [i for i, probe in enumerate(probes) if probe in self.space.index]
                if len(known) > 1:
                    sentences = [_mark(sentence) for sentence in passage.split("@@")]
                    rows = [self.space.index[probes[i]] for i in known]
                    rated = [ratings[i] for i in known]
                    trials.append(_Trial(name, part == "test", sentences, rows, rated))
        return sorted(trials, key=lambda trial: trial.name)

    def _correlations(self, predict: Predictor, trials: list[_Trial]) -> list[float]:
        passages = [trial.sentences for trial in trials]
        vectors = predict(_marked_contexts(self.space, passages, [""] * len(trials)))
        return [
            spearman(np.stack([self.space.unit[trial.probes] @ vector, trial.ratings], 1))
            for trial, vector in zip(trials, vectors, strict=True)
        ]

    def score(self, predict: Predictor) -> dict[str, Score]:
        by_size = np.array([self._correlations(predict, each) for each in self.trials.values()])
        columns = {**{f"K={k}": by_size[i] for i, k in enumerate(SHOTS)}, "mean": by_size.mean(0)}
        test = {f"test {name}": Score.of(each[self.is_test]) for name, each in columns.items()}
        return test | {f"all {name}": Score.of(each) for name, each in columns.items()}


class Nonce(Benchmark):
    """The rank of a word's true vector, from one sentence that defines it."""

    def __init__(self, setup: Setup, path: PathLike) -> None:
        space, trained, encoding = setup.space, setup.trained, setup.encoding
        path = only_one(matching(path, "*test*")) if Path(path).is_dir() else path
        sentences = {}
        for place, (word, definition) in read_fields(path, 2, encoding):
            if not definition:
                raise InputError(f"{place}: {word!r} has no definition")
            sentences[word.lower()] = _mark(definition, word.lower())
        self.words = _usable((word for word in sentences if word in space.index), trained)
        self.space, self.text = space, TextIndex(sentences.values())
        self.contexts = _marked_contexts(space, [[sentences[w]] for w in self.words], self.words)
        self.rows = torch.tensor(space.rows(self.words))
        self.summary = (
            f"{len(self.words)} of {len(sentences)} definitions; "
            "the other words lack a vector or were training targets"
        )

    def score(self, predict: Predictor) -> dict[str, Score]:
        ranks = self.space.ranks(predict(self.contexts), self.rows).numpy()
        return {"MRR": Score.of(1 / ranks), "median rank": Score.of(ranks, np.median)}


class RareWords(Benchmark):
    """CRW: Spearman between human ratings and the cosines of a known word with an inferred one."""

    SHOTS = (1, 4, 16, 64)

    def __init__(self, setup: Setup, folder: PathLike) -> None:
        space, trained, encoding = setup.space, setup.trained, setup.encoding
        rated = read_fields(only_one(matching(folder, "CRW*")), 3, encoding)
        pairs = [(a.lower(), b.lower(), parse_number(c, place)) for place, (a, b, c) in rated]
        sentences = self._read_sentences(Path(folder), encoding)
        usable = [pair for pair in pairs if pair[0] in space.index and pair[1] in sentences]
        self.words = _usable((pair[1] for pair in usable), trained)
        place_of = {word: place for place, word in enumerate(self.words)}
        usable = [pair for pair in usable if pair[1] in place_of]
        self.known = space.unit[space.rows(pair[0] for pair in usable)]
        self.inferred = [place_of[pair[1]] for pair in usable]
        self.ratings = np.array([pair[2] for pair in usable])
        random, passages = np.random.default_rng(setup.seed % 2**64), []
        for word in self.words:
            order = random.permutation(len(sentences[word]))[: self.SHOTS[-1]]
            passages.append([_mark(sentences[word][i], word) for i in order])
        self.text = TextIndex(sentence for passage in passages for sentence in passage)
        self.contexts = _marked_contexts(space, passages, self.words)
        self.summary = (
            f"{len(usable)} of {len(pairs)} pairs; "
            "in the others a word lacks a vector or was a training target"
        )

    @staticmethod
    def _read_sentences(folder: Path, encoding: str) -> dict[str, list[str]]:
        """From context/WORD.txt, as the set is published, or from lines of word, tab, sentence."""
        if (folder / "context").is_dir():
            files = matching(folder / "context", "*.txt")
            return {f.stem.lower(): list(read_composed(f, encoding)) for f in files}
        sentences: dict[str, list[str]] = {}
        for _, (word, sentence) in read_fields(
            only_one(matching(folder, "contexts.tsv*")), 2, encoding
        ):
            if sentence:
                sentences.setdefault(word.lower(), []).append(sentence)
        return sentences

    def score(self, predict: Predictor) -> dict[str, Score]:
        scores = {}
        for shots in self.SHOTS:
            vectors = F.normalize(predict(self.contexts.first(shots)), dim=1)[self.inferred]
            pairs = np.stack([(vectors * self.known).sum(1), self.ratings], 1)
            scores[f"Spearman K={shots}"] = Score.of(pairs, spearman)
        return scores
