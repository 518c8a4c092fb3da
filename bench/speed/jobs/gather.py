from bench.plain import loops
from bench.speed.race import Job
from fastfs.profiling.plain.gather import shifted


def seconds(shape):
    return shape.episode_documents * (shape.length + 4) * 8e-9


JOB = Job("gather", seconds, loops.gather, shifted)
