"""The operators behind `ridge_loo` for one penalty, with no weights or intercept.

    loo(x [B,n,d], y [B,n,c], lam [B], mask [B,n]?, save)
        -> out [B,n,c]: each row's prediction by the others; zeros for a masked row
           root [B,m,m]: the inverse of the lower Cholesky factor of the m = min(n, d) system

x may be half; all else has the compute dtype. The root is NaN where it was found in float64 in
place of that dtype, and the backward pass then solves the episode again.
"""

from fastfs.ops import library
from fastfs.ops.backends import implementation
from fastfs.ops.loo import reference

loo = library.define_differentiable(
    "loo(Tensor x, Tensor y, Tensor lam, Tensor? mask)",
    reference,
    lambda x, y, lam, *_: implementation("loo", x.device, lam.dtype, *x.shape[1:]),
    learned=3,
    saved=1,
)
