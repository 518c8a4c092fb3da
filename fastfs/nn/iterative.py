"""What the heads that iterate on each episode have in common."""

import inspect
import math

import numpy as np
import torch
from torch import Tensor

from fastfs.errors import InputError
from fastfs.nn.heads import _Head
from fastfs.ops.precision import full_precision

_NUMBER = int | float | np.integer | np.floating


class IterativeHead(_Head):
    """Its settings are its constructor's keywords, and are kept as attributes of those names."""

    transductive = True

    def extra_repr(self) -> str:
        names = inspect.signature(type(self)).parameters
        return ", ".join(f"{name}={vars(self)[name]!r}" for name in names if name in vars(self))

    def _scores_among(
        self, support: Tensor, members: Tensor, query: Tensor, mask: Tensor | None
    ) -> Tensor:
        real = query.new_ones(query.shape[-2], dtype=torch.bool) if mask is None else mask
        parts = (support, members, query, real[..., None])
        batch = torch.broadcast_shapes(*(part.shape[:-2] for part in parts))
        shape = (*batch, query.shape[-2], members.shape[-1])
        if 0 in (*shape, support.shape[-2]):
            return support.new_zeros(shape)
        support, members, query, real = (
            part.expand(*batch, -1, -1).reshape(math.prod(batch), *part.shape[-2:])
            for part in parts
        )
        return full_precision(self._logits)(support, members, query, real[..., 0]).reshape(shape)

    def _logits(self, support: Tensor, members: Tensor, query: Tensor, real: Tensor) -> Tensor:
        """[B,q,way] from support [B,n,d], members [B,n,way], query [B,q,d] and real [B,q]."""
        raise NotImplementedError


def above(name: str, value: float, least: float = 0) -> float:
    if not isinstance(value, _NUMBER) or not least < value < math.inf:
        raise InputError(f"{name} must be a number above {least}; got {value!r}")
    return float(value)


def not_negative(name: str, value: float) -> float:
    if not isinstance(value, _NUMBER) or not 0 <= value < math.inf:
        raise InputError(f"{name} must be a number, 0 or more; got {value!r}")
    return float(value)
