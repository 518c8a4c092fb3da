from bench.plain import loops
from bench.speed.race import Job
from fastfs.profiling.plain.ridge import predict


def seconds(shape):
    order = min(shape.way * shape.shot, shape.width)
    return (
        4e-6 + 2e-8 * order**2 + shape.episode_documents * shape.width * (2e-9 + 8e-11 * shape.way)
    )


JOB = Job("ridge", seconds, loops.ridge, predict, backward=True)
