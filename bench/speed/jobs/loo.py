from bench.speed.race import Job


def seconds(shape):
    rows = shape.way * shape.shot
    order = min(rows, shape.width)
    return 4e-6 + 2e-8 * order**2 + 4e-11 * rows * order * (shape.width + order)


JOB = Job("ridge_loo", seconds, backward=True)
