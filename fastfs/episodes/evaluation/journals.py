"""All that an evaluation keeps for a restart: its journal, and the class counts beside that."""

import time
from pathlib import Path

import torch
from torch import Tensor

from fastfs.episodes.evaluation.counts import ClassCounts
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Checkpoint, Journal

_SECONDS_A_SAVE = 2.0  # of the counts, which are written whole


class Journals:
    """Each episode's figures are in `journal`, and any class counts in a file of its name plus
    ".classes". Only the first rank reads and writes them."""

    def __init__(self, journal: Journal, ranks: Ranks) -> None:
        self._journal, self._ranks, self._saved = journal, ranks, time.monotonic()
        self._counts = Checkpoint(Path(f"{journal.path}.classes"), "class counts")

    def restore(self, found: Tensor, counts: ClassCounts | None) -> int:
        """Fill the start of `found` [episodes,figures], and the empty `counts`, on every rank.

        Gives the number of episodes for which both are known.
        """
        kept, counted = torch.empty(0), None
        if self._ranks.first:
            kept = self._journal.read(aurocs=found.shape[1] > 1)[: len(found)]
            counted = counts and self._kept_counts(len(found))
        kept, counted = self._ranks.agree((kept, counted))
        found[: len(kept)] = kept.view(-1, found.shape[1])
        if counts and counted:
            counts.include(*counted)
        return min(len(kept), counts.episodes) if counts else len(kept)

    def write(self, place: int, figures: Tensor, counts: ClassCounts | None, last: bool) -> None:
        """Keep the `figures` [count,figures] of the episodes from the `place`-th on."""
        if not self._ranks.first:
            return
        self._journal.write(place, figures.squeeze(1))
        if counts is not None and (last or time.monotonic() > self._saved + _SECONDS_A_SAVE):
            state = {"key": self._journal.key, "episodes": counts.episodes}
            self._counts.save(state, {"table": counts.table()})
            self._saved = time.monotonic()

    def _kept_counts(self, most: int) -> tuple[Tensor, int] | None:
        """The saved counts, unless they are of over `most` episodes: they cannot be cut short."""
        self._counts.check()
        state, tensors = self._counts.load() or ({}, {})
        if state.get("key") == self._journal.key and state["episodes"] <= most:
            return tensors["table"], state["episodes"]
        return None
