"""Whole steps of the two models on random data."""

from collections.abc import Callable
from itertools import count

import torch
from torch import nn
from torch.profiler import record_function

from fastfs.episodes import EpisodeBatch
from fastfs.episodes.training import training_step
from fastfs.errors import InputError
from fastfs.methods import EmbeddedCorpus, Signatures, SourcePool
from fastfs.oov.hice import synthetic
from fastfs.oov.hice.targets import Draws
from fastfs.ops.episodes.reference import accuracies
from fastfs.profiling.data import RandomData
from fastfs.text import Corpus

Step = Callable[[], object]


def signature_model(data: RandomData) -> Signatures:
    """A new model of a random corpus that has a document for each of `data.labels()`."""
    shape, labels = data.shape, data.labels()
    offsets = data.offsets(len(labels))
    text = Corpus([str(word) for word in range(shape.words)], data.ids(offsets), offsets)
    corpus = EmbeddedCorpus(text, data.normal(shape.words, shape.width))
    source = SourcePool.count(corpus, labels, range(shape.classes))
    model = Signatures(corpus, source, hidden=shape.hidden)
    return model.to(data.device, data.dtype)


def signatures_step(data: RandomData, backward: bool) -> Step:
    return episode_step(signature_model(data), data.sampler().sample, data.shape.batch, backward)


def episode_step(
    model: nn.Module, sample: Callable[[int, int], EpisodeBatch], size: int, backward: bool
) -> Step:
    """Draws `size` new episodes, and scores them or trains on them."""
    model.train(backward)
    optimizer = torch.optim.Adam(model.parameters(), fused=True) if backward else None
    starts = count(step=size)

    def step() -> object:
        with record_function("signatures.sample"):
            batch = sample(next(starts), size)
        if optimizer is not None:
            return training_step(model, optimizer, batch)
        with torch.no_grad():
            return accuracies(model(batch))

    return step


def hice_step(data: RandomData, backward: bool) -> Step:
    """A training step; bfloat16 runs under autocast."""
    if data.dtype not in (torch.float32, torch.bfloat16):
        raise InputError("hice trains in float32 or bfloat16")
    shape = data.shape
    draws = Draws(batch=shape.batch, shots=shape.shot, seed=data.seed)
    bf16 = data.dtype == torch.bfloat16
    return synthetic.training_step(
        draws, dim=shape.width, words=shape.words, bf16=bf16, device=data.device
    )


STEPS = {"signatures": signatures_step, "hice": hice_step}
