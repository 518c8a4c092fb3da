"""Tells a NaN that a model made itself, which is a fault, from that of an unsolved episode.

An unsolved episode's NaN or infinity is in its features already, or comes from one of our ops.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fastfs.episodes.batches import Batch
from fastfs.errors import NotFiniteError


def with_nan(logits: Tensor, batch: Batch) -> list[int]:
    """The places of the episodes whose `logits` [count,q,way] hold NaN, other than in padding."""
    return (logits.isnan().any(1) & (batch.classes >= 0)).any(1).nonzero()[:, 0].tolist()


def refusing_own_nans(forward: Callable[[], Tensor]) -> Tensor:
    """The logits [count,q,way] of `forward`, unless it spoiled them from finite numbers."""
    with _Origins() as origins:
        logits = forward()
    name = origins.of_nan
    if name is None and not logits.amax(2).isfinite().all():
        name = origins.of_infinity.get(logits)
    if name is not None:
        raise NotFiniteError(f"the model's {name} made NaN or infinity of finite numbers")
    return logits


class _Origins(TorchFunctionMode):
    """Follows each infinity that a PyTorch function makes, as exp(100) does, and finds the first
    NaN that comes of such an infinity or of finite numbers, as in sqrt(-1)."""

    def __init__(self) -> None:
        super().__init__()
        self.of_nan: str | None = None
        self.of_infinity: dict[Tensor, str] = {}  # the function that each one began in

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "").strip("_")
        given = _floats([args, [*(kwargs or {}).values()]])
        spoiled = [each for each in given if not each.isfinite().all()]
        origin = None
        if not spoiled:
            origin = None if "empty" in name or str(function).startswith("fastfs.") else name
        elif all(each in self.of_infinity for each in spoiled):
            origin = self.of_infinity[spoiled[0]]
        result = function(*args, **(kwargs or {}))
        for each in _floats(result) if origin else ():
            if each.isnan().any():
                self.of_nan = self.of_nan or origin
            elif origin and each.isinf().any():
                self.of_infinity[each] = origin
        return result


def _floats(value: Any) -> Iterator[Tensor]:
    """The tensors of floats in nested lists. A plain NaN counts, since our code marks with it."""
    if isinstance(value, list | tuple):
        for each in value:
            yield from _floats(each)
    elif isinstance(value, float) and math.isnan(value):
        yield torch.tensor(value)
    elif isinstance(value, Tensor) and value.is_floating_point() and not value.is_sparse:
        yield value
