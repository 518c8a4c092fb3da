import pytest

from bench.plain import pool


def seconds(shape):
    return shape.episode_documents * (shape.length + 4) * (3e-8 + 2e-10 * shape.width)


@pytest.mark.sweep("pool", seconds=seconds, backward=True)
def test_pool(race):
    race.run_op(pool)
