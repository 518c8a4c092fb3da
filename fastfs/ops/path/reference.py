"""(system + lam I)^-1 for each of L penalties, by one Cholesky factor each or one eigensystem.

system [B,m,m], rhs [B,m,c], lams [B,L], probes [B,n,m]?, forms
    -> solution [B,m,L,c]
       forms [B,n,L]: p . inverse . p for each probe, or the inverse's diagonal without
           probes; no rows unless asked for
       least [B,L]: the smallest pivot or eigenvalue, by which to judge the rest
"""

import torch
from torch import Tensor


def by_factors(
    system: Tensor, rhs: Tensor, lams: Tensor, probes: Tensor | None, forms: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Differentiable to any order."""
    eye = torch.eye(system.shape[1], dtype=system.dtype, device=system.device)
    lower, failed = torch.linalg.cholesky_ex(system[:, None] + lams[..., None, None] * eye)
    half = torch.linalg.solve_triangular(lower, rhs[:, None], upper=False)
    solution = torch.linalg.solve_triangular(lower.mT, half, upper=True)
    if forms:
        columns = eye if probes is None else probes.mT[:, None]
        found = torch.linalg.solve_triangular(lower, columns, upper=False).square().sum(2).mT
    else:
        found = lams[:, None][:, :0]
    least = torch.where(failed == 0, _smallest(lower.detach().diagonal(0, 2, 3).square()), 0.0)
    return solution.transpose(1, 2), found, least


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
    return solution, found, least, vectors.contiguous(), inverse


def solution_gradients(
    grad: Tensor, solution: Tensor, vectors: Tensor, inverse: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For system, rhs and lams."""
    adjoint = multiply(vectors, inverse[..., None] * multiply(vectors.mT, grad))
    grad_system = -adjoint.flatten(2) @ solution.flatten(2).mT
    return grad_system, adjoint.sum(2), -(adjoint * solution).sum((1, 3))


def form_gradients(
    grad: Tensor, probes: Tensor | None, vectors: Tensor, inverse: Tensor
) -> tuple[Tensor, Tensor, Tensor | None]:
    """For system, lams and probes."""
    rotated = vectors if probes is None else probes @ vectors
    pulled = rotated[:, :, None] * inverse.mT[:, None]  # [B,n,L,m]
    weighted = grad[..., None] * pulled
    grad_system = -vectors @ (weighted.flatten(1, 2).mT @ pulled.flatten(1, 2)) @ vectors.mT
    grad_lams = -(grad * (rotated.square() @ inverse.square())).sum(1)
    return grad_system, grad_lams, None if probes is None else 2 * weighted.sum(2) @ vectors.mT


def multiply(matrix: Tensor, stack: Tensor) -> Tensor:
    """matrix [B,n,m] times each of stack [B,m,L,c], as one product."""
    return (matrix @ stack.flatten(2)).view(*matrix.shape[:2], *stack.shape[2:])


def _smallest(values: Tensor) -> Tensor:
    """Over the last dimension, which may be empty."""
    return torch.nn.functional.pad(values, (0, 1), value=torch.inf).amin(-1)
