"""Fused evaluation of fixed features, drawing included."""

from bench.plain import loops
from bench.speed.race import Job
from fastfs.ops.draw.function import draw
from fastfs.profiling.plain.episodes import large_chunks


def seconds(shape):
    order = min(shape.way * shape.shot, shape.width)
    return (
        1e-6 + 1e-8 * order**2 + shape.episode_documents * shape.width * (4e-10 + 2e-11 * shape.way)
    )


def check(form, work, outputs):
    """The same accuracies on the same episodes, and like ones on the baseline's own."""
    wanted = work.function(*work.inputs)
    assert (form(*work.inputs, draw=draw) - wanted).abs().mean() < 1e-3  # a near tie may flip
    assert abs(outputs[0].mean() - wanted.mean()) < 0.01 + 2 / len(wanted) ** 0.5


JOB = Job("episodes", seconds, loops.episodes, large_chunks, check=check)
