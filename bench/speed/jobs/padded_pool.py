from bench.speed.race import Job


def seconds(shape):
    return 1e-6 + shape.length * shape.width * 1e-9


JOB = Job("AttentionPool", seconds, backward=True)
