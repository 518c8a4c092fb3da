"""Ridge's public functions and its operators.

    ridge(x [B,n,d], y [B,n,c], query [B,q,d]?, lam [B], mask [B,n]?, save)
        -> out: query @ W [B,q,c], or W [B,d,c] with no query
           factor [B,m,m]: upper Cholesky factor of the m = min(n, d) system, zero below
           solution [B,m,c]: of that system; the dual coefficients if n <= d, else W

Without `save`, factor and solution have no episodes. A masked row is a row of the identity in
the dual system. x and query may be half; all else has the compute dtype.

An episode that was solved in float64 in place of that dtype saves -lam as its factor's first entry,
and the backward pass solves it again. Rounded to float32, its solution would give wrong gradients.
"""

from types import ModuleType
from typing import Any

from torch import Tensor

from fastfs.ops import library
from fastfs.ops.backends import implementation
from fastfs.ops.ridge import reference
from fastfs.ops.ridge.arguments import (
    as_one_batch,
    check_intercept,
)
from fastfs.ops.ridge.weighting import Weighted
from fastfs.ops.tensors import (
    as_result,
    check_device,
    check_tensors,
)


def ridge_solve(
    x: Tensor,
    y: Tensor,
    lam: float | Tensor = 1.0,
    *,
    mask: Tensor | None = None,
    weight: Tensor | None = None,
    intercept: bool = False,
) -> Tensor:
    """The weights `W` [..., d, c] of a ridge regression of `y` on `x`, for each episode of a batch.

    It minimises `sum_i weight_i |x_i W + b - y_i|^2 + lam |W|^2`, with no scaling by `n`. By
    default every weight is one and `b` is zero.

    - `x` [..., n, d] has the rows. The system that is solved has order `m = min(n, d)`.
    - `y` [..., n, c] has the targets. It may also be integer or bool, as one-hot targets are.
    - `lam` is a number or a tensor [...]. A number that is not positive and finite raises
      `ValueError`.
    - `mask` [..., n] is a bool that is true for real rows. The others may hold NaN, and their
      gradients are zero.
    - `weight` [..., n] is zero or more, and a whole number acts as that many copies of the row. A
      row of weight zero must still be finite. First derivatives are right at a weight of zero, but
      second derivatives by that weight are not. A negative weight raises `ValueError` on a CPU, and
      gives NaN on a GPU.
    - `intercept` fits `b`, which is not penalised. The result is then [..., d + 1, c], with `b` as
      its last row.

    An episode that is too ill-conditioned for float32 is solved again in float64, which is slower.
    One that even float64 cannot solve is NaN, and leaves the others intact. That is one with a NaN
    or infinite input, a tensor `lam` that is not positive, or a pivot under `m * 2.2e-16` times
    the system's largest diagonal entry. To solve it, raise `lam` or normalise the features.
    """
    return _ridge(x, y, None, lam, mask, weight, intercept)


def ridge_predict(
    x: Tensor,
    y: Tensor,
    query: Tensor,
    lam: float | Tensor = 1.0,
    *,
    mask: Tensor | None = None,
    weight: Tensor | None = None,
    intercept: bool = False,
) -> Tensor:
    """The predictions [..., q, c] of a ridge regression for the rows of `query` [..., q, d].

    They are `query @ W + b`, for the fit that `ridge_solve` makes to `x` [..., n, d] and `y`
    [..., n, c].
    """
    check_tensors(query=query)
    return _ridge(x, y, query, lam, mask, weight, intercept)


def _ridge(
    x: Tensor,
    y: Tensor,
    query: Tensor | None,
    lam: float | Tensor,
    mask: Tensor | None,
    weight: Tensor | None,
    intercept: bool,
) -> Tensor:
    check_intercept(intercept)
    dtype, batch, (x, y, query, penalty, mask, weight) = as_one_batch(
        x, y, query, lam, mask, weight
    )
    if weight is None and not intercept:
        out = plain_ridge(x, y, query, penalty, mask)
    else:
        check_device(x, y, query, mask, weight)
        rows = Weighted(x, y, weight, mask, intercept)
        out = plain_ridge(rows.x, rows.y, None if intercept else query, penalty, mask)
        out = rows.with_intercept(out, query) if intercept else out
    return as_result(out if len(batch) == 1 else out.view(*batch, *out.shape[1:]), dtype)


def kernel(x: Tensor, y: Tensor, query: Tensor | None, lam: Tensor, *_: Any) -> ModuleType:
    """The implementation for these shapes: supports(dtype, n, d, c, q, batch)."""
    batch, n, d = x.shape
    queries = 0 if query is None else query.shape[1]
    return implementation("ridge", x.device, lam.dtype, n, d, y.shape[2], queries, batch)


plain_ridge = library.define_differentiable(
    "ridge(Tensor x, Tensor y, Tensor? query, Tensor lam, Tensor? mask)",
    reference,
    kernel,
    learned=4,
    saved=2,
)
