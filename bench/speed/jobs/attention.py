from bench.plain import attention
from bench.speed.race import Job


def seconds(shape):
    return shape.episode_documents * shape.length * (shape.length + 40) * 3e-10 * shape.width


JOB = Job("attention", seconds, attention, backward=True)
