"""A fitted classifier: an encoder, the examples and a head. Fitting gives a new one."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fastfs.classify.encoding import Encoder, Sentences
from fastfs.classify.examples import Examples, Label
from fastfs.classify.head import KernelHead, Rows, fit_head
from fastfs.classify.static import StaticWords
from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL
from fastfs.errors import InputError
from fastfs.storage import PathLike
from fastfs.text.files.columns import listed

Progress = Callable[[int], None] | None  # given the count of texts done

_log = logging.getLogger("fastfs")


@dataclass(frozen=True)
class Neighbour:
    text: str
    label: Label
    similarity: float  # cosine


@dataclass(frozen=True)
class Prediction:
    """`label` is None under the threshold. `words` is None with a sentence encoder."""

    text: str
    label: Label | None
    probability: float  # of the likeliest class
    neighbours: list[Neighbour]  # labelled examples, nearest first
    words: list[tuple[str, float]] | None  # tokens in order, with their weights


@dataclass(frozen=True, eq=False)
class Classifier:
    encoder: Encoder
    examples: Examples
    features: Tensor  # [examples,d]
    head: KernelHead
    seconds: dict[str, float] = field(default_factory=dict)  # spent to "encode" and to "fit"

    @classmethod
    def fit(
        cls,
        base: "Encoder | Classifier",
        examples: Examples,
        *,
        use_names: bool | None = None,
        oov_model: PathLike | None = None,
        unlabelled: list[str] | None = None,
        progress: Progress = None,
    ) -> "Classifier":
        """Given an earlier classifier as `base`, its encoder and its examples' features serve."""
        start = time.perf_counter()
        encoder, earlier = (base.encoder, base) if isinstance(base, Classifier) else (base, None)
        if unlabelled is not None and oov_model is None:
            raise InputError("unlabelled text serves only to infer missing words; give --oov-model")
        names = {} if use_names is False else examples.readable_names
        choices: Sequence[tuple[Encoder, Tensor]]
        if isinstance(encoder, StaticWords):
            if oov_model is not None:
                encoder = encoder.filled(oov_model, examples.texts + (unlabelled or []))
            choices = encoder.tuned_to(examples, list(names.values()))
        elif oov_model is not None:
            raise InputError(
                "--oov-model is for word vectors: give an --encoder from `fastfs train`"
            )
        else:
            _warn_of_other_scripts(encoder, examples.texts)
            texts = examples.texts + list(names.values())
            choices = [(encoder, _encode(encoder, texts, earlier, progress))]
        count = len(examples.texts)
        _check_readable(examples, choices[0][1][:count])

        encoded = time.perf_counter()
        labels = torch.tensor(examples.codes + list(names), device=encoder.device)
        fitted = []
        for encoder, features in choices:
            own, named = (
                Rows(features[:count], labels[:count]),
                Rows(features[count:], labels[count:]),
            )
            head = fit_head(own, named, len(examples.classes), use_names)
            fitted.append(cls(encoder, examples, own.features, head))
        best = max(fitted, key=lambda each: each.head.loo_accuracy or 0.0)
        best.seconds.update(encode=encoded - start, fit=time.perf_counter() - encoded)
        return best

    def probabilities(self, texts: list[str]) -> Tensor:
        """[texts,classes] in float64, on the CPU."""
        parts = [
            self.head.probabilities(self.encoder.encode(part)).cpu()
            for part in _chunks(self.encoder, texts, None)
        ]
        return torch.cat(parts) if parts else torch.empty(0, len(self.examples.classes)).double()

    def predict(
        self,
        texts: list[str],
        *,
        threshold: float = 0.0,
        neighbours: int | None = None,
        progress: Progress = None,
    ) -> Iterator[Prediction]:
        """With `neighbours`, each prediction is explained."""
        check_threshold(threshold)
        unread = 0
        for part in _chunks(self.encoder, texts, progress):
            features = self.encoder.encode(part)
            unread += int((~features.any(1)).sum())
            best = self.head.probabilities(features).max(1)
            words = None
            if neighbours is not None and isinstance(self.encoder, StaticWords):
                words = self.encoder.word_weights(part)
            for row, (text, probability, code) in enumerate(
                zip(part, best.values.tolist(), best.indices.tolist(), strict=True)
            ):
                label = self.examples.classes[code] if probability >= threshold else None
                nearest = self._nearest(features[row], neighbours) if neighbours else []
                yield Prediction(text, label, probability, nearest, words[row] if words else None)
        if unread:
            _log.warning(
                "texts that are empty or have no known word: %d; each got a blind guess", unread
            )

    def _nearest(self, feature: Tensor, count: int) -> list[Neighbour]:
        top = (self.features @ feature).topk(min(count, len(self.features)) if feature.any() else 0)
        return [
            Neighbour(self.examples.texts[row], self.examples.labels[row], similarity)
            for similarity, row in zip(top.values.tolist(), top.indices.tolist(), strict=True)
        ]


def check_threshold(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise InputError(f"the threshold is a probability from 0 to 1, not {threshold}")


def _chunks(encoder: Encoder, texts: list[str], progress: Progress) -> Iterator[list[str]]:
    for start in range(0, len(texts), encoder.chunk):
        yield texts[start : start + encoder.chunk]
        if progress:
            progress(min(start + encoder.chunk, len(texts)))


def _encode(
    encoder: Encoder, texts: list[str], earlier: Classifier | None, progress: Progress
) -> Tensor:
    known, parts = ([], []) if earlier is None else (earlier.examples.texts, [earlier.features])
    seen = set(known)
    new = [text for text in dict.fromkeys(texts) if text not in seen]
    parts += map(encoder.encode, _chunks(encoder, new, progress))
    rows = {text: row for row, text in enumerate(known + new)}
    return torch.cat(parts)[[rows[text] for text in texts]]


def _check_readable(examples: Examples, features: Tensor) -> None:
    readable = features.any(1).tolist()
    taught = {label for label, good in zip(examples.labels, readable, strict=True) if good}
    if untaught := [label for label in examples.classes if label not in taught]:
        raise InputError(
            f"every example of {listed(untaught)} is empty, or has no word that the vectors "
            "know; add a text, or remove the rows"
        )
    if unread := readable.count(False):
        _log.warning(
            "examples that are empty or have no known word: %d; they teach nothing", unread
        )


def _warn_of_other_scripts(encoder: Sentences, texts: list[str]) -> None:
    if getattr(encoder.model, "name", None) != DEFAULT_SENTENCE_MODEL:
        return
    letters = [sign for text in texts[:200] for sign in text[:200] if sign.isalpha()]
    if sum(sign >= "\u0370" for sign in letters) > len(letters) / 4:  # from Greek onwards
        _log.warning(
            "the default encoder was trained on English, and these texts are in another script; "
            "try --encoder sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
        )
