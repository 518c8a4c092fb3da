from bench.plain import signal
from bench.speed.race import Job


def seconds(shape):
    return shape.episode_documents * shape.length * shape.width * (2e-10 + 1e-11 * shape.way)


JOB = Job("signal", seconds, signal)
