"""How far each row moves the mean accuracy, which gives the interval for new rows."""

import torch
from torch import Tensor

from fastfs.episodes.batches import VariableBatch
from fastfs.episodes.samplers.base import Sampler

# The rows' variance does not depend on the number of episodes, so the first ones suffice.
_MOST_QUERIES, _FEWEST_EPISODES = 2**22, 1024


class Answers:
    """Which queries were right in the first episodes of a test.

    `correct` [episodes,queries] is filled as far as `known`.
    """

    def __init__(self, sampler: Sampler, episodes: int) -> None:
        kept = min(episodes, max(_MOST_QUERIES // sampler.queries, _FEWEST_EPISODES))
        self.correct = torch.zeros(kept, sampler.queries, dtype=torch.bool, device="cpu")
        self.known = 0

    @property
    def complete(self) -> bool:
        return self.known == len(self.correct)

    def include(self, place: int, correct: Tensor) -> None:
        """Keep what is wanted of `correct` [count,queries], from the `place`-th episode on."""
        wanted = self.correct[place : place + len(correct)]
        wanted.copy_(correct[: len(wanted)])
        self.known = max(self.known, place + len(wanted)) if len(wanted) else self.known


def row_influences(
    correct: Tensor, accuracies: Tensor, sampler: Sampler, start: int, transductive: bool
) -> Tensor:
    """Each row's influence on the mean accuracy, as a jackknife has it: float32 [2, rows].

    Leaving a row out would drop its answers as a query, and the episodes that have it as support.
    For a `transductive` model, it would drop every episode that has it. No model need run again
    for that. The even and the odd episodes each give an estimate, so that the product of the two
    is free of the episodes' own noise. Influences are linear in the answers, so those of a paired
    difference are the difference of the two models'.

    They are NaN for a class that has no row to spare. The episodes are those that `correct`
    [episodes,queries] and `accuracies` [episodes] both have.
    """
    count, rows = min(len(correct), len(accuracies)), sampler.row_count
    accuracies = accuracies[:count, None].double().cpu()
    sums, place = accuracies.new_zeros(2, 2, 2, rows), 0  # [support|query,weight|score,half,rows]
    for batch in sampler.batches(start, count):
        part = slice(place, place := place + len(batch.classes))
        halves = torch.arange(part.start, part.stop, device="cpu")[:, None] % 2
        answers = None if transductive else correct[part]
        _add(sums.flatten(2), batch, rows * halves, accuracies[part], answers)
    strata, shots = sampler.strata(start, count)
    pooled = sums.new_zeros(2, 2, 2, len(shots)).index_add_(3, strata, sums)
    (weights, scores), usual = sums.unbind(1), (pooled[:, 1] / pooled[:, 0]).nan_to_num()
    found = (scores - weights * usual[..., strata]).sum(0) / weights[1].sum(1, keepdim=True)
    as_support, as_query = pooled[:, 0].sum(1)
    queries = shots * sampler.queries * as_query / as_support if transductive else 1
    sizes = strata.bincount(minlength=len(shots)).double()
    spare = sizes - shots - queries  # the rows of its class that one answer does not depend on
    scale = ((sizes * (sizes - 1)).sqrt() / spare).masked_fill(spare < 0.5, torch.nan)
    return torch.where(weights.sum((0, 1)) > 0, found * scale[strata], 0.0).float()


def _add(
    sums: Tensor, batch: VariableBatch, offsets: Tensor, accuracies: Tensor, correct: Tensor | None
) -> None:
    """Credit a support row with its episode's accuracy, and a query with its own share of that.

    Without `correct`, a query too is credited with all of it.
    """
    solved, seen = ~accuracies.isnan(), batch.query_labels >= 0
    accuracies, queries = accuracies.nan_to_num(), seen.sum(1, keepdim=True).double()
    answers = accuracies * queries if correct is None else correct
    roles = [
        (batch.support, ((batch.support >= 0) & solved).double(), accuracies),
        (batch.query, (seen & solved) / queries.clamp(min=1), answers),
    ]
    for (weights, scores), (rows, weight, score) in zip(sums, roles, strict=True):
        places = (rows.clamp(min=0) + offsets).flatten()
        weights.scatter_add_(0, places, weight.flatten())
        scores.scatter_add_(0, places, (weight * score).flatten())
