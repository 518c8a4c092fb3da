"""The operator that draws episodes. csrc/draw.h defines the stream."""

from torch import Tensor

from fastfs.ops import library
from fastfs.ops.backends import implementation
from fastfs.ops.draw import reference
from fastfs.ops.tensors import check_device

STREAM_VERSION = 1


def _forward(
    rows: Tensor, bounds: Tensor, start: Tensor, seed: int, count: int, way: int, *sizes: int
) -> tuple[Tensor, Tensor, Tensor]:
    check_device(rows, bounds, start)
    kernel = implementation("draw", rows.device, rows.dtype)
    return kernel.forward(rows, bounds, start, seed, count, way, *sizes)


# Episodes start .. start + count - 1 of the stream `seed`; both are signed 64-bit numbers, and
# start is a tensor of no dimensions. Class k owns rows[bounds[k]:bounds[k + 1]], which must be
# shot + query rows or more. Gives classes [count,way], support [count,way*shot] and
# query [count,way*query].
draw = library.define(
    "draw(Tensor rows, Tensor bounds, Tensor start, SymInt seed, SymInt count, int way, int shot,"
    " int query) -> (Tensor, Tensor, Tensor)",
    _forward,
    lambda rows, bounds, start, seed, *sizes: reference.empty_outputs(rows, *sizes),
)
