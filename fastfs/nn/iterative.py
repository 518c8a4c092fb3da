"""What the heads that iterate on each episode have in common."""

import inspect
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastfs.errors import InputError
from fastfs.nn.heads import _Head
from fastfs.ops.labels import class_members, to_logits, without_padding
from fastfs.ops.precision import full_precision
from fastfs.ops.tensors import widen

_NUMBER = int | float | np.integer | np.floating


class IterativeHead(_Head):
    """Its settings are its constructor's keywords, and are kept as attributes of those names."""

    transductive = True

    def extra_repr(self) -> str:
        names = inspect.signature(type(self)).parameters
        return ", ".join(f"{name}={vars(self)[name]!r}" for name in names if name in vars(self))

    def _classify(self, support: Tensor, query: Tensor, log_scale: Tensor, *rest: Any) -> Tensor:
        labels, mask, way = rest
        members, shape = class_members(labels, way), (*query.shape[:2], way)
        real = query.new_ones(shape[:2], dtype=torch.bool) if mask is None else mask
        if 0 in (*shape, support.shape[1]):
            scores = log_scale.new_zeros(shape)
        else:
            support, query = widen(support), widen(without_padding(query, mask))
            scores = full_precision(self._logits)(support, members, query, real)
        return to_logits(scores, log_scale, labels, members, mask)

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
