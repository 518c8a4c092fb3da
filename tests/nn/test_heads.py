import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from fastfs import nn


def ridge(support, labels, query, label):
    system = support.T @ support + 0.1 * torch.eye(support.shape[1], dtype=support.dtype)
    return query @ torch.linalg.solve(system, support.T @ (labels == label).to(support.dtype))


def prototype(support, labels, query, label):
    return -(query - support[labels == label].mean(0)).square().sum(1)


def nearest(support, labels, query, label):
    return -(query[:, None] - support[labels == label]).square().sum(2).amin(1)


BY_HAND = {nn.RidgeHead: ridge, nn.PrototypeHead: prototype, nn.NearestNeighborHead: nearest}
pytestmark = pytest.mark.parametrize("kind", BY_HAND)


@pytest.fixture
def episodes():
    """Shuffled labels with uneven ways and shots, padded with NaN rows."""
    torch.manual_seed(0)
    labels = torch.tensor([[2, 0, 3, 1, 0, 0], [3, -1, 1, 3, -100, 3]])
    support = torch.randn(2, 6, 4, dtype=torch.float64)
    support[labels < 0] = torch.nan
    return support, labels, torch.randn(2, 5, 4, dtype=torch.float64)


def test_uneven_episodes_in_one_batch(kind, episodes):
    support, labels, query = episodes
    logits = kind(scale=10).double()(support, labels, query)
    expected = torch.full((2, 5, 4), -torch.inf, dtype=torch.float64)
    for i, real in enumerate(labels >= 0):
        for label in labels[i, real]:
            scores = BY_HAND[kind](support[i, real], labels[i, real], query[i], label)
            expected[i, :, label] = 10 * scores
    assert_close(logits, expected)


def test_first_and_second_derivatives(kind, episodes):
    support, labels, query = episodes
    head = kind().double()
    names = list(head.state_dict())
    truth = torch.tensor([1, 3, 3, 1, 1]).expand(2, 5)

    def loss(support, query, *values):
        given = dict(zip(names, values, strict=True))
        return F.cross_entropy(
            torch.func.functional_call(head, given, (support, labels, query)).mT, truth
        )

    inputs = (support.requires_grad_(), query.requires_grad_(), *head.parameters())
    assert torch.autograd.gradcheck(loss, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(loss, inputs, fast_mode=True)


def test_batch_dimensions_broadcast(kind):
    support, labels, query = (
        torch.randn(3, 4, 8),
        torch.tensor([1, 0, 1, 2]),
        torch.randn(2, 1, 5, 8),
    )
    head = kind()
    logits = head(support, labels.to(torch.uint8), query, way=3)
    assert logits.shape == (2, 3, 5, 3)
    assert_close(logits[1, 2], head(support[2], labels, query[1, 0]))


def test_half_inputs_are_computed_in_float32(kind, episodes):
    support, labels, query = episodes
    support, query, head = support.bfloat16(), query.bfloat16(), kind()
    expected = head(support.float(), labels, query.float())
    assert_close(head(support, labels, query), expected.bfloat16())
    with torch.autocast("cpu"):
        assert_close(head(support, labels, query), expected)


def test_given_way_no_value_is_read(kind, episodes):
    support, labels, query = (tensor.to("meta") for tensor in episodes)
    assert kind().to("meta")(support, labels, query, way=4).shape == (2, 5, 4)


def test_a_label_past_way_raises(kind, episodes):
    support, labels, query = episodes
    labels[0, 0] = 4
    with pytest.raises(ValueError, match="under way, which is 4"):
        kind()(support, labels, query, way=4)
    with pytest.raises(ValueError, match="under way, which is 4"):
        torch.compile(kind(), backend="eager", fullgraph=True)(support, labels, query, way=4)


def test_bad_arguments(kind, episodes):
    support, labels, query = episodes
    with pytest.raises(TypeError, match="integer tensor"):
        kind()(support, labels.float(), query)
    with pytest.raises(ValueError, match=r"got \[2, 5, 4\], \[2, 6\], \[2, 6, 4\]"):
        kind()(query, labels, support)
    with pytest.raises(ValueError, match="scale must be a positive number"):
        kind(scale=0)
