import pytest

from bench.plain import signal


def seconds(shape):
    return shape.episode_documents * shape.length * shape.width * (2e-10 + 1e-11 * shape.way)


@pytest.mark.sweep("signal", seconds=seconds)
def test_signal(race):
    race.run_op(signal)
