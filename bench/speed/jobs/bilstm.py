from bench.plain import bilstm
from bench.speed.race import Job


def seconds(shape):
    return shape.episode_documents * shape.length * 4e-8 * shape.hidden


JOB = Job("bilstm", seconds, bilstm, backward=True)
