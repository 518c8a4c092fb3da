from bench.plain import loops
from bench.speed.race import Job
from fastfs.profiling.plain.bilstm import stepwise


def seconds(shape):
    return shape.episode_documents * shape.length * 4e-8 * shape.hidden


JOB = Job("bilstm", seconds, loops.bilstm, stepwise, backward=True)
