"""The operators behind `nn.AttentionPool`, which checks their arguments.

    padded_pool(hidden [B,L,d], weight [d], scores [B,L]?, mask [B,L]?, save)
        -> out [B,d]: each text's tokens, summed by the softmax of hidden @ weight + scores
           weights [B,L]: that softmax

hidden may be half, and mask is bool; all else has the compute dtype. A token that is masked, or
whose score is -inf, is not read.
"""

from fastfs.ops import library
from fastfs.ops.backends import implementation
from fastfs.ops.padded_pool import reference

padded_pool = library.define_differentiable(
    "padded_pool(Tensor hidden, Tensor weight, Tensor? scores, Tensor? mask)",
    reference,
    lambda hidden, weight, *_: implementation(
        "padded_pool", hidden.device, weight.dtype, hidden.shape[2]
    ),
    learned=3,
    saved=1,
)
