"""Episode drawing for CUDA tensors: on the GPU where the extension was built with nvcc."""

from functools import cache, lru_cache

import torch
from torch import Tensor

from fastfs.ops import native
from fastfs.ops.draw import cpu, reference


def forward(
    rows: Tensor,
    bounds: Tensor,
    start: Tensor,
    seed: int,
    count: int,
    way: int,
    shot: int,
    query: int,
) -> tuple[Tensor, ...]:
    device, sizes = rows.device, (count, way, shot, query)
    with torch.cuda.device(device):
        if not runs_on(device.index):
            if torch.cuda.is_current_stream_capturing():  # a copy to the host cannot be captured
                return reference.forward(rows, bounds, start, seed, *sizes)
            drawn = cpu.forward(_places(len(rows)), bounds.cpu(), start.cpu(), seed, *sizes)
            classes, support, queries = (part.to(device) for part in drawn)
            return classes, rows[support], rows[queries]
        classes, support, queries = reference.empty_outputs(rows, *sizes)
        native.extension.draw_cuda(
            *(rows.contiguous(), bounds.contiguous(), start, seed),
            *(classes, support.view(count, way, shot), queries.view(count, way, query)),
            *(device.index, torch.cuda.current_stream().cuda_stream),
        )
    return classes, support, queries


@cache
def runs_on(index: int) -> bool:
    """Whether the CUDA sampler was built, and this GPU and its driver can run it."""
    with torch.cuda.device(index):
        return native.has_cuda() and native.extension.can_draw_cuda(index)


@lru_cache(maxsize=4)
def _places(count: int) -> Tensor:
    """Drawn from in place of the rows, so that no call has to copy those."""
    return torch.arange(count, device="cpu")
