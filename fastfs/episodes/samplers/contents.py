"""What any sampler's episodes hold: as labelled batches, as plain lists, and as a fingerprint."""

import hashlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from fastfs.episodes.samplers.fixed import EpisodeBatch, EpisodeSampler
from fastfs.episodes.samplers.listed import ListSampler
from fastfs.episodes.samplers.variable import PADDING, UNSEEN, VariableBatch, VariableSampler
from fastfs.ops.bits import derive

Sampler = EpisodeSampler | VariableSampler | ListSampler
Batch = EpisodeBatch | VariableBatch
SAMPLERS = "an EpisodeSampler, a VariableSampler or a ListSampler"

_ROWS_A_DRAW = 2**17


class PlainBatch(EpisodeBatch):
    """Episodes with no padding, whose classes may differ in their numbers of rows."""

    support_labels: Tensor  # [count,n]: each row's slot in `classes`, the same in every episode
    query_labels: Tensor  # [count,q], only for a `training_loss`

    @classmethod
    def of(cls, classes: Tensor, support: Tensor, labels: Tensor, query: Tensor) -> "PlainBatch":
        """`labels` are [n]."""
        batch = cls(classes, support, query)
        batch.support_labels = labels.repeat(len(classes), 1)
        return batch


def sizes(sampler: Sampler) -> tuple[int, int]:
    """The support rows and the queries of an episode, with their padding."""
    if isinstance(sampler, ListSampler):
        return sampler._whole.support.shape[1], sampler.queries
    if isinstance(sampler, VariableSampler):
        return sampler.way[1] * sampler.shot[1], sampler.queries
    return sampler.way * sampler.shot, sampler.way * sampler.query


def labelled(batch: Batch) -> VariableBatch:
    """The same episodes, with each row's slot spelled out."""
    if isinstance(batch, VariableBatch):
        return batch
    if isinstance(batch, PlainBatch):
        support, query = batch.support_labels, batch.query_labels
        return VariableBatch(batch.classes, batch.support, support, batch.query, query)
    count, way = batch.classes.shape
    slots = torch.arange(way, device=batch.classes.device)
    support, query = (
        slots.repeat_interleave(rows.shape[1] // way).repeat(count, 1) for rows in batch[1:]
    )
    return VariableBatch(batch.classes, batch.support, support, batch.query, query)


def described(sampler: Sampler, start: int, count: int) -> Iterator[dict[str, Any]]:
    """Each episode as a ListSampler takes it: its "episode" number, the labels of its "classes",
    each class's "support" and "query" rows, and the "unseen" queries if it has any."""
    number = start
    for batch in _batches(sampler, start, count):
        for classes, *parts in zip(*(each.tolist() for each in batch), strict=True):
            names = [sampler.classes[code] for code in classes if code >= 0]
            episode: dict[str, Any] = {"episode": number, "classes": names}
            for key, (rows, slots) in (("support", parts[:2]), ("query", parts[2:])):
                groups: list[list[int]] = [[] for _ in range(len(names) + 2)]
                for row, slot in zip(rows, slots, strict=True):
                    groups[slot].append(row)  # the two negative labels are the last two lists
                episode[key] = groups[: len(names)]
            yield episode | ({"unseen": groups[UNSEEN]} if groups[UNSEEN] else {})
            number += 1


def hardest(accuracies: Tensor, sampler: Sampler, start: int, count: int) -> list[dict[str, Any]]:
    """The `count` solved episodes of lowest accuracy, `described`. Of equals, the first."""
    kept, places = accuracies[:0].cpu(), torch.arange(0)
    for first in range(0, len(accuracies), _ROWS_A_DRAW):
        chunk = accuracies[first : first + _ROWS_A_DRAW].cpu()
        lower = (chunk < kept[-1]) if 0 < count == len(kept) else ~chunk.isnan()
        kept, order = torch.cat([kept, chunk[lower]]).sort(stable=True)
        places = torch.cat([places, first + lower.nonzero()[:, 0]])[order]
        kept, places = kept[:count], places[:count]
    return [
        {"accuracy": accuracy, **next(described(sampler, start + place, 1))}
        for accuracy, place in zip(kept.tolist(), places.tolist(), strict=True)
    ]


def fingerprint(sampler: Sampler, start: int, count: int) -> str:
    """A hash of which rows each episode has, in which role, and which of them share a class.

    The order within an episode and the kind of sampler do not count. Stored results hold this
    hash, so it can never change.
    """
    digest = hashlib.sha256(sampler.row_count.to_bytes(8, "little"))
    rows = torch.arange(sampler.row_count + 1)  # padding reads the last
    tables = [derive(rows, role).masked_fill(rows == rows[-1], 0) for role in (0, 1)]
    for batch in _batches(sampler, start, count):
        sums = rows.new_zeros(len(batch.classes), batch.classes.shape[1] - UNSEEN)
        sums.scatter_add_(1, batch.support_labels - UNSEEN, tables[0][batch.support])
        sums.scatter_add_(1, batch.query_labels - UNSEEN, tables[1][batch.query])
        # Counter -1 scrambles a sum and leaves zero as it is, so absent classes add nothing.
        digest.update(derive(sums, -1).sum(1).numpy().astype("<i8").tobytes())
    return digest.hexdigest()[:16]


def without_padded_queries(first: int, batch: Batch) -> Iterator[tuple[int, Batch]]:
    """Runs of episodes with equally many queries, each with its first episode's number."""
    if isinstance(batch, EpisodeBatch):
        yield first, batch
        return
    widths, counts = (batch.query != PADDING).sum(1).unique_consecutive(return_counts=True)
    done = 0
    for width, count in zip(widths.tolist(), counts.tolist(), strict=True):
        run = VariableBatch(*(each[done : done + count] for each in batch))
        query, labels = (each[:, :width].contiguous() for each in run[3:])
        yield first + done, run._replace(query=query, query_labels=labels)
        done += count


def _batches(sampler: Sampler, start: int, count: int) -> Iterator[VariableBatch]:
    sampler, size = sampler.to("cpu"), max(1, _ROWS_A_DRAW // sum(sizes(sampler)))
    for first in range(start, start + count, size):
        yield labelled(sampler.sample(first, min(size, start + count - first)))
