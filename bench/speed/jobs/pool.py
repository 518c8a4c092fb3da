from bench.plain import loops
from bench.speed.race import Job
from fastfs.profiling.plain.pool import scattered


def seconds(shape):
    return shape.episode_documents * (shape.length + 4) * (3e-8 + 2e-10 * shape.width)


JOB = Job("pool", seconds, loops.pool, scattered, backward=True)
