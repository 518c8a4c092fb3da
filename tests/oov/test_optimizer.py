import torch

from fastfs.oov.hice.optimizer import orthogonalise


def random_matrices():
    return torch.randn(2, 20, 40, generator=torch.Generator().manual_seed(0))


def test_singular_values_come_close_to_one_and_their_directions_stay():
    matrices = random_matrices()
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalise(matrices) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(core, values.diag_embed())
    assert 0.6 < values.min() < values.max() < 1.25


def test_the_faded_momentum_of_idle_units_counts_as_zero():
    faded, absent = random_matrices(), random_matrices()
    faded[:, :3] *= torch.tensor([1e-12, 1e-20, 1e-39])[:, None]
    absent[:, :3] = 0
    assert torch.equal(orthogonalise(faded), orthogonalise(absent))
