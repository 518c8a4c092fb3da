"""What the heads share: their base class, the Gaussian kernel, and solving with leave-one-out."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor

from fastfs import ops
from fastfs.classify.examples import Examples
from fastfs.ops.path.function import solve_and_leave_out

# Of very many rows, this many serve as the kernel's centres for all (Nystrom's method).
MAX_CENTRES = 4096

# These were chosen on held-out rows of Banking77's training file, HuffPost and the demo sample.
_SHARPNESS = 1.75  # the kernel is exp(-this) at the mean distance between examples
_MIN_SPREAD = 0.1  # or a few near-twins would make every other text look unrelated

ByRow = Callable[[Tensor], Tensor]  # from the places of rows to a line of numbers for each


class Judged(NamedTuple):
    """What a head makes of some texts, in float64 on the CPU."""

    probabilities: Tensor  # [n,classes]
    familiarity: Tensor  # [n]; infinite with several labels, where no text is unfamiliar


@dataclass(frozen=True, kw_only=True, eq=False)
class Head:
    """The fields of a fitted head, which is kernel ridge from features to probabilities.

    A saved head is held to the ranges of its fields, within which probabilities are finite.
    """

    centres: Tensor  # [m,d]
    coefficients: Tensor  # [m,classes]
    gamma: Annotated[float, Meta(gt=0, le=100)]
    lam: Annotated[float, Meta(gt=0, le=1e9)]
    temperature: Annotated[float, Meta(ge=1e-9, le=1e9)]
    uses_names: bool
    loo_accuracy: Annotated[float, Meta(ge=0, le=1)] | None  # None if nothing can be left out

    def figures(self) -> dict[str, Any]:
        """The head's fields of a `FitReport`."""
        names = ("loo_accuracy", "uses_names", "lam", "temperature")
        return {name: vars(self)[name] for name in names}


def label_matrix(examples: Examples, names: Iterable[int] = ()) -> Tensor:
    """The labels [rows,classes] in bool of the examples, and then of these classes' names."""
    rows = [[examples.places[label] for label in labels] for labels in examples.label_sets]
    rows += [[place] for place in names]
    matrix = torch.zeros(len(rows), len(examples.classes), dtype=torch.bool)
    at = [row for row, places in enumerate(rows) for _ in places]
    matrix[at, [place for places in rows for place in places]] = True
    return matrix


def held_out(folds: Sequence[tuple[Sequence[Tensor], Tensor]]) -> list[Tensor]:
    """Join the results that each fold has for the examples in its mask, in the examples' order.

    A fold's results are tensors [t,...], of which the first has places among the examples.
    """
    parts = [[x[held.to(x.device)[found[0]]] for x in found] for found, held in folds]
    joined = [torch.cat(each) for each in zip(*parts, strict=True)]
    return [each[joined[0].argsort()] for each in joined]


def count_centres(rows: int) -> int:
    """How many rows serve as centres. Up to twice MAX_CENTRES, using them all is cheaper."""
    return rows if rows <= 2 * MAX_CENTRES else MAX_CENTRES


def width_for(features: Tensor) -> float:
    """The Gaussian kernel's gamma, from the mean distance between these unit vectors."""
    count = len(features)
    cosine = (float(features.sum(0).square().sum()) - count) / max(count * (count - 1), 1)
    return _SHARPNESS / max(1 - cosine, _MIN_SPREAD)


def spread_of(gamma: float) -> float:
    """The mean of 1 - cosine between the vectors for which `width_for` gave this `gamma`."""
    return _SHARPNESS / gamma


def gaussian(left: Tensor, right: Tensor, gamma: float) -> Tensor:
    """The Gaussian kernel of unit vectors. A zero vector on the left is like no other."""
    shift = torch.where(left.any(1, keepdim=True), -gamma, -math.inf).to(left.dtype)
    return torch.addmm(shift, left, right.T, alpha=gamma).exp_()


def solve(
    kernel: ByRow, targets: ByRow, count: int, tested: Tensor, lam: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The coefficients [centres,c], the rows `tested` or a sample, and their left-out scores.

    `kernel` gives [rows,centres] and `targets` [rows,c]. The centres are the first of `count` rows.
    """
    method = _solve_exactly if count_centres(count) == count else _solve_on_centres
    return method(kernel, targets, torch.arange(count, device=tested.device), tested, lam)


def _solve_exactly(
    kernel: ByRow, targets: ByRow, rows: Tensor, tested: Tensor, lam: float
) -> tuple[Tensor, Tensor, Tensor]:
    coefficients, scores = solve_and_leave_out(kernel(rows), targets(rows), lam)
    if not coefficients.isfinite().all():  # one very long text has n-grams that swamp float32
        coefficients, scores = solve_and_leave_out(
            kernel(rows).double(), targets(rows).double(), lam
        )
    return coefficients.float(), tested, scores[tested].float()


def _solve_on_centres(
    kernel: ByRow, targets: ByRow, rows: Tensor, tested: Tensor, lam: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Solve by Nystrom's method, in memory that does not grow with the rows."""

    def columns(index: Tensor) -> Tensor:
        return kernel(index).double().T  # normal equations need the digits

    system, way = lam * columns(rows[:MAX_CENTRES]), targets(rows[:1]).shape[1]
    sums = system.new_zeros(len(system), way)
    for index in rows.split(1024):
        part = columns(index)
        system.addmm_(part, part.T)
        sums.addmm_(part, targets(index).double())

    order = torch.randperm(len(tested), generator=torch.Generator().manual_seed(0))
    tested = tested[order[:MAX_CENTRES].to(tested.device)]
    part = columns(tested)
    solved = ops.kernel_ridge_solve(system, torch.cat([sums, part], 1), 1e-4)  # centres may repeat
    coefficients, leverage = solved[:, :way], (solved[:, way:] * part).sum(0)[:, None]
    scores = (part.T @ coefficients - leverage * targets(tested)) / (1 - leverage)
    return coefficients.float(), tested, scores.float()
