"""The shapes that a job is raced at: its usual one, a sweep around that, or many drawn ones."""

import math
import random
from dataclasses import replace

from fastfs.profiling.data import TARGETS, shape_for

AXES = {
    "episode": [{"way": w, "shot": s} for w, s in ((5, 1), (20, 1), (20, 5), (100, 10))],
    "width": [{"width": width} for width in (50, 768, 4096)],
    "length": [{"length": length} for length in (8, 60, 500)],
    "hidden": [{"hidden": hidden} for hidden in (8, 64)],
}
BATCHES = (16, 256, 4096, 65536)
# A large batch takes the first of these episodes that keeps a call short, or else the last.
SMALLER_EPISODES = (
    {},
    {"shot": 1, "query": 5},
    {"way": 2, "shot": 1, "query": 1, "width": 50, "length": 8},
    {"way": 2, "shot": 1, "query": 1, "width": 50, "length": 2},
)
SECONDS_A_CALL = 0.06  # along the batch axis, four times this
SECONDS_A_DRAWN_CALL = 0.015  # likewise for a single episode; there are hundreds of such shapes
GPU_BATCHES = 32  # times as large
# What a drawn shape chooses from: the tasks, vectors and texts that people bring.
CHOICES = {
    "way": (2, 5, 5, 10, 20, 50, 100),
    "shot": (1, 2, 5, 10, 20),
    "query": (5, 15, 25),
    "width": (50, 100, 300, 384, 768, 1024),
    "length": (8, 12, 40, 120, 300),
    "hidden": (16, 25, 64),
    "rows": (50, 150, 400),
}


def _shape(job, sizes):
    known = TARGETS[job.target][1]
    return shape_for(job.target, **{name: size for name, size in sizes.items() if name in known})


def _fitting(job, shape, scale, seconds=SECONDS_A_CALL):
    """The largest batch that keeps a call short."""
    return scale * 2 ** max(0, math.floor(math.log2(seconds / job.seconds(shape))))


def usual(job, scale):
    """`scale` multiplies batches, here and below."""
    shape = TARGETS[job.target][0]
    return [replace(shape, batch=shape.batch * scale)]


def sweep(job, scale):
    """The usual shape, one episode alone, and then one size changed at a time."""
    (first,), known = usual(job, scale), TARGETS[job.target][1]
    shapes = [first, replace(first, batch=1)]
    for batch in BATCHES:
        smaller = [_shape(job, {**sizes, "batch": batch}) for sizes in SMALLER_EPISODES]
        fit = (each for each in smaller if 4 * _fitting(job, each, scale) >= batch)
        if batch != first.batch:
            shapes.append(next(fit, smaller[-1]))
    for sizes in (sizes for axis in AXES.values() for sizes in axis if set(sizes) <= set(known)):
        batch = min(first.batch, _fitting(job, _shape(job, sizes), scale))
        shapes.append(_shape(job, {**sizes, "batch": batch}))
    return shapes


def drawn(job, scale, count, seed):
    """Shapes with every size drawn at random. One whose single episode is slow is drawn again."""
    rng, shapes = random.Random(f"{job.target} {seed}"), []
    while len(shapes) < count:
        shape = _shape(job, {name: rng.choice(sizes) for name, sizes in CHOICES.items()})
        if job.seconds(shape) <= 4 * SECONDS_A_DRAWN_CALL:
            batch = min(
                rng.choice(job.batches) * scale, _fitting(job, shape, scale, SECONDS_A_DRAWN_CALL)
            )
            shapes.append(replace(shape, batch=batch))
    return shapes
