import torch
import torch.nn.functional as F

from bench.plain.compiling import compilable
from bench.plain.pool import by_episode, pad


def _attend(attention, inputs, offsets):
    at, real = pad(offsets)
    grids = (x.index_select(0, at.flatten()).unflatten(0, at.shape).transpose(1, 2) for x in inputs)
    mixed = attention(*grids, real[:, None, None]).transpose(1, 2).flatten(0, 1)
    return mixed.index_select(0, real.flatten().nonzero().squeeze(1))


@compilable(dynamic=True)
def _products(q, k, v, real):
    return (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(~real, -torch.inf).softmax(-1) @ v


def fused(q, k, v, offsets):
    return _attend(F.scaled_dot_product_attention, (q, k, v), offsets)


def products(q, k, v, offsets):
    return _attend(_products, (q, k, v), offsets)


def forms(shape):
    return [fused, products] if shape.length <= 60 else [fused]


compiled = products


def loop(shape, q, k, v, offsets):
    return torch.cat([fused(q, k, v, bounds) for bounds in by_episode(shape, offsets)])
