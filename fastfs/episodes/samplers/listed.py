"""Episodes that were written down, as a sampler."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fastfs.arguments import at_least, check_iterable, checks_types
from fastfs.episodes.batches import PADDING, UNSEEN, EpisodeBatch, VariableBatch
from fastfs.episodes.samplers.base import Labels, Sampler, encode_labels, signed_seed
from fastfs.episodes.samplers.list_checks import Listing
from fastfs.errors import InputError


class ListSampler(Sampler):
    """Gives the `episodes` that it was handed, once they are checked against `labels` [rows].

    An episode is a dict. Its "support" and "query" are lists of rows, or a list of them for each
    class. It may have "unseen", further queries of classes with no support, and "classes", the
    labels of its support. `names`, one for each distinct label, stand for those.
    `row_numbers` [rows] are what the episodes call the rows, if not 0, 1, 2 and so on. `seed`
    only sets the order in which your own code sees the queries.

    `way` and `shot` are the (low, high) that the list has, and `queries` is its highest total.
    `evaluate` scores the whole list by default. See docs/comparing.md for lists in files.
    """

    @checks_types
    def __init__(
        self,
        labels: Labels,
        episodes: Iterable[Mapping[str, Any]],
        *,
        seed: int = 0,
        names: Sequence[str] | None = None,
        row_numbers: Sequence[int] | None = None,
    ) -> None:
        check_iterable("episodes", episodes)
        self.seed = signed_seed(seed)
        self.classes, codes = encode_labels(labels)
        self.row_count = len(codes)
        self.device = labels.device if isinstance(labels, Tensor) else torch.device("cpu")
        listed = Listing(self.classes, codes.numpy(), names, row_numbers)
        try:
            for episode in episodes:
                listed.add(episode)
        except InputError:
            listed.checked()  # an earlier episode's fault comes first
            raise
        if not listed.classes:
            raise InputError("the list has no episodes")
        whole = self._whole = listed.checked().batch()
        seen = whole.classes >= 0
        shots = _by_class(whole.support_labels, seen.shape[1])[seen]
        self.way, self.shot = _ends(seen.sum(1)), _ends(shots)
        self.supports, self.queries = whole.support.shape[1], whole.query.shape[1]
        self.unseen = bool((whole.query_labels == UNSEEN).any())
        shares = _by_class(whole.query_labels, seen.shape[1])
        # Whether all episodes and classes are of one size, as an EpisodeSampler's are.
        self.even = self.shot[0] == self.shot[1] and bool(
            (shares * self.way[1] == self.queries).all()
        )
        rows = torch.cat([whole.support, whole.query], 1).flatten()
        self.rows = (rows - PADDING).bincount()[1:].nonzero()[:, 0]
        self.pool = codes[self.rows].bincount().nonzero()[:, 0]

    def __len__(self) -> int:
        return len(self._whole.classes)

    def episode_count(self, start: int, wanted: int | None) -> int:
        """Internal: by default the rest of the list. More than it has are refused."""
        count = max(len(self) - start, 1) if wanted is None else at_least("episodes", wanted, 1)
        self.sample(start + count, 0)
        return count

    def sample(self, start: int, count: int) -> EpisodeBatch | VariableBatch:
        """Episodes `start` to `start + count - 1`: an EpisodeBatch if the list is `even`.

        Their rows come class by class, and are padded to the largest episode of the list.
        """
        end = at_least("start", start, 0) + at_least("count", count, 0)
        if end > len(self):
            raise InputError(
                f"the list has {len(self):,} episodes, not {end:,}; ask for fewer with `episodes=`"
            )
        batch = VariableBatch(*(each[start:end].to(self.device, copy=True) for each in self._whole))
        return EpisodeBatch(batch.classes, batch.support, batch.query) if self.even else batch


def _by_class(labels: Tensor, way: int) -> Tensor:
    """How many of `labels` [count,rows] each slot has: [count,way]."""
    counts = labels.new_zeros(len(labels), way)
    return counts.scatter_add_(1, labels.clamp(min=0), (labels >= 0).long())


def _ends(sizes: Tensor) -> tuple[int, int]:
    return int(sizes.min()), int(sizes.max())
