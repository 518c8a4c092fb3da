"""(system + lam I)^-1 for each of L penalties, by one Cholesky factor each or one eigensystem.

system [B,m,m], rhs [B,m,c], lams [B,L], probes [B,n,m]?, forms
    -> solution [B,m,L,c]
       forms [B,n,L]: p . inverse . p for each probe, or the inverse's diagonal without
           probes; no rows unless asked for
       least [B,L]: the smallest pivot or eigenvalue, by which to judge the rest
"""

import torch
from torch import Tensor

from fastfs.ops.precision import full_precision
from fastfs.ops.product import product

_ONE_STRIP = 256


@full_precision
def by_factors(
    system: Tensor, rhs: Tensor, lams: Tensor, probes: Tensor | None, forms: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Differentiable to any order."""
    shifted = system[:, None] + torch.zeros_like(lams)[..., None, None]
    shifted.diagonal(0, 2, 3).add_(lams[..., None])
    lower, failed = torch.linalg.cholesky_ex(shifted.mT)  # LAPACK's layout: no transposing copy
    del shifted
    half = torch.linalg.solve_triangular(lower, rhs[:, None], upper=False)
    solution = torch.linalg.solve_triangular(lower.mT, half, upper=True)
    if forms:
        found = _inverse_diagonal(lower) if probes is None else _forms(lower, probes.mT[:, None])
    else:
        found = lams[:, None][:, :0]
    least = torch.where(failed == 0, _smallest(lower.detach().diagonal(0, 2, 3).square()), 0.0)
    return solution.transpose(1, 2), found, least


@full_precision
def by_spectrum(
    system: Tensor, rhs: Tensor, lams: Tensor, probes: Tensor | None, forms: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Also gives the eigenvectors [B,m,m] and 1 / (eigenvalue + lam) [B,m,L].

    Not for autograd: eigenvectors have no derivative where eigenvalues repeat.
    """
    finite = system.isfinite().flatten(1).all(1)[:, None]  # or eigh raises for the whole batch
    values, vectors = torch.linalg.eigh(torch.where(finite[..., None], system, 0.0))
    shifted = values[..., None] + lams[:, None]
    inverse = shifted.reciprocal()
    solution = multiply(vectors, inverse[..., None] * (vectors.mT @ rhs)[:, :, None])
    if forms:
        found = (vectors if probes is None else probes @ vectors).square() @ inverse
    else:
        found = lams.new_empty(lams.shape[0], 0, lams.shape[1])
    least = torch.where(finite, _smallest(shifted.mT), 0.0)
    return solution, found, least, vectors, inverse


@full_precision
def gradients(
    grad: Tensor,
    grad_forms: Tensor | None,
    probes: Tensor | None,
    solution: Tensor,
    vectors: Tensor,
    inverse: Tensor,
) -> tuple[Tensor | None, ...]:
    """Of `by_spectrum`, for system, rhs, lams and probes."""
    adjoint = multiply(vectors, inverse[..., None] * multiply(vectors.mT, grad))
    grad_system = -adjoint.flatten(2) @ solution.flatten(2).mT
    grad_lams, grad_probes = -(adjoint * solution).sum((1, 3)), None
    if grad_forms is not None:
        rotated = vectors if probes is None else probes @ vectors
        pulled = rotated[:, :, None] * inverse.mT[:, None]  # [B,n,L,m]
        weighted = grad_forms[..., None] * pulled
        grad_system -= vectors @ (weighted.flatten(1, 2).mT @ pulled.flatten(1, 2)) @ vectors.mT
        grad_lams -= (grad_forms * (rotated.square() @ inverse.square())).sum(1)
        grad_probes = None if probes is None else 2 * weighted.sum(2) @ vectors.mT
    return grad_system, adjoint.sum(2), grad_lams, grad_probes


def multiply(matrix: Tensor, stack: Tensor) -> Tensor:
    """matrix [B,n,m] times each of stack [B,m,L,c], as one product."""
    return product(matrix, stack.flatten(2)).view(*matrix.shape[:2], *stack.shape[2:])


def _forms(lower: Tensor, columns: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(lower, columns, upper=False).square().sum(2).mT


def _inverse_diagonal(lower: Tensor) -> Tensor:
    """In strips of columns. The factor's inverse is zero above each, which halves the work."""
    order = lower.shape[2]
    width = order if order <= _ONE_STRIP else order // 4
    strip = torch.eye(order, width, dtype=lower.dtype, device=lower.device)
    if width == order:
        return _forms(lower, strip)
    return torch.cat([_forms(lower, strip), _inverse_diagonal(lower[..., width:, width:])], 1)


def _smallest(values: Tensor) -> Tensor:
    """Over the last dimension, which may be empty."""
    return torch.nn.functional.pad(values, (0, 1), value=torch.inf).amin(-1)
