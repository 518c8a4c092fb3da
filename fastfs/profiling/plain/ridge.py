"""Ridge regression, by LU or Cholesky factors."""

import torch
from torch import Tensor

from fastfs.profiling.data import Shape
from fastfs.profiling.plain import Form
from fastfs.profiling.plain.compiling import compilable

_LARGEST_LU = 128  # above it, Cholesky's half of the arithmetic tells


def identity(x: Tensor) -> Tensor:
    return torch.eye(x.shape[1], dtype=x.dtype, device=x.device)


def system_of(x: Tensor, lam: float | Tensor) -> Tensor:
    return (x @ x.mT).add_(identity(x) * lam)


def by_lu(system: Tensor, y: Tensor) -> Tensor:
    return torch.linalg.solve_ex(system, y)[0]


def by_cholesky(system: Tensor, y: Tensor) -> Tensor:
    factor = torch.linalg.cholesky_ex(system)[0]
    y = torch.linalg.solve_triangular(factor, y, upper=False)
    return torch.linalg.solve_triangular(factor.mT, y, upper=True)


def weights(x: Tensor, y: Tensor, lam: float | Tensor, solve: Form | None = None) -> Tensor:
    """[B,c,d], through the smaller of the two systems."""
    n, d = x.shape[1:]
    solve = solve or (by_lu if min(n, d) <= _LARGEST_LU else by_cholesky)
    if n <= d:
        return solve(system_of(x, lam), y).mT @ x
    return solve(system_of(x.mT, lam), x.mT @ y).mT


@compilable()
def predict(x: Tensor, y: Tensor, query: Tensor, lam: float | Tensor) -> Tensor:
    # With the few classes as rows, BLAS is faster than on query @ W.
    return (weights(x, y, lam) @ query.mT).mT


def cholesky(x: Tensor, y: Tensor, query: Tensor, lam: float | Tensor) -> Tensor:
    return (weights(x, y, lam, by_cholesky) @ query.mT).mT


def query_first(x: Tensor, y: Tensor, query: Tensor, lam: float | Tensor) -> Tensor:
    return query @ weights(x, y, lam).mT


def forms(shape: Shape) -> list[Form]:
    return [predict, query_first] + [cholesky] * (shape.way * shape.shot <= _LARGEST_LU)


def solve_lu(x: Tensor, y: Tensor, lam: float) -> Tensor:
    return weights(x, y, lam, by_lu).mT


def solve_cholesky(x: Tensor, y: Tensor, lam: float) -> Tensor:
    return weights(x, y, lam, by_cholesky).mT
