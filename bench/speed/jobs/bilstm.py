import pytest

from bench.plain import bilstm


def seconds(shape):
    return shape.episode_documents * shape.length * 4e-8 * shape.hidden


@pytest.mark.sweep("bilstm", seconds=seconds, backward=True)
def test_bilstm(race):
    race.run_op(bilstm)
