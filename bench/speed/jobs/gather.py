from bench.plain import gather
from bench.speed.race import Job


def seconds(shape):
    return shape.episode_documents * (shape.length + 4) * 8e-9


JOB = Job("gather", seconds, gather)
