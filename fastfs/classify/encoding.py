"""Opens a classifier's encoder, and turns texts into the unit vectors that the heads read."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import pycld2
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.classify.examples import Examples
from fastfs.classify.pool import Pool
from fastfs.encoders.base import FROM_TRAIN, Encoder
from fastfs.encoders.memory import Memory
from fastfs.encoders.opening import open_encoder
from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL, classifier_prompt, short_name
from fastfs.errors import InputError
from fastfs.storage import PathLike, saved_kind
from fastfs.text.vectors.table import TABLE_FILE

ENGLISH_MODEL = "intfloat/e5-small-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_ENGLISH_ONLY = {short_name(ENGLISH_MODEL), short_name(DEFAULT_SENTENCE_MODEL)}

Progress = Callable[[int], None] | None  # given the count of texts done
# Given a stage's name and its count of texts, it opens a progress bar, which takes the count done.
Bars = Callable[[str, int], AbstractContextManager[Any]]


def no_bars(description: str, total: int) -> AbstractContextManager[Any]:
    return nullcontext(lambda done: None)


def is_english(texts: list[str]) -> bool:
    """False if most of the first texts are recognised as some other language."""
    sample = ["".join(c if c.isprintable() else " " for c in text[:500]) for text in texts[:200]]
    codes = [pycld2.detect(text, isPlainText=True, bestEffort=True)[2][0][1] for text in sample]
    return sum(code not in ("en", "un") for code in codes) <= len(codes) / 2


def default_encoder(examples: Examples, pool: Pool) -> str:
    """The sentence model for the language of the texts, or else of the classes' names."""
    texts = [text for text in (*examples.texts, *pool.texts) if text]
    if is_english(texts or list(examples.readable_names.values())):
        return ENGLISH_MODEL
    logging.getLogger("fastfs").warning(
        f"most of the texts are not in English, so the encoder is {MULTILINGUAL_MODEL}; "
        "give `encoder=` to choose another"
    )
    return MULTILINGUAL_MODEL


def _check_language(encoder: Encoder, texts: list[str]) -> None:
    """Warn if a model that is known to read only English gets another language."""
    if short_name(str(encoder.name)) in _ENGLISH_ONLY and not is_english(texts):
        logging.getLogger("fastfs").warning(
            f"{encoder.name} was trained on English, and these texts seem to be in another "
            f'language; try `encoder="{MULTILINGUAL_MODEL}"`'
        )


def open_any_encoder(
    given: Any,
    precision: str,
    long: str,
    vectors: PathLike | None,
    device: torch.device,
    memory: Memory | None,
) -> Encoder:
    """Open a sentence model, a signature model's folder or the user's object, for a classifier."""
    is_own, kind = not isinstance(given, str | os.PathLike), None
    if not is_own:
        with suppress(InputError):
            kind = saved_kind(given)
        if os.path.isfile(given) or os.path.isfile(os.path.join(given, TABLE_FILE)):
            raise InputError(f"{given} is not an encoder. For word vectors, {FROM_TRAIN}")
    if (is_own or kind) and precision != "auto":
        raise InputError("`precision=` is for a sentence model's name or folder")
    if long not in ("mean", "truncate"):
        raise InputError(f"`long=` must be truncate or mean, not {long!r}")
    if kind:
        from fastfs.classify.static import StaticWords  # it loads all of the methods

        return StaticWords.open(given, vectors, device, whole=long == "mean")
    if vectors is not None:
        raise InputError(f"`vectors=` is for word vectors: {FROM_TRAIN}")
    prompt = None if is_own else classifier_prompt(given)
    opened = open_encoder(given, device, precision=precision, long=long, prompt=prompt)
    encoder = opened.with_long(long)
    return encoder.with_memory(memory) if memory else encoder


def unit_vectors(
    encoder: Encoder, texts: list[str], device: torch.device, progress: Progress = None
) -> Iterator[tuple[list[str], Tensor]]:
    """The texts in parts, each with its features: zeros for a text that has nothing to read."""
    done = 0
    for part, vectors in encoder.in_chunks(texts):
        blank = torch.tensor([not text for text in part]) | ~torch.tensor(
            encoder.knows_a_piece(part)
        )
        yield part, F.normalize(vectors.to(device)).masked_fill(blank.to(device)[:, None], 0.0)
        if progress:
            progress(done := done + len(part))


class Reader:
    """Encodes only texts that are not `known`, and counts them and the time over all its calls."""

    def __init__(
        self,
        known: Mapping[str, Tensor],
        device: torch.device,
        progress: Progress,
        bars: Bars = no_bars,
    ) -> None:
        self.known, self.device, self.progress, self.done = dict(known), device, progress, 0
        self.bars, self.seconds = bars, defaultdict[str, float](float)  # by stage

    def features(self, encoder: Encoder, texts: list[str]) -> Tensor:
        """The features [texts,d] of one text or more."""
        if new := [text for text in dict.fromkeys(texts) if text not in self.known]:
            with self.stage("encoding", len(new)) as advance:
                self.known.update(zip(new, self.read(encoder, new, advance), strict=True))
        return torch.stack([self.known[text] for text in texts])

    def read(self, encoder: Encoder, texts: list[str], advance: Callable[[int], None]) -> Tensor:
        """The features [texts,d] from any encoder, whatever is `known`, as a part of a `stage`."""
        parts = []
        for part, features in unit_vectors(encoder, texts, self.device):
            parts.append(features)
            advance(len(part))
        return torch.cat(parts)

    @contextmanager
    def stage(self, name: str, total: int) -> Iterator[Callable[[int], None]]:
        """Times and shows the reading of `total` texts. Call its value with each count of them."""
        start, first = time.perf_counter(), self.done

        def advance(count: int) -> None:
            self.done += count
            update(self.done - first)
            if self.progress:
                self.progress(self.done)

        with self.bars(name, total) as update:
            yield advance
        self.seconds[name] += time.perf_counter() - start

    def choices(
        self, encoder: Encoder, examples: Examples, names: dict[int, str]
    ) -> list[tuple[Encoder, Tensor]]:
        """Encoders to choose from, each with its features of the examples, then of `names`.

        `names` begin with those of the described classes.
        """
        texts = examples.texts + list(names.values())
        if not encoder.adapts:
            _check_language(encoder, examples.texts or texts)
            return [(encoder, self.features(encoder, texts))]
        count, codes = len(examples.texts) + len(examples.described), examples.codes + list(names)
        with self.stage("encoding", len(texts)) as advance:
            tuned = encoder.tuned_to(texts[:count], codes[:count], texts[count:])
            advance(len(texts))
        return [(each, F.normalize(features)) for each, features in tuned]
