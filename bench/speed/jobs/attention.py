from bench.plain import loops
from bench.speed.race import Job
from fastfs.profiling.plain.attention import products


def seconds(shape):
    return shape.episode_documents * shape.length * (shape.length + 40) * 3e-10 * shape.width


JOB = Job("attention", seconds, loops.attention, products, backward=True)
