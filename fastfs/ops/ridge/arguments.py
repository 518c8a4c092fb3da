"""The checks and broadcasting that every ridge function shares."""

import math
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastfs.ops.tensors import (
    as_stored,
    cast,
    check_mask,
    check_real,
    check_tensors,
    common_dtype,
    compute_dtype,
)


def as_one_batch(
    x: Tensor,
    y: Tensor,
    query: Tensor | None,
    lam: Any,
    mask: Tensor | None,
    weight: Tensor | None,
) -> tuple[torch.dtype, torch.Size, tuple[Any, ...]]:
    """The result's dtype and batch shape, and the checked arguments with one batch dimension."""
    if mask is None and weight is None and are_ready(x, y, query, lam):
        batch = x.shape[:1]
        return x.dtype, batch, (x, y, query, x.new_full(batch, lam), None, None)
    check_tensors(x=x)
    dtype = result_dtype(y, x=x, query=query)
    compute = compute_dtype(dtype)
    shapes = batch_shapes(x, y, query, mask, weight)
    lam = as_penalty(lam, x, compute)
    batch = broadcast([*shapes, lam.shape])
    arguments = (
        flatten(as_stored(x, compute), batch, 2),
        flatten(cast(y, compute), batch, 2),
        None if query is None else flatten(as_stored(query, compute), batch, 2),
        flatten(lam, batch, 0),
        None if mask is None else flatten(mask, batch, 1),
        None if weight is None else flatten(weight, batch, 1),
    )
    return dtype, batch, arguments


def are_ready(x: Tensor, y: Tensor, query: Tensor | None, lam: object) -> bool:
    """Whether they need no conversion. The full checks take longer than a small episode."""
    query = x if query is None else query
    if torch.compiler.is_compiling() or not (type(x) is type(y) is type(query) is Tensor):
        return False
    rows, targets, queries = x.shape, y.shape, query.shape
    return (
        x.dtype is y.dtype is query.dtype is torch.float32
        and len(rows) == len(targets) == len(queries) == 3
        and (rows[0], rows[1]) == (targets[0], targets[1])
        and (rows[0], rows[2]) == (queries[0], queries[2])
        and type(lam) is float
        and 0 < lam < math.inf
    )


def result_dtype(y: Tensor, **others: Tensor | None) -> torch.dtype:
    """Integer and bool targets, as `one_hot` gives, take the others' dtype."""
    check_real(y=y)
    counts = not y.is_floating_point()
    return common_dtype(**others, y=None if counts else y)


def as_penalty(lam: float | Tensor, x: Tensor, compute: torch.dtype) -> Tensor:
    if isinstance(lam, Tensor):
        check_real(lam=lam)
        return cast(lam, compute).to(x.device) if lam.dim() == 0 else cast(lam, compute)
    if torch.compiler.is_compiling():  # a product, or each value would compile anew
        return x.new_ones((), dtype=compute) * lam
    if not isinstance(lam, (float, Real)):
        raise TypeError(f"lam must be a number or a tensor, not {type(lam).__name__}")
    if not 0 < lam < math.inf:
        raise ValueError(f"lam must be a positive number; got {lam}")
    return torch.full((), lam, dtype=compute, device=x.device)


def broadcast(shapes: list[torch.Size]) -> torch.Size:
    """`torch.broadcast_shapes`, which takes as long as a small episode does."""
    found = [1] * max([len(shape) for shape in shapes])
    for shape in shapes:
        for place, size in enumerate(shape, len(found) - len(shape)):
            if found[place] == 1:
                found[place] = size
            elif size != 1 and size != found[place]:
                listed = ", ".join(str(list(shape)) for shape in shapes)
                raise ValueError(f"the batch shapes of the arguments do not broadcast: {listed}")
    return torch.Size(found)


def flatten(tensor: Tensor, batch: torch.Size, trailing: int) -> Tensor:
    """Broadcast to `batch`, as one dimension; a view wherever the strides allow it."""
    shape = tensor.shape
    split = len(shape) - trailing
    if split == 1 == len(batch) and shape[0] == batch[0]:
        return tensor
    tail = shape[split:]
    if len(batch) > 1:
        return tensor.expand(*batch, *tail).reshape(math.prod(batch), *tail)
    return tensor.expand(batch[0] if batch else 1, *tail)


def batch_shapes(
    x: Tensor, y: Tensor, query: Tensor | None, mask: Tensor | None, weight: Tensor | None
) -> list[torch.Size]:
    """Of each argument that is given, once its last dimensions are checked."""
    if x.dim() < 2 or y.dim() < 2 or x.shape[-2] != y.shape[-2]:
        raise ValueError(
            f"x must be [..., n, d] and y [..., n, c]; got {list(x.shape)} and {list(y.shape)}"
        )
    if query is not None and (query.dim() < 2 or query.shape[-1] != x.shape[-1]):
        raise ValueError(f"query must be [..., q, {x.shape[-1]}]; got {list(query.shape)}")
    shapes = [x.shape[:-2], y.shape[:-2]] + ([] if query is None else [query.shape[:-2]])
    if mask is not None:
        check_mask(mask)
    if weight is not None:
        check_real(weight=weight)
    for name, each in (("mask", mask), ("weight", weight)):
        if each is not None:
            if each.dim() < 1 or each.shape[-1] != x.shape[-2]:
                raise ValueError(f"{name} must be [..., {x.shape[-2]}]; got {list(each.shape)}")
            shapes.append(each.shape[:-1])
    return shapes


def check_intercept(intercept: bool) -> None:
    if not isinstance(intercept, (bool, np.bool_)):
        raise TypeError(f"intercept must be True or False, not {type(intercept).__name__}")
