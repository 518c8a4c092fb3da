"""A fitted classifier: an encoder, the examples and a head. Fitting gives a new one."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.classify.examples import Examples, Label
from fastfs.classify.head import KernelHead, Rows, fit_head
from fastfs.encoders.protocol import Encoder, in_chunks
from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL
from fastfs.errors import InputError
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
    """Under the threshold it is `declined`. `words` is None with a sentence encoder."""

    text: str
    label: Label | None
    probability: float  # of the likeliest class
    neighbours: list[Neighbour]  # labelled examples, nearest first
    words: list[tuple[str, float]] | None  # tokens in order, with their weights
    declined: bool = False  # then `label` is the one that stands for that, by default None


@dataclass(frozen=True)
class FitReport:
    examples: int
    repeated: int  # rows that repeat an example
    classes: list[Label]
    class_sizes: list[int]
    loo_accuracy: float | None
    uses_names: bool
    lam: float
    temperature: float
    encoder: str | None
    inferred_words: int
    seconds: dict[str, float]


@dataclass(frozen=True, eq=False)
class Classifier:
    """Beside `encode`, the encoder may have `tuned_to`, `word_weights` and `knows_a_piece`."""

    encoder: Encoder
    examples: Examples
    features: Tensor  # [examples,d]
    head: KernelHead
    seconds: dict[str, float] = field(default_factory=dict)  # spent to "encode" and to "fit"

    @classmethod
    def fit(
        cls,
        encoder: Encoder,
        examples: Examples,
        device: torch.device,
        use_names: bool | None,
        earlier: "Classifier | None",
        progress: Progress,
    ) -> "Classifier":
        """The examples that an `earlier` classifier has are not encoded again."""
        start = time.perf_counter()
        names = {} if use_names is False else examples.readable_names
        if tuned_to := getattr(encoder, "tuned_to", None):
            tuned = tuned_to(examples, list(names.values()))
            choices = [(each, F.normalize(features)) for each, features in tuned]
        else:
            _warn_of_other_scripts(encoder, examples.texts)
            texts = examples.texts + list(names.values())
            known: dict[str, Tensor] = {}
            if earlier:
                known.update(zip(earlier.examples.texts, earlier.features, strict=True))
            new = [text for text in dict.fromkeys(texts) if text not in known]
            for part, features in unit_vectors(encoder, new, device, progress):
                known.update(zip(part, features, strict=True))
            choices = [(encoder, torch.stack([known[text] for text in texts]))]
        count = len(examples.texts)
        _check_readable(examples, choices[0][1][:count])

        encoded = time.perf_counter()
        labels = torch.tensor(examples.codes + list(names), device=device)
        fitted = []
        for encoder, features in choices:
            own, named = map(Rows(features, labels).take, (slice(count), slice(count, None)))
            head = fit_head(own, named, len(examples.classes), use_names)
            fitted.append(cls(encoder, examples, own.features, head))
        best = max(fitted, key=lambda each: each.head.loo_accuracy or 0.0)
        best.seconds.update(encode=encoded - start, fit=time.perf_counter() - encoded)
        return best

    def report(self) -> FitReport:
        examples, head = self.examples, self.head
        return FitReport(
            examples=len(examples.texts),
            repeated=examples.repeated,
            classes=examples.classes,
            class_sizes=torch.tensor(examples.codes).bincount().tolist(),
            loo_accuracy=head.loo_accuracy,
            uses_names=head.uses_names,
            lam=head.lam,
            temperature=head.temperature,
            encoder=getattr(self.encoder, "name", None),
            inferred_words=getattr(self.encoder, "inferred_words", 0),
            seconds=self.seconds,
        )

    def probabilities(self, texts: list[str]) -> Tensor:
        """[texts,classes] in float64, on the CPU."""
        parts = [probabilities.cpu() for _, _, probabilities in self._read(texts, None)]
        return torch.cat(parts) if parts else torch.empty(0, len(self.examples.classes)).double()

    def predict(
        self,
        texts: list[str],
        *,
        threshold: float = 0.0,
        declined: Label | None = None,
        neighbours: int | None = None,
        progress: Progress = None,
    ) -> Iterator[Prediction]:
        """With `neighbours`, each prediction is explained."""
        weigh = getattr(self.encoder, "word_weights", None)
        for part, features, probabilities in self._read(texts, progress):
            best = probabilities.max(1)
            words = weigh(part) if weigh and neighbours is not None else None
            for row, (text, probability, code) in enumerate(
                zip(part, best.values.tolist(), best.indices.tolist(), strict=True)
            ):
                unsure = probability < threshold
                label = declined if unsure else self.examples.classes[code]
                nearest = self._nearest(features[row], neighbours) if neighbours else []
                weights = words[row] if words else None
                yield Prediction(text, label, probability, nearest, weights, unsure)

    def _read(
        self, texts: list[str], progress: Progress
    ) -> Iterator[tuple[list[str], Tensor, Tensor]]:
        """The texts in parts, each with its features and probabilities."""
        unread = 0
        for part, features in unit_vectors(self.encoder, texts, self.features.device, progress):
            unread += int((~features.any(1)).sum())
            yield part, features, self.head.probabilities(features)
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


def unit_vectors(
    encoder: Encoder, texts: list[str], device: torch.device, progress: Progress = None
) -> Iterator[tuple[list[str], Tensor]]:
    """The texts in parts, each with its features: zeros for a text that has nothing to read."""
    done, knows = 0, getattr(encoder, "knows_a_piece", None)
    for part, vectors in in_chunks(encoder, texts):
        blank = torch.tensor([not text for text in part])
        if knows:
            blank |= ~torch.tensor(knows(part))
        yield part, F.normalize(vectors.to(device)).masked_fill(blank.to(device)[:, None], 0.0)
        if progress:
            progress(done := done + len(part))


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


def _warn_of_other_scripts(encoder: Encoder, texts: list[str]) -> None:
    if getattr(encoder, "name", None) != DEFAULT_SENTENCE_MODEL:
        return
    letters = [sign for text in texts[:200] for sign in text[:200] if sign.isalpha()]
    if sum(sign >= "\u0370" for sign in letters) > len(letters) / 4:  # from Greek onwards
        _log.warning(
            "the default encoder was trained on English, and these texts are in another script; "
            'try `encoder="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"`'
        )
