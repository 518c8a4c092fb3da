"""`fastfs.evaluate` on fixed features, with its checks and its result."""

from bench.speed.jobs.episodes import seconds
from bench.speed.race import Job


def check(form, work, outputs):
    assert (outputs[0] - work.function(*work.inputs)).abs().mean() < 2e-3  # a near tie may flip


JOB = Job("evaluate", seconds, check=check, batches=(100, 1000, 1000))
