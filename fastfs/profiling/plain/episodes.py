"""Evaluation with the ridge head, a chunk of episodes at a time."""

from typing import Any

import torch
from torch import Tensor

from fastfs.profiling.data import Shape
from fastfs.profiling.plain import Form, ridge
from fastfs.profiling.plain.compiling import compilable
from fastfs.profiling.plain.draw import vectorised


def targets(way: int, shot: int, like: Tensor) -> Tensor:
    return torch.eye(way, dtype=like.dtype, device=like.device).repeat_interleave(shot, 0)


@compilable()
def _predictions(features: Tensor, support: Tensor, query: Tensor, y: Tensor, lam: float) -> Tensor:
    x, z = torch.embedding(features, support), torch.embedding(features, query)
    return ridge.predict(x, y.expand(len(x), -1, -1), z, lam).max(2)[1]


def _in_chunks(values: int) -> Form:
    """A form that gathers about so many `values` at a time, to keep them in cache."""

    def form(features: Tensor, *arguments: Any, draw: Form = vectorised) -> Tensor:
        *drawing, _, lam = arguments
        way, shot, query = drawing[-3:]
        most = values * (256 if features.is_cuda else 1)
        size = max(1, most // (way * (shot + query) * features.shape[1]))
        size, y = 2 ** (size.bit_length() - 1), targets(way, shot, features)
        _, supports, queries = draw(*drawing)
        chunks = zip(supports.split(size), queries.split(size), strict=True)
        chosen = torch.cat([_predictions(features, *chunk, y, lam) for chunk in chunks])
        truth = torch.arange(way, device=features.device).repeat_interleave(query)
        return (chosen == truth).sum(1) / len(truth)

    form.__name__ = f"chunks_of_{values}"
    return form


small_chunks, large_chunks = _in_chunks(2**19), _in_chunks(2**21)


def forms(shape: Shape) -> list[Form]:
    return [small_chunks, large_chunks]
