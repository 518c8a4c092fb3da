from bench.speed.race import Job


def seconds(shape):
    return 2e-6 + shape.episode_documents * shape.width * (1e-9 + 3e-11 * shape.way)


JOB = Job("PrototypeHead", seconds, backward=True)
