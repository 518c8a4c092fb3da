from bench.speed.race import Job


def seconds(shape):
    return 2e-6 + shape.episode_documents * shape.width * (1e-9 + 2e-11 * shape.way * shape.shot)


JOB = Job("NearestNeighborHead", seconds, backward=True)
