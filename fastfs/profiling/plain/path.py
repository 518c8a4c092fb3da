"""Ridge for several penalties, leave-one-out predictions, and ridge on a kernel matrix."""

import torch
from torch import Tensor

from fastfs.profiling.plain.ridge import by_cholesky, by_lu, identity, system_of


def _inverse_by_lu(system: Tensor) -> Tensor:
    return torch.linalg.inv_ex(system)[0]


def _inverse_by_cholesky(system: Tensor) -> Tensor:
    factor = torch.linalg.cholesky_ex(system)[0]
    eye = torch.eye(system.shape[-1], dtype=system.dtype, device=system.device)
    root = torch.linalg.solve_triangular(factor, eye, upper=False)
    return root.mT @ root


def _left_out(inverse: Tensor, y: Tensor) -> Tensor:
    return torch.addcdiv(y, inverse @ y, inverse.diagonal(0, -2, -1)[..., None], value=-1)


def _primal_left_out(x: Tensor, inverse: Tensor, y: Tensor) -> Tensor:
    spread = x @ inverse
    leverage = (spread * x).sum(2, keepdim=True)
    return (spread @ (x.mT @ y) - leverage * y) / (1 - leverage)


def loo_lu(x: Tensor, y: Tensor, lam: float) -> Tensor:
    if x.shape[1] <= x.shape[2]:
        return _left_out(_inverse_by_lu(system_of(x, lam)), y)
    return _primal_left_out(x, _inverse_by_lu(system_of(x.mT, lam)), y)


def loo_cholesky(x: Tensor, y: Tensor, lam: float) -> Tensor:
    if x.shape[1] <= x.shape[2]:
        return _left_out(_inverse_by_cholesky(system_of(x, lam)), y)
    return _primal_left_out(x, _inverse_by_cholesky(system_of(x.mT, lam)), y)


def _symmetric(kernel: Tensor) -> Tensor:
    """It is so already, and this only makes its gradient so too."""
    return (kernel + kernel.mT) / 2 if kernel.requires_grad else kernel


def _systems(gram: Tensor, lams: list[float]) -> Tensor:
    """[L,B,n,n]"""
    return torch.addcmul(gram, gram.new_tensor(lams).view(-1, 1, 1, 1), identity(gram))


def kernel_lu(kernel: Tensor, y: Tensor, lam: float) -> Tensor:
    return by_lu(_symmetric(kernel).add(identity(kernel), alpha=lam), y)


def kernel_cholesky(kernel: Tensor, y: Tensor, lam: float) -> Tensor:
    return by_cholesky(kernel.add(identity(kernel), alpha=lam), y)


def kernel_loo_lu(kernel: Tensor, y: Tensor, lams: list[float]) -> Tensor:
    return _left_out(_inverse_by_lu(_systems(_symmetric(kernel), lams)), y)


def kernel_loo_cholesky(kernel: Tensor, y: Tensor, lams: list[float]) -> Tensor:
    return _left_out(_inverse_by_cholesky(_systems(kernel, lams)), y)


def _by_eigenvectors(gram: Tensor, y: Tensor, lams: list[float]) -> tuple[Tensor, Tensor]:
    """The solutions [B,n,L,c], and the inverses' diagonals [B,n,L]."""
    values, vectors = torch.linalg.eigh(gram)
    shrunk = (values[..., None] + gram.new_tensor(lams)).reciprocal()
    scaled = shrunk[..., None] * (vectors.mT @ y)[:, :, None]
    return (vectors @ scaled.flatten(2)).view_as(scaled), vectors.square() @ shrunk


def kernel_loo_eigenvectors(kernel: Tensor, y: Tensor, lams: list[float]) -> Tensor:
    solutions, diagonals = _by_eigenvectors(kernel, y, lams)
    return (y[:, :, None] - solutions / diagonals[..., None]).permute(2, 0, 1, 3)


def _smaller_system(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return (x @ x.mT, y) if x.shape[1] <= x.shape[2] else (x.mT @ x, x.mT @ y)


def _predictions(x: Tensor, solutions: Tensor, query: Tensor) -> Tensor:
    """[L,B,q,c] from solutions [B,order,L,c], with the products in their cheaper order."""
    (n, d), q, columns = x.shape[1:], query.shape[1], solutions.flatten(2)
    if n > d:
        out = query @ columns
    elif q * n * (d + columns.shape[2]) < (n + q) * d * columns.shape[2]:
        out = query @ x.mT @ columns
    else:
        out = query @ (columns.mT @ x).mT
    return out.unflatten(2, solutions.shape[2:]).permute(2, 0, 1, 3)


def path_lu(x: Tensor, y: Tensor, lams: list[float], query: Tensor) -> Tensor:
    gram, sides = _smaller_system(x, y)
    return _predictions(x, by_lu(_systems(gram, lams), sides[None]).permute(1, 2, 0, 3), query)


def path_cholesky(x: Tensor, y: Tensor, lams: list[float], query: Tensor) -> Tensor:
    gram, sides = _smaller_system(x, y)
    return _predictions(x, by_cholesky(_systems(gram, lams), sides).permute(1, 2, 0, 3), query)


def path_eigenvectors(x: Tensor, y: Tensor, lams: list[float], query: Tensor) -> Tensor:
    return _predictions(x, _by_eigenvectors(*_smaller_system(x, y), lams)[0], query)
