"""The token signal's operator. It has no gradient."""

from torch import Tensor

from fastfs.ops import library
from fastfs.ops.backends import implementation
from fastfs.ops.tensors import as_stored, cast, check_device, compute_dtype


def token_signal(
    table: Tensor, ids: Tensor, offsets: Tensor, probes: Tensor, *, entropy: bool = False
) -> Tensor:
    """How sharply each token's vector points at one of its episode's classes: [T].

    Episode b is tokens `offsets[b]:offsets[b + 1]`, and a token's class scores are
    `probes[b] @ table[id]`, with probes [B, classes, d]. The signal is the largest absolute
    score or, with `entropy`, one over the entropy of their softmax. Other tokens get zero.
    `table` may be half.
    """
    if (
        (table.dim(), ids.dim(), probes.dim()) != (2, 1, 3)
        or offsets.shape != (probes.shape[0] + 1,)
        or probes.shape[2] != table.shape[1]
        or probes.shape[1] < 1
    ):
        shapes = ", ".join(str(list(t.shape)) for t in (table, ids, offsets, probes))
        raise ValueError(f"expected [rows, d], [T], [B + 1] and [B, classes, d]; got {shapes}")
    compute = compute_dtype(table.dtype)
    return _op(
        as_stored(table, compute).detach(), ids, offsets, cast(probes, compute).detach(), entropy
    )


def _forward(table: Tensor, ids: Tensor, offsets: Tensor, probes: Tensor, entropy: bool) -> Tensor:
    check_device(table, ids, offsets, probes)
    kernel = implementation("signal", table.device, probes.dtype, probes.shape[1])
    return kernel.forward(table, ids, offsets, probes, entropy)


_op = library.define(
    "signal(Tensor table, Tensor ids, Tensor offsets, Tensor probes, bool entropy) -> Tensor",
    _forward,
    lambda table, ids, offsets, probes, entropy: probes.new_empty(ids.shape),
)
