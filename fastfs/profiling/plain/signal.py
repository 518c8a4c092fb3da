"""Each token's largest class score."""

from collections.abc import Iterator

import torch
from torch import Tensor

from fastfs.profiling.data import Shape
from fastfs.profiling.plain import Form
from fastfs.profiling.plain.compiling import compilable
from fastfs.profiling.plain.pool import pad

_VALUES_A_CHUNK = {"cpu": 2**20, "cuda": 2**28}


@compilable(dynamic=True)
def _sharpest(table: Tensor, ids: Tensor, probes: Tensor) -> Tensor:
    return (probes @ torch.embedding(table, ids).mT).abs().amax(-2)


def _episodes(ids: Tensor, bounds: Tensor, probes: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    return zip(ids.split(bounds.diff().tolist()), probes, strict=True)


def by_token(table: Tensor, ids: Tensor, bounds: Tensor, probes: Tensor) -> Tensor:
    """An episode at a time, so that its rows stay in cache."""
    return torch.cat([_sharpest(table, *episode) for episode in _episodes(ids, bounds, probes)])


def by_word(table: Tensor, ids: Tensor, bounds: Tensor, probes: Tensor) -> Tensor:
    """Each episode's distinct words only."""
    signals = []
    for tokens, probe in _episodes(ids, bounds, probes):
        words, places = tokens.unique(return_inverse=True)
        signals.append(_sharpest(table, words, probe).index_select(0, places))
    return torch.cat(signals)


def padded(table: Tensor, ids: Tensor, bounds: Tensor, probes: Tensor) -> Tensor:
    tokens, real = pad(bounds)
    size = max(1, _VALUES_A_CHUNK[ids.device.type] // (tokens.shape[1] * table.shape[1]))
    chunks = zip(ids.take(tokens).split(size), probes.split(size), strict=True)
    return torch.cat([_sharpest(table, *chunk) for chunk in chunks])[real]


def whole_table(table: Tensor, ids: Tensor, bounds: Tensor, probes: Tensor) -> Tensor:
    """Every word against every episode, in one product."""
    signals = (probes.flatten(0, 1) @ table.T).abs_().unflatten(0, probes.shape[:2]).amax(1)
    return signals[torch.repeat_interleave(bounds.diff(), output_size=len(ids)), ids]


def forms(shape: Shape) -> list[Form]:
    """The likeliest first."""
    tokens = shape.episode_documents * shape.length
    if tokens < 500:
        return [padded]
    if tokens > shape.words / 4:
        return [whole_table, by_word]
    return [by_token, by_word, padded]
