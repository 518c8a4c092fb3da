"""All that an evaluation keeps for a restart: its journal, and the details beside that."""

import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastfs.episodes.evaluation.counts import ClassCounts
from fastfs.episodes.evaluation.influence import Answers
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Checkpoint, Journal

_SECONDS_A_SAVE = 2.0  # of the details, which are written whole


class Journals:
    """Each episode's figures are in `journal`. Any class `counts` and `answers` are in files of
    its name plus ".classes" and ".answers". Only the first rank reads and writes them."""

    def __init__(
        self, journal: Journal, ranks: Ranks, counts: ClassCounts | None, answers: Answers | None
    ) -> None:
        self._journal, self._ranks, self._saved = journal, ranks, time.monotonic()
        self._counts, self._answers, self._answers_saved = counts, answers, 0
        self._counts_file = Checkpoint(Path(f"{journal.path}.classes"), "class counts")
        self._answers_file = Checkpoint(Path(f"{journal.path}.answers"), "answers")

    def restore(self, found: Tensor) -> int:
        """Fill the start of `found` [episodes,figures], and the empty details, on every rank.

        Gives the number of episodes for which all are known.
        """
        counts, answers = self._counts, self._answers
        kept, counted, correct = torch.empty(0), None, None
        if self._ranks.first:
            kept = self._journal.read(aurocs=found.shape[1] > 1)[: len(found)]
            counted = counts and self._kept_counts(len(found))
            correct = self._load(self._answers_file)[1].get("correct") if answers else None
        kept, counted, correct = self._ranks.agree((kept, counted, correct))
        found[: len(kept)] = kept.view(-1, found.shape[1])
        if counts and counted:
            counts.include(*counted)
        done = min(len(kept), counts.episodes) if counts else len(kept)
        if answers and correct is not None:
            answers.include(0, correct)
            self._answers_saved = answers.known
        return min(done, answers.known) if answers and not answers.complete else done

    def write(self, place: int, figures: Tensor, last: bool) -> None:
        """Keep the `figures` [count,figures] of the episodes from the `place`-th on."""
        if not self._ranks.first:
            return
        self._journal.write(place, figures.squeeze(1))
        counts, answers, state = self._counts, self._answers, {"key": self._journal.key}
        due = last or time.monotonic() > self._saved + _SECONDS_A_SAVE
        if answers and answers.known > self._answers_saved and (due or answers.complete):
            self._answers_file.save(state, {"correct": answers.correct[: answers.known]})
            self._answers_saved = answers.known
        if counts and due:
            self._counts_file.save(
                {**state, "episodes": counts.episodes}, {"table": counts.table()}
            )
        if due:
            self._saved = time.monotonic()

    def _kept_counts(self, most: int) -> tuple[Tensor, int] | None:
        """The saved counts, unless they are of over `most` episodes: they cannot be cut short."""
        state, tensors = self._load(self._counts_file)
        return (
            (tensors["table"], state["episodes"]) if state and state["episodes"] <= most else None
        )

    def _load(self, file: Checkpoint) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """What `file` holds, or nothing if it belongs to another journal."""
        file.check()
        state, tensors = file.load() or ({}, {})
        return (state, tensors) if state.get("key") == self._journal.key else ({}, {})
