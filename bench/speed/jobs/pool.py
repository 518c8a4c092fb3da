from bench.plain import pool
from bench.speed.race import Job


def seconds(shape):
    return shape.episode_documents * (shape.length + 4) * (3e-8 + 2e-10 * shape.width)


JOB = Job("pool", seconds, pool, backward=True)
