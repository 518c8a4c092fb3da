"""The ridge head's operators. `nn.RidgeHead` checks their arguments.

    ridge_head(support [B,n,d], query [B,q,d], log_scale [], log_lam [], labels [B,n],
               real [B,q]?, way, save) -> logits [B,q,way], and ridge's factor and solution

support and query may be half. The two logarithms are in base 10, and have the compute dtype.
"""

from types import ModuleType
from typing import Any

from torch import Tensor

from fastfs.ops import library
from fastfs.ops.backends import implementation
from fastfs.ops.ridge_head import reference


def _kernel(support: Tensor, query: Tensor, log_scale: Tensor, *_: Any) -> ModuleType:
    """supports(dtype, n, d)"""
    return implementation("ridge_head", support.device, log_scale.dtype, *support.shape[1:])


ridge_head = library.define_differentiable(
    "ridge_head(Tensor support, Tensor query, Tensor log_scale, Tensor log_lam, Tensor labels,"
    " Tensor? real, SymInt way)",
    reference,
    _kernel,
    learned=4,
    saved=2,
)
