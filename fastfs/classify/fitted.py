"""What the two kinds of fitted classifier share. Fitting gives a new one."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from fastfs.arguments import at_least
from fastfs.classify import suggestions
from fastfs.classify.encoding import Progress, Reader, adapts, unit_vectors, with_inferred_words
from fastfs.classify.examples import Examples, Label, plain_text
from fastfs.classify.pool import Pool
from fastfs.classify.records import Changes, FitReport, LeftOut, Neighbour, PoolReport
from fastfs.classify.schema import Settings
from fastfs.encoders.protocol import Encoder

_Kind = TypeVar("_Kind", bound="Fitted")
Explanation = tuple[list[Neighbour], list[tuple[str, float]] | None]

_log = logging.getLogger("fastfs")


@dataclass(frozen=True, eq=False)
class Fitted(ABC):
    """Beside `encode`, the encoder may have `tuned_to`, `word_weights` and `knows_a_piece`."""

    multi_label: ClassVar[bool]

    encoder: Encoder
    examples: Examples
    features: Tensor  # [examples,d]
    head: Any
    pool: Pool = field(default_factory=Pool)
    pool_report: PoolReport | None = None
    seconds: dict[str, float] = field(default_factory=dict)  # spent to "encode" and to "fit"

    @classmethod
    def fit(
        cls: type[_Kind],
        encoder: Encoder,
        examples: Examples,
        pool: Pool,
        settings: Settings,
        device: torch.device,
        earlier: "Fitted | None",
        progress: Progress,
    ) -> _Kind:
        """The texts that an `earlier` classifier has are not encoded again."""
        if settings.oov_model:
            encoder = with_inferred_words(encoder, settings.oov_model, examples, pool)
        start = time.perf_counter()
        reader = Reader(earlier._known() if earlier else {}, device, progress)
        names = examples.readable_names
        if settings.use_names is False:
            names = dict(list(names.items())[: len(examples.described)])
        fitted = []
        for each, features in reader.choices(encoder, examples, names):
            head = cls._fit_head(examples, names, features, settings.use_names)
            fitted.append((cls(each, examples, features[: len(examples.texts)], head), features))
        model, features = max(fitted, key=lambda pair: pair[0]._merit())
        model = replace(model, pool=pool.with_features([], None))
        if texts := pool.unlabelled(examples.texts):
            model = model._with_pool(texts, names, features, settings, reader)
        fit = time.perf_counter() - start - reader.seconds
        return replace(model, seconds={"encode": reader.seconds, "fit": fit})

    def without(
        self: _Kind,
        texts: list[str],
        labels: list[Label],
        unlabelled: bool,
        settings: Settings,
        progress: Progress = None,
    ) -> _Kind:
        """Fitted again without these texts and classes and, with `unlabelled`, without its pool."""
        examples = self.examples.without(texts, labels)
        pool = Pool() if unlabelled else self.pool.without(texts)
        encoder: Any = self.encoder
        if getattr(encoder, "inferred_words", 0):
            kept = [*examples.texts, *pool.texts]
            encoder, inherited = encoder.without_words_of(
                [*self.examples.texts, *self.pool.texts], kept, pool.inherited_words
            )
            pool = replace(pool, inherited_words=inherited)
        return self.fit(encoder, examples, pool, settings, self.features.device, self, progress)

    def without_texts(self: _Kind) -> _Kind:
        """What is exported. It gives the same answers, but has no example, name or pool."""
        if self.examples.exported:
            return self
        own = getattr(self.encoder, "without_texts", None)
        return replace(
            self,
            encoder=own() if own else self.encoder,
            examples=self.examples.without_texts(),
            features=self.features[:0],
            head=self._head_without_texts(),
            pool=Pool(),
            pool_report=None,
        )

    def report(self, changes: Changes | None = None) -> FitReport:
        examples, head = self.examples, self._answering_head()
        return FitReport(
            examples=len(examples.texts),
            repeated=examples.repeated,
            classes=examples.classes,
            class_sizes=[examples.sizes[label] for label in examples.classes],
            loo_accuracy=head.loo_accuracy,
            uses_names=head.uses_names,
            lam=head.lam,
            temperature=head.temperature,
            encoder=getattr(self.encoder, "name", None),
            inferred_words=getattr(self.encoder, "inferred_words", 0),
            seconds=self.seconds,
            described=list(examples.described),
            pool=self.pool_report,
            **vars(changes or Changes()),
        )

    def probabilities(self, texts: list[str], progress: Progress = None) -> Tensor:
        """[texts,classes] in float64, on the CPU."""
        parts = [self._probabilities(*each).cpu() for each in self._read(texts, progress)]
        return torch.cat(parts) if parts else torch.empty(0, len(self.examples.classes)).double()

    def suggest(
        self, texts: list[str], n: int, *, seed: int = 0, progress: Progress = None
    ) -> list[int]:
        """The places of up to `n` texts to label next: none that is empty, stored or a repeat."""
        self.examples.check_has_texts()
        n, seed = int(at_least("`n=`", n, 0)), at_least("`seed=`", seed, 0)
        first: dict[str, int] = {}
        for place, text in enumerate(texts):
            first.setdefault(plain_text(text), place)
        labelled = {"", *map(plain_text, self.examples.texts)}
        places = [place for plain, place in first.items() if plain not in labelled]
        if not places or not n:
            return []
        fresh = [texts[place] for place in places]
        reader = Reader(self._known(), self.features.device, progress)
        features = reader.features(self.encoder, fresh)
        margins = [
            self._margins(self._probabilities(fresh[start : start + 1024], part))
            for start, part in zip(range(0, len(fresh), 1024), features.split(1024), strict=True)
        ]
        readable = features.any(1).nonzero()[:, 0]
        chosen = suggestions.choose(features[readable], torch.cat(margins)[readable], n, seed)
        return [places[row] for row in readable[chosen].tolist()]

    @abstractmethod
    def leave_one_out(self) -> LeftOut:
        """Each example that can be left out, as judged without it."""

    @staticmethod
    @abstractmethod
    def _fit_head(
        examples: Examples, names: dict[int, str], features: Tensor, use_names: bool | None
    ) -> Any:
        """`features` are of the examples and then of `names`, the described classes' first."""

    @abstractmethod
    def _head_without_texts(self) -> Any:
        """A head that gives the same answers, and needs no text for them."""

    @abstractmethod
    def _merit(self) -> float:
        """What chooses among the encoders that were tuned to the examples."""

    @abstractmethod
    def _with_pool(
        self: _Kind,
        texts: list[str],
        names: dict[int, str],
        features: Tensor,
        settings: Settings,
        reader: Reader,
    ) -> _Kind:
        """With what the unlabelled `texts` teach, and a report on them."""

    @abstractmethod
    def _probabilities(self, texts: list[str], features: Tensor) -> Tensor:
        """[texts,classes] in float64."""

    @abstractmethod
    def _margins(self, probabilities: Tensor) -> Tensor:
        """[texts]: small where the answer could easily have been another."""

    def _answering_head(self) -> Any:
        return self.head

    def _known(self) -> dict[str, Tensor]:
        if adapts(self.encoder):
            return {}
        return self.pool.known() | dict(zip(self.examples.texts, self.features, strict=True))

    def _read(self, texts: list[str], progress: Progress) -> Iterator[tuple[list[str], Tensor]]:
        """The texts in parts, each with its features."""
        unread = 0
        for part, features in unit_vectors(self.encoder, texts, self.features.device, progress):
            unread += int((~features.any(1)).sum())
            yield part, features
        if unread:
            _log.warning(
                "texts that are empty or have no known word: %d; each got a blind guess", unread
            )

    def _explain(
        self, texts: list[str], features: Tensor, neighbours: int | None
    ) -> list[Explanation]:
        if neighbours:
            self.examples.check_has_texts("to explain without them, give `neighbours=0`")
        weigh = getattr(self.encoder, "word_weights", None)
        words = weigh(texts) if weigh and neighbours is not None else [None] * len(texts)
        nearest = [self._nearest(each, neighbours) if neighbours else [] for each in features]
        return list(zip(nearest, words, strict=True))

    def _nearest(self, feature: Tensor, count: int) -> list[Neighbour]:
        top = (self.features @ feature).topk(min(count, len(self.features)) if feature.any() else 0)
        return [
            Neighbour(self.examples.texts[row], self.examples.label_of(row), similarity)
            for similarity, row in zip(top.values.tolist(), top.indices.tolist(), strict=True)
        ]

    def _left_out(self, rows: Tensor, probabilities: Tensor, familiarity: Tensor | None) -> LeftOut:
        self.examples.check_has_texts()
        places = rows.tolist()
        return LeftOut(
            [self.examples.texts[row] for row in places],
            [self.examples.label_of(row) for row in places],
            list(self.examples.classes),
            probabilities.numpy(force=True),
            None if familiarity is None else familiarity.double().numpy(force=True),
        )
