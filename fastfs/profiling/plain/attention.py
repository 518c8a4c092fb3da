"""Ragged attention, on documents padded to the longest."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.profiling.data import Shape
from fastfs.profiling.plain import Form
from fastfs.profiling.plain.compiling import compilable
from fastfs.profiling.plain.pool import pad


def _attend(attention: Form, inputs: tuple[Tensor, ...], offsets: Tensor) -> Tensor:
    at, real = pad(offsets)
    grids = (x.index_select(0, at.flatten()).unflatten(0, at.shape).transpose(1, 2) for x in inputs)
    mixed = attention(*grids, real[:, None, None]).transpose(1, 2).flatten(0, 1)
    return mixed.index_select(0, real.flatten().nonzero().squeeze(1))


@compilable(dynamic=True)
def _products(q: Tensor, k: Tensor, v: Tensor, real: Tensor) -> Tensor:
    return (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(~real, -torch.inf).softmax(-1) @ v


def fused(q: Tensor, k: Tensor, v: Tensor, offsets: Tensor) -> Tensor:
    return _attend(F.scaled_dot_product_attention, (q, k, v), offsets)


def products(q: Tensor, k: Tensor, v: Tensor, offsets: Tensor) -> Tensor:
    return _attend(_products, (q, k, v), offsets)


def forms(shape: Shape) -> list[Form]:
    return [fused, products] if shape.length <= 60 else [fused]
