import pytest

from bench.plain import gather


def seconds(shape):
    return shape.episode_documents * (shape.length + 4) * 8e-9


@pytest.mark.sweep("gather", seconds=seconds)
def test_gather(race):
    race.run_op(gather)
