import torch

from bench.plain import loops
from bench.speed.race import Job
from fastfs.profiling.plain.draw import vectorised


def seconds(shape):
    return shape.episode_documents * 2e-8


def check(form, work, drawn):
    """The random streams differ, so check what any episode must satisfy."""
    rows, bounds, _, _, count, way, shot, query = work.inputs
    classes, support, queries = drawn
    picks = torch.cat([support.view(count, way, shot), queries.view(count, way, query)], 2)
    assert (picks // (len(rows) // (len(bounds) - 1)) == classes[..., None]).all()
    assert classes.sort().values.diff().all()
    assert picks.sort().values.diff().all()


JOB = Job("draw", seconds, lambda shape, *inputs: loops.draw(*inputs), vectorised, check=check)
