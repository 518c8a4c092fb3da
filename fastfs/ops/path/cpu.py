"""Small systems on the C++ kernel, which factorises each anew for each penalty."""

import torch
from torch import Tensor

from fastfs.ops.native import extension, rows
from fastfs.ops.product import product
from fastfs.ops.tensors import widen


def supports(dtype: torch.dtype, order: int, penalties: int, sides: int) -> bool:
    """`sides` counts the targets' columns or the probes, whichever are more.

    Beyond these sizes LAPACK is faster, or one eigensystem is.
    """
    return order <= 64 and order * penalties <= 4096 and sides <= 256


def by_factors(
    system: Tensor, rhs: Tensor, lams: Tensor, probes: Tensor | None, forms: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """As the reference's, but `rhs` may also be [B,m,L,c]."""
    system, rhs, (batch, count) = rows(system), widen(rhs), lams.shape
    solution = system.new_empty(batch, system.shape[1], count, rhs.shape[-1])
    probed = (system if probes is None else probes).shape[1] if forms else 0
    found, least = system.new_empty(batch, probed, count), system.new_empty(batch, count)
    extension.path_forward(
        *(system, rhs.flatten(2), lams, probes),
        *(solution.flatten(2), found if forms else None, least),
        torch.get_num_threads(),
    )
    return solution, found, least


def gradients(
    grad: Tensor,
    grad_forms: Tensor | None,
    system: Tensor,
    lams: Tensor,
    probes: Tensor | None,
    solution: Tensor,
) -> tuple[Tensor | None, ...]:
    """For system, rhs, lams and probes. Solving again costs less than keeping the factors."""

    def solve(rhs: Tensor) -> Tensor:
        return by_factors(system, rhs, lams, None, False)[0]

    def pull(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        return -product(left.flatten(2), right.flatten(2).mT), -(left * right).sum(1).sum(2)

    adjoint, grad_probes = solve(grad), None
    grad_system, grad_lams = pull(adjoint, solution)
    if grad_forms is not None:
        identity = torch.eye(system.shape[1], dtype=system.dtype, device=system.device)
        solved = solve(identity.expand_as(system) if probes is None else probes.mT)  # [B,m,L,n]
        weighted = solved * grad_forms.mT[:, None]
        more_system, more_lams = pull(weighted, solved)
        grad_system, grad_lams = grad_system + more_system, grad_lams + more_lams
        grad_probes = None if probes is None else 2 * weighted.sum(2).mT
    return grad_system, adjoint.sum(2), grad_lams, grad_probes
