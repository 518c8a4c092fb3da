"""The fitted classifier, which the estimators and the commands both call."""

import dataclasses
import logging
import time
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fastfs.arguments import as_device, at_least, checks_types
from fastfs.classify import fitting, suggestions
from fastfs.classify.decisions import OneLabel, SeveralLabels
from fastfs.classify.digests import digests
from fastfs.classify.encoding import (
    Bars,
    Progress,
    Reader,
    default_encoder,
    no_bars,
    open_any_encoder,
    unit_vectors,
)
from fastfs.classify.examples import Examples, Label, as_labels, as_texts, plain_text
from fastfs.classify.heads.kernel import Judged
from fastfs.classify.heads.several import MultiLabelHead
from fastfs.classify.heads.single import KernelHead
from fastfs.classify.label_sets import LabelSets
from fastfs.classify.pool import Pool
from fastfs.classify.records import FitReport, LeftOut, Neighbour, TuningReport
from fastfs.classify.scores import Assessment, from_probabilities
from fastfs.classify.settings import Settings, settings_for
from fastfs.encoders.base import Encoder
from fastfs.encoders.memory import Memory
from fastfs.errors import InputError
from fastfs.storage import PathLike
from fastfs.text.tables.columns import listed


def text_keys(texts: list[str]) -> list[int]:
    """Hashes by which removed texts are remembered, in any case or spacing, without being kept."""
    return digests(map(plain_text, texts)).tolist()


@dataclass(frozen=True, eq=False)
class Classifier:
    """A fitted classifier, with one label per text or several. Each change gives a new one.

    Its methods take what the estimators' take, and `**settings` are those of `settings_for`.
    """

    encoder: Encoder
    features: Tensor  # [examples,d]
    head: KernelHead | MultiLabelHead
    pool: Pool
    tuning: TuningReport | None
    examples: Examples
    settings: Settings
    seconds: dict[str, float] = field(default_factory=dict)  # to "encode", "fit" and "tune"
    changes: dict[str, Any] = field(default_factory=dict)  # by the last call, for `report`
    removed: Set[int] = frozenset()  # `text_keys` of the texts that saving must leave nowhere

    @classmethod
    @checks_types
    def fit(
        cls,
        texts: Any,
        labels: Any,
        *,
        multi_label: bool = False,
        encoder: Any = None,
        precision: str = "auto",
        long: str = "mean",
        vectors: PathLike | None = None,
        device: Any = "cpu",
        memory: Memory | None = None,
        classes: Any = None,
        names: Mapping[Label, str] | None = None,
        unlabelled: Any = None,
        progress: Progress = None,
        bars: Bars = no_bars,
        **settings: Any,
    ) -> "Classifier":
        """Open the encoder, and fit a new classifier."""
        empty = (LabelSets if multi_label else Examples)([], [], {})
        examples, pool = empty.add(texts, labels, names, classes, False), Pool().add(unlabelled)
        checked = settings_for(examples, **settings)
        reader = Reader({}, as_device(device), progress, bars)
        encoder = default_encoder(examples, pool) if encoder is None else encoder
        opened = open_any_encoder(encoder, precision, long, vectors, reader.device, memory)
        return cls.fitted(opened, examples, pool, checked, reader)

    @classmethod
    def fitted(
        cls, encoder: Encoder, examples: Examples, pool: Pool, settings: Settings, reader: Reader
    ) -> "Classifier":
        """Fit a classifier from checked parts. Every fit goes through here."""
        if settings.oov_model:
            texts = [*examples.texts, *pool.texts]
            encoder = encoder.with_inferred_words(settings.oov_model, texts, pool.inherited_words)
        start = time.perf_counter()
        parts = fitting.fit(encoder, examples, pool, settings, reader)
        rest = time.perf_counter() - start - sum(reader.seconds.values())
        seconds = {"encode": reader.seconds["encoding"], "fit": rest}
        seconds |= {"tune": reader.seconds["tuning"]} if settings.tune else {}
        return cls(*parts, examples, settings, seconds)

    @checks_types
    def add(
        self,
        texts: Any,
        labels: Any,
        *,
        classes: Any = None,
        names: Mapping[Label, str] | None = None,
        unlabelled: Any = None,
        replace: bool = False,
        progress: Progress = None,
        bars: Bars = no_bars,
        **settings: Any,
    ) -> "Classifier":
        """Fit again with more examples, classes or unlabelled text."""
        examples = self.examples.add(texts, labels, names, classes, replace)
        pool, reader = self.pool.add(unlabelled), self._reader(progress, bars)
        model = self._refit(self.encoder, examples, pool, settings, reader)
        new = [label for label in examples.classes if label not in self.examples.places]
        replaced = examples.relabelled(self.examples) if replace else 0
        changes = {"new_classes": new, "replaced": replaced}
        removed = self.removed and self.removed - model._held()
        return dataclasses.replace(model, changes=changes, removed=removed)

    @checks_types
    def remove(
        self,
        texts: Any,
        labels: Any,
        unlabelled: bool,
        progress: Progress = None,
        held_elsewhere: Set[int] = frozenset(),
        bars: Bars = no_bars,
    ) -> "Classifier":
        """Fit again without these texts and classes and, with `unlabelled`, without the pool.

        A text must be stored here, or have its key in `held_elsewhere`.
        """
        texts, labels, held = as_texts(texts), as_labels(labels, self.classes), self._held()
        keys, known = text_keys(texts), held | held_elsewhere
        if absent := [text for text, key in zip(texts, keys, strict=True) if key not in known]:
            raise InputError(f"the classifier holds no text {listed(absent)}")
        if unknown := [label for label in labels if label not in self.classes]:
            raise InputError(f"the classifier has no class {listed(unknown)}")
        examples = self.examples.without(texts, labels)
        pool = Pool() if unlabelled else self.pool.without(texts)
        encoder, inherited = self.encoder.without_words_of(
            [*self.examples.texts, *self.pool.texts],
            [*examples.texts, *pool.texts],
            pool.inherited_words,
        )
        pool = dataclasses.replace(pool, inherited_words=inherited)
        model = self._refit(encoder, examples, pool, {}, self._reader(progress, bars))
        changes = {"removed": len(self.examples.texts) - len(examples.texts)}
        removed = {*self.removed, *held, *keys} - model._held()
        return dataclasses.replace(model, changes=changes, removed=removed)

    def with_settings(self, **settings: Any) -> "Classifier":
        """This classifier with other settings. Those that bear on fitting wait for the next fit."""
        checked = settings_for(self.examples, **dataclasses.asdict(self.settings) | settings)
        return dataclasses.replace(self, settings=checked)

    def without_texts(self) -> "Classifier":
        """The classifier to export: it gives the same answers, but has no example, name or pool."""
        if self.examples.exported:
            return self
        parts = self.encoder.without_texts(), self.features[:0], self.head.without_texts(), Pool()
        settings = dataclasses.replace(self.settings, oov_model=None)
        return Classifier(*parts, self.tuning, self.examples.without_texts(), settings)

    @property
    def multi_label(self) -> bool:
        return self.examples.multi_label

    @property
    def classes(self) -> list[Label]:
        """All the classes, those that are only declared included, in the order of `classes_`."""
        return self.examples.all_classes

    def report(self) -> FitReport:
        examples = self.examples
        return FitReport(
            examples=len(examples.texts),
            repeated=examples.repeated,
            classes=examples.classes,
            class_sizes=[examples.sizes[label] for label in examples.classes],
            encoder=self.encoder.name,
            inferred_words=self.encoder.inferred_words,
            seconds=self.seconds,
            described=list(examples.described),
            pool=self.pool.report,
            tuning=self.tuning,
            **self.head.figures(),
            **self.changes,
        )

    def rule(self) -> OneLabel | SeveralLabels:
        """The rule that turns its probabilities into answers, under its settings."""
        if isinstance(self.head, MultiLabelHead):
            return SeveralLabels(self.examples.classes, self.settings, self.head.threshold)
        return OneLabel(self.examples.classes, self.settings, self.head)

    def probabilities(self, texts: Any) -> Tensor:
        """The probabilities [texts,classes] of `examples.classes`, in float64 on the CPU."""
        parts = [self.head.probabilities(*each).cpu() for each in self._read(texts, None)]
        return torch.cat(parts) if parts else torch.empty(0, len(self.examples.classes)).double()

    def judge(self, texts: Any, progress: Progress = None) -> Judged:
        """The texts' probabilities and familiarity."""
        parts = [self.head.judge(*each) for each in self._read(texts, progress)]
        if not parts:
            return Judged(self.probabilities([]), torch.empty(0).double())
        return Judged(*(torch.cat(each) for each in zip(*parts, strict=True)))

    @checks_types
    def predict(
        self, texts: Any, *, neighbours: int | None = None, progress: Progress = None
    ) -> list[Any]:
        """A `Prediction` or `MultiLabelPrediction` for each text; with `neighbours`, explained."""
        if neighbours:
            if neighbours < 0:
                raise InputError(f"`neighbours=` cannot be negative; got {neighbours}")
            self.examples.check_has_texts("to explain without them, give `neighbours=0`")
        rule, found = self.rule(), list[Any]()
        for features, part in self._read(texts, progress):
            words = [None] * len(part) if neighbours is None else self.encoder.word_weights(part)
            context = [
                {"text": text, "neighbours": self._nearest(feature, neighbours), "words": weights}
                for text, feature, weights in zip(part, features, words, strict=True)
            ]
            found += rule.predictions(self.head.judge(features, part), context)
        return found

    @checks_types
    def suggest(self, texts: Any, n: Any, *, seed: Any = 0, progress: Progress = None) -> list[int]:
        """The places of up to `n` texts to label next: none that is empty, stored or a repeat."""
        self.examples.check_has_texts()
        texts, n, seed = as_texts(texts), at_least("`n=`", n, 0), at_least("`seed=`", seed, 0)
        first: dict[str, int] = {}
        for place, text in enumerate(texts):
            first.setdefault(plain_text(text), place)
        labelled = {"", *map(plain_text, self.examples.texts)}
        places = [place for plain, place in first.items() if plain not in labelled]
        if not places or not n:
            return []
        fresh = [texts[place] for place in places]
        features = self._reader(progress).features(self.encoder, fresh)
        margins = [
            self.head.margins(features[start : start + 1024], fresh[start : start + 1024])
            for start in range(0, len(fresh), 1024)
        ]
        readable = features.any(1).nonzero()[:, 0]
        chosen = suggestions.choose(features[readable], torch.cat(margins)[readable], n, seed)
        return [places[row] for row in readable[chosen].tolist()]

    def leave_one_out(self) -> LeftOut:
        """Each example that can be left out, as judged without it."""
        self.examples.check_has_texts()
        rows, judged = self.head.left_out()
        return LeftOut(
            [self.examples.texts[row] for row in rows],
            [self.examples.label_of(row) for row in rows],
            list(self.examples.classes),
            judged.probabilities.numpy(),
            None if self.multi_label else judged.familiarity.numpy(),
        )

    @checks_types
    def assess(
        self,
        texts: Any = None,
        labels: Any = None,
        progress: Progress = None,
        source: str = "the input",
    ) -> Assessment:
        """Score it on those labelled texts that it has not learned, or else by leave-one-out.

        `source` is what messages call the texts.
        """
        if (texts is None) != (labels is None):
            raise InputError("give both the texts and their labels, or neither for leave-one-out")
        given = self.examples if texts is None else self.examples.to_score(texts, labels)
        unseen = [] if texts is None else self.examples.unseen_rows(given, source)
        if unseen:
            rows, judged = unseen, self.judge([given.texts[row] for row in unseen], progress)
        else:
            self.examples.check_has_texts()
            given, (rows, judged) = self.examples, self.head.left_out()
            if not rows:
                raise InputError(
                    "leave-one-out needs a class with two examples; add some, or score other texts"
                )
        rule, label_sets = self.rule(), given.label_sets
        return from_probabilities(
            [given.texts[row] for row in rows],
            [label_sets[row] for row in rows],
            self.examples.classes,
            judged.probabilities.numpy(),
            cutoff=rule.cutoff,
            declined=rule.declines(judged).numpy(),
            leave_one_out=not unseen,
            places=unseen,
        )

    def _refit(
        self, encoder: Encoder, examples: Examples, pool: Pool, settings: Any, reader: Reader
    ) -> "Classifier":
        """Tuning starts afresh, so that no update outlives the examples that it came from."""
        checked = settings_for(examples, **dataclasses.asdict(self.settings) | settings)
        if encoder.untuned is not encoder:
            reader.known.clear()
        return self.fitted(encoder.untuned, examples, pool, checked, reader)

    def _reader(self, progress: Progress, bars: Bars = no_bars) -> Reader:
        """A reader that does not encode the stored texts again."""
        known = self.pool.known() | dict(zip(self.examples.texts, self.features, strict=True))
        return Reader({} if self.encoder.adapts else known, self.features.device, progress, bars)

    def _held(self) -> set[int]:
        self.examples.check_has_texts()
        return set(text_keys([*self.examples.texts, *self.pool.texts]))

    def _read(self, texts: Any, progress: Progress) -> Iterator[tuple[Tensor, list[str]]]:
        """The texts' features a part at a time, each part with its texts."""
        unread, device = 0, self.features.device
        for part, features in unit_vectors(self.encoder, as_texts(texts), device, progress):
            unread += int((~features.any(1)).sum())
            yield features, part
        if unread:
            logging.getLogger("fastfs").warning(
                "texts that are empty or have no known word: %d; each got a blind guess", unread
            )

    def _nearest(self, feature: Tensor, count: int | None) -> list[Neighbour]:
        if not count or not feature.any():
            return []
        top = (self.features @ feature).topk(min(count, len(self.features)))
        return [
            Neighbour(self.examples.texts[row], self.examples.label_of(row), similarity)
            for similarity, row in zip(top.values.tolist(), top.indices.tolist(), strict=True)
        ]
