"""Texts to the unit vectors that the heads read."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.classify.examples import Examples
from fastfs.classify.pool import Pool
from fastfs.encoders.protocol import Encoder
from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL
from fastfs.errors import InputError
from fastfs.text.tables.columns import listed

Progress = Callable[[int], None] | None  # given the count of texts done

FROM_TRAIN = "give `encoder=` the folder that `fastfs train` makes from them"

_log = logging.getLogger("fastfs")


def unit_vectors(
    encoder: Encoder, texts: list[str], device: torch.device, progress: Progress = None
) -> Iterator[tuple[list[str], Tensor]]:
    """The texts in parts, each with its features: zeros for a text that has nothing to read."""
    done, knows = 0, getattr(encoder, "knows_a_piece", None)
    for part, vectors in encoder.in_chunks(texts):
        blank = torch.tensor([not text for text in part])
        if knows:
            blank |= ~torch.tensor(knows(part))
        yield part, F.normalize(vectors.to(device)).masked_fill(blank.to(device)[:, None], 0.0)
        if progress:
            progress(done := done + len(part))


class Reader:
    """Encodes only texts that are not `known`, and counts them and the time over all its calls."""

    def __init__(
        self, known: Mapping[str, Tensor], device: torch.device, progress: Progress
    ) -> None:
        self.known, self.device, self.progress, self.done = dict(known), device, progress, 0
        self.seconds = 0.0

    def features(self, encoder: Encoder, texts: list[str]) -> Tensor:
        """[texts,d], for one text or more."""
        start = time.perf_counter()
        new = [text for text in dict.fromkeys(texts) if text not in self.known]
        for part, features in unit_vectors(encoder, new, self.device):
            self.known.update(zip(part, features, strict=True))
            self.done += len(part)
            if self.progress:
                self.progress(self.done)
        self.seconds += time.perf_counter() - start
        return torch.stack([self.known[text] for text in texts])

    def choices(
        self, encoder: Encoder, examples: Examples, names: dict[int, str]
    ) -> list[tuple[Encoder, Tensor]]:
        """Encoders to choose from, each with its features of the examples, then of `names`.

        `names` begin with those of the described classes.
        """
        texts = examples.texts + list(names.values())
        if encoder.adapts:
            start, count = time.perf_counter(), len(examples.texts) + len(examples.described)
            codes = examples.codes + list(names)
            tuned = encoder.tuned_to(texts[:count], codes[:count], texts[count:])
            choices = [(each, F.normalize(features)) for each, features in tuned]
            self.seconds += time.perf_counter() - start
        else:
            _warn_of_other_scripts(encoder, examples.texts or texts)
            choices = [(encoder, self.features(encoder, texts))]
        _check_readable(examples, choices[0][1].any(1).tolist())
        return choices


def adapts(encoder: Encoder) -> bool:
    """Whether its vectors depend on the examples, so that none outlives a fit."""
    return encoder.adapts


def with_inferred_words(encoder: Any, oov_model: str, examples: Examples, pool: Pool) -> Encoder:
    """Word vectors with the missing words of these texts filled in."""
    if not hasattr(encoder, "with_inferred_words"):
        raise InputError(f"`oov_model=` is for word vectors: {FROM_TRAIN}")
    texts = [*examples.texts, *pool.texts]
    return encoder.with_inferred_words(oov_model, texts, pool.inherited_words)


def _check_readable(examples: Examples, readable: list[bool]) -> None:
    """`readable` is of the examples, and then of the described classes' names."""
    count = len(examples.texts)
    rows = zip(examples.label_sets, readable, strict=False)
    taught = {label for labels, good in rows if good for label in labels}
    if untaught := sorted(label for label in examples.used if label not in taught):
        raise InputError(
            f"every example of {listed(untaught)} is empty, or has no word that the vectors "
            "know; add a text, or remove the rows"
        )
    names = zip(examples.described, readable[count:], strict=False)
    if untaught := [label for label, good in names if not good]:
        raise InputError(
            f"the name of {listed(untaught)} has no word that the vectors know; describe the "
            "class in other words, or give it an example"
        )
    if unread := readable[:count].count(False):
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
