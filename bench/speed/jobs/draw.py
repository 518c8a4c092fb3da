import torch

from bench.plain import draw
from bench.speed.race import Job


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


JOB = Job("draw", seconds, draw, check=check)
