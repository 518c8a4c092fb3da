"""The shapes that are measured: one axis at a time around each op's usual shape."""

import math
from dataclasses import dataclass, replace

from fastfs.profiling.data import TARGETS, Shape, shape_for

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
GPU_BATCHES = 32  # times as large


@dataclass(frozen=True)
class Point:
    axis: str  # "usual", "alone", "batch", or one of AXES
    name: str
    shape: Shape


def sweep(target, seconds, gpu):
    """`seconds(shape)` guesses plain PyTorch's time an episode on a CPU; it only sizes batches."""
    usual, known = TARGETS[target]
    scale = GPU_BATCHES if gpu else 1

    def shape(sizes):
        return shape_for(target, **{name: size for name, size in sizes.items() if name in known})

    def fitting(shape):
        return scale * 2 ** max(0, math.floor(math.log2(SECONDS_A_CALL / seconds(shape))))

    points = [
        Point("usual", "usual", replace(usual, batch=usual.batch * scale)),
        Point("alone", "alone", replace(usual, batch=1)),
    ]
    for batch in BATCHES:
        shapes = [shape({**sizes, "batch": batch}) for sizes in SMALLER_EPISODES]
        chosen = next((each for each in shapes if 4 * fitting(each) >= batch), shapes[-1])
        if batch != points[0].shape.batch:
            points.append(Point("batch", f"batch{batch}", chosen))
    for axis, settings in AXES.items():
        for sizes in filter(lambda sizes: set(sizes) <= set(known), settings):
            batch = min(usual.batch * scale, fitting(shape(sizes)))
            name = axis + "x".join(map(str, sizes.values()))
            points.append(Point(axis, name, shape({**sizes, "batch": batch})))
    return points
