"""The operators behind `ridge_loo` and kernel ridge, for one penalty and no weights or intercept.

    loo(x [B,n,d], y [B,n,c], lam [B], mask [B,n]?, kernel, solution, save)
        -> out [B,n,c]: each row's prediction by the others; zeros for a masked row
           root [B,m,m]: the inverse of the lower Cholesky factor of the m = min(n, d) system

With `kernel`, x is a kernel matrix [B,n,n], and with `solution` too, out is (x + lam I)^-1 y.
x may be half; all else has the compute dtype. The root is NaN where it was found in float64 in
place of that dtype, and the backward pass then solves the episode again.
"""

from fastfs.ops import library
from fastfs.ops.backends import implementation
from fastfs.ops.loo import reference

loo = library.define_differentiable(
    "loo(Tensor x, Tensor y, Tensor lam, Tensor? mask, bool kernel, bool solution)",
    reference,
    lambda x, y, lam, *_: implementation("loo", x.device, lam.dtype, *x.shape[1:]),
    learned=3,
    saved=1,
)
