"""The steps of a fit: fit a head, tune the encoder if that is wanted, and learn from the pool."""

import logging
from dataclasses import replace

from torch import Tensor

from fastfs.classify import tuning
from fastfs.classify.encoding import Reader
from fastfs.classify.examples import Examples
from fastfs.classify.heads.self_training import self_train
from fastfs.classify.heads.several import MultiLabelHead
from fastfs.classify.heads.single import KernelHead, split_rows
from fastfs.classify.pool import MAX_POOL, Pool
from fastfs.classify.records import PoolReport, TuningReport
from fastfs.classify.settings import Settings
from fastfs.encoders.base import Encoder
from fastfs.errors import InputError
from fastfs.text.tables.columns import listed

_log = logging.getLogger("fastfs")


def fit(
    encoder: Encoder, examples: Examples, pool: Pool, settings: Settings, reader: Reader
) -> tuple[Encoder, Tensor, KernelHead | MultiLabelHead, Pool, TuningReport | None]:
    """Give the encoder to keep, its features of the examples, the head, the pool and any tuning."""
    names = examples.readable_names
    if settings.use_names is False:
        names = dict(list(names.items())[: len(examples.described)])
    choices = reader.choices(encoder, examples, names)
    _check_readable(examples, choices[0][1].any(1).tolist())
    fit_head = MultiLabelHead.fit if examples.multi_label else KernelHead.fit
    fits = [
        (each, rows, fit_head(examples, names, rows, settings.use_names)) for each, rows in choices
    ]
    encoder, features, head = max(fits, key=lambda each: each[2].merit)

    tuned, report = None, None
    if settings.tune:
        tuned, report = tuning.tune(encoder, features, head, examples, names, settings, reader)
    if tuned:
        encoder, features, head = tuned.encoder, tuned.features, tuned.head
        reader.known.clear()

    pool = Pool(pool.texts, inherited_words=pool.inherited_words)
    texts = pool.unlabelled(examples.texts)
    if texts and (note := _why_not_learned(examples, settings)):
        pool = replace(pool, report=PoolReport(len(texts), 0, note))
    elif texts and isinstance(head, KernelHead):
        sample = texts[:MAX_POOL]
        encoded, rows = reader.features(encoder, sample), split_rows(examples, names, features)
        folds = tuned.pool_folds(sample, reader) if tuned else None
        pooled, used, cause = self_train(head, *rows, len(examples.described), encoded, folds)
        head, pool = replace(head, pooled=pooled), replace(pool, report=_report(texts, used, cause))
        if not encoder.adapts:
            pool = replace(pool, encoded=tuple(sample), features=encoded)
    return encoder, features[: len(examples.texts)], head, pool, report


def _why_not_learned(examples: Examples, settings: Settings) -> str | None:
    """Say why the classes are not to be learned from the pool, if they are not."""
    if examples.multi_label:
        note = "With several labels per text, unlabelled texts serve only to infer words."
        if not settings.oov_model:
            _log.warning(note := f"{note} They are kept, but change nothing without `oov_model=`.")
        return note
    if settings.self_training is False:
        return "Classes were not learned from the unlabelled texts: `self_training=False`."
    if settings.self_training is None and settings.oov_model:
        return "The unlabelled texts served only to infer words."
    return None


def _report(texts: list[str], used: int, cause: str | None) -> PoolReport:
    note = None
    if not used:
        _log.warning(note := f"The unlabelled texts are kept, but were not used: {cause}.")
    elif used < len(texts):
        causes = [f"a sample of {MAX_POOL:,} stood for them"] * (len(texts) > MAX_POOL)
        causes += [cause] if cause else []
        note = f"Not all unlabelled texts were used: {'; '.join(causes)}."
    return PoolReport(len(texts), used, note)


def _check_readable(examples: Examples, readable: list[bool]) -> None:
    """Refuse a class with nothing to read. `readable` is of the examples, then of the names."""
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
