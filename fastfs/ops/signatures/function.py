"""The operators that chain the other kernels for the signature model. Neither has a gradient.

csrc/cpu/signature_scores.cpp and signature_steps.cpp give the shapes.
"""

from typing import Any

from torch import Tensor

from fastfs.ops import library
from fastfs.ops.backends import implementation

# Ridge's predictions [count,q,way] for the queries of each episode.
signature_scores = library.define(
    "signature_scores(Tensor table, Tensor ids, Tensor offsets, Tensor general, Tensor documents,"
    " Tensor probes, bool entropy, Tensor w_ih, Tensor w_hh, Tensor bias, Tensor v, Tensor targets,"
    " Tensor lam) -> Tensor",
    lambda *given: _kernels(given[5]).scores(*given),
    lambda table, ids, offsets, general, documents, probes, *rest: probes.new_empty(
        probes.shape[0], documents.shape[1] - rest[-2].shape[0], probes.shape[1]
    ),
)
# The state after a step for each seed, and their losses. `sizes` are a step's episodes, way, shot
# and query, and the hidden units. `adam` is the rate, both betas and eps; `done` counts its steps.
signature_steps = library.define(
    "signature_steps(Tensor state, Tensor table, Tensor ids, Tensor x, Tensor offsets,"
    " Tensor seeds, int[] sizes, float dropout, float[] adam, int done) -> (Tensor, Tensor)",
    lambda state, *rest: _kernels(state).steps(state, *rest),
    lambda state, *rest: (state.new_empty(state.shape), state.new_empty(rest[4].shape)),
)


def _kernels(like: Tensor) -> Any:
    return implementation("signatures", like.device, like.dtype)
