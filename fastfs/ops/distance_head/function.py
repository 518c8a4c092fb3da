"""The distance heads' operators. The modules of fastfs.nn check their arguments.

    distance_head(support [B,n,d], query [B,q,d], log_scale [], labels [B,n], real [B,q]?, way,
                  nearest, save)
        -> logits [B,q,way]: minus the scaled squared distance to a class's mean or nearest row
           scores [B,q,way]: the logits, with zeros for -inf
           chosen [B,way,q]: that nearest row, as int32; it has no classes unless `nearest`

support and query may be half. log_scale is in base 10, and has the compute dtype. Where rows tie
for the nearest, the kernels give the gradient to the first.
"""

from fastfs.ops import library
from fastfs.ops.backends import implementation
from fastfs.ops.distance_head import reference

distance_head = library.define_differentiable(
    "distance_head(Tensor support, Tensor query, Tensor log_scale, Tensor labels, Tensor? real,"
    " SymInt way, bool nearest)",
    reference,
    lambda support, query, log_scale, *_: implementation(
        "distance_head", support.device, log_scale.dtype
    ),
    learned=3,
    saved=2,
)
