import pytest

from bench.plain import ridge


def seconds(shape):
    order = min(shape.way * shape.shot, shape.width)
    return (
        4e-6 + 2e-8 * order**2 + shape.episode_documents * shape.width * (2e-9 + 8e-11 * shape.way)
    )


@pytest.mark.sweep("ridge", seconds=seconds, backward=True)
def test_ridge(race):
    race.run_op(ridge)
