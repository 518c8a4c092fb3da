from bench.plain import loops
from bench.speed.race import Job
from fastfs.profiling.plain.signal import by_token


def seconds(shape):
    return shape.episode_documents * shape.length * shape.width * (2e-10 + 1e-11 * shape.way)


JOB = Job("signal", seconds, loops.signal, by_token)
