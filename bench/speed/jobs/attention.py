import pytest

from bench.plain import attention


def seconds(shape):
    return shape.episode_documents * shape.length * (shape.length + 40) * 3e-10 * shape.width


@pytest.mark.sweep("attention", seconds=seconds, backward=True)
def test_attention(race):
    race.run_op(attention)
