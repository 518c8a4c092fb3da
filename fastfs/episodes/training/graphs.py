"""Training steps replayed from a CUDA graph, which spares the host a launch for each operator."""

import logging
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from fastfs.episodes.batches import EpisodeBatch


class GraphedSteps:
    """Takes `step` on batches of the shape of `example`. `changed` is all that a step writes."""

    def __init__(
        self, step: Callable[[EpisodeBatch], object], example: EpisodeBatch, changed: list[Tensor]
    ) -> None:
        self.episodes = torch.cat(example, 1)  # the graph reads its batch from here
        batch = EpisodeBatch(*self.episodes.split([part.shape[1] for part in example], 1))
        self.step: Callable[[], object] = lambda: step(batch)
        self.changed, before = changed, [tensor.clone() for tensor in changed]
        try:
            self.step = _capture(self.step, self.episodes.device)
        except RuntimeError as error:
            logging.getLogger("fastfs").warning(
                "the training step cannot be captured in a CUDA graph, so it runs more slowly: %s",
                str(error).partition("\n")[0],
            )
        # The trial steps are undone, so that a resumed run takes the steps of an unbroken one.
        self._restore(before)

    def __call__(self, batch: EpisodeBatch, steps: int) -> bool:
        """Deal `batch` into `steps` steps, and take them. If they meet a NaN, undo them all."""
        before = [tensor.clone() for tensor in self.changed]
        for episodes in torch.cat(batch, 1).chunk(steps):
            self.episodes.copy_(episodes)
            self.step()
        finite = bool(torch.stack([tensor.isfinite().all() for tensor in self.changed]).all())
        if not finite:
            self._restore(before)
        return finite

    def _restore(self, values: list[Tensor]) -> None:
        for tensor, value in zip(self.changed, values, strict=True):
            tensor.copy_(value)


def _capture(step: Callable[[], object], device: torch.device) -> Callable[[], None]:
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    torch.cuda.synchronize(device)
    try:
        with torch.cuda.device(device), torch.cuda.stream(side):
            step()  # compiles the kernels
            _refusing_to_wait(step)
            # Other threads, such as a DataLoader's, may use the GPU meanwhile.
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                step()
    finally:
        torch.cuda.synchronize(device)
    return graph.replay


def _refusing_to_wait(step: Callable[[], object]) -> None:
    """A step that waits for the GPU fails here, where that is harmless, and not during capture."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    finally:
        torch.cuda.set_sync_debug_mode(mode)
