"""The kernels of the iterative heads, on each instruction set, against their reference."""

import pytest
import torch
from torch.testing import assert_close

from fastfs.ops.heads import function, reference
from fastfs.ops.native import extension

CASES = [
    ("logistic", (0.3, 500, 1e-5)),
    ("soft_kmeans", (True, True, 4, 5.0, 0.5)),
    ("bd_cspn", (True, False, 10.0)),
    ("laplacian_shot", (False, True, True, 2, 4, 0.7)),
    ("tim", (None, True, True, True, 4, 10.0, 1e-3, 1.0, 1.0, 0.1)),
    ("tim", (torch.tensor([2.0, 7, 3]), False, True, False, 4, 15.0, 1e-3, 1.0, 1.0, 1.0)),
]


def episodes(n, q, width, way):
    labels = torch.randint(-1, way, (3, n)).index_fill(1, torch.tensor(0), 0)
    support, query = torch.randn(3, n + q, width + 1)[..., 1:].split([n, q], 1)
    return support, labels[..., None] == torch.arange(way), query, torch.rand(3, q) < 0.9


def doubled(arguments):
    return [a.double() if torch.is_tensor(a) and a.is_floating_point() else a for a in arguments]


@pytest.mark.parametrize("shape", [(1, 1, 3, 1), (25, 75, 33, 5), (70, 17, 64, 45)])
@pytest.mark.parametrize(("name", "settings"), CASES)
def test_a_kernel_is_its_reference(cpu_kernels, name, settings, shape):
    _, members, _, real = given = episodes(*shape)
    given, meant = (*given, *settings), real[..., None] & members.any(1)[:, None]
    wanted = getattr(reference, name)(*doubled(given))[meant]
    assert_close(getattr(function, name)(*given)[meant].double(), wanted, atol=2e-3, rtol=0)


@pytest.mark.parametrize(("copies", "width"), [(2, 33), (7, 300), (70, 64)])
def test_equal_queries_share_their_places_as_neighbours(cpu_kernels, copies, width):
    support, members, query, real = episodes(9, 70, width, 3)
    query = query[:, torch.randperm(70) // copies]
    given = (support, members, query, real, False, True, True, 3, 5, 2.0)
    meant = real[..., None] & members.any(1)[:, None]
    wanted = reference.laplacian_shot(*doubled(given))[meant]
    assert_close(function.laplacian_shot(*given)[meant].double(), wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("name", "settings"), CASES[:-1])
def test_an_episode_does_not_depend_on_those_before_it(cpu_kernels, name, settings):
    given = episodes(25, 40, 33, 5)
    given[0][0, 0], given[1][1:, :, 4] = torch.nan, False
    together = getattr(function, name)(*given, *settings)
    assert torch.equal(together[1:], getattr(function, name)(*(a[1:] for a in given), *settings))


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_an_array_of_another_shape_or_type_is_refused(cpu_kernels, name, settings):
    arguments = [*episodes(6, 4, 8, 3), *settings, torch.empty(3, 4, 3), 1]
    for place, value in enumerate(arguments):
        for wrong in (value[:1], value.int()) if torch.is_tensor(value) else ():
            changed = [*arguments[:place], wrong, *arguments[place + 1 :]]
            with pytest.raises(ValueError, match="wrong shape or dtype"):
                getattr(extension, f"{name}_forward")(*changed)
