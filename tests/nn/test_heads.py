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


def gradients_of(logits, *inputs, **options):
    return torch.autograd.grad(logits.nan_to_num(0, 0, 0).square().sum(), inputs, **options)


def test_a_head_trains_on_tensors_from_inference_mode(kind, episodes):
    head, given = kind().double(), (*episodes, torch.rand(2, 5) > 0.3)
    with torch.inference_mode():
        frozen = [each.clone() for each in given]
    found = [
        gradients_of(head(*each[:3], query_mask=each[3]), *head.parameters())
        for each in (frozen, given)
    ]
    assert_close(*found)


@pytest.mark.parametrize("again", [False, True], ids=["once", "to differentiate again"])
def test_labels_masks_and_parameters_may_change_before_the_backward_pass(kind, episodes, again):
    (support, labels, query), head, mask = episodes, kind().double(), torch.rand(2, 5) > 0.3
    learned = (query.requires_grad_(), *head.parameters())
    expected = gradients_of(head(support, labels, query, query_mask=mask), *learned)
    logits = head(support, labels, query, query_mask=mask)
    with torch.no_grad():
        for each in (labels, mask, *head.parameters()):
            each.fill_(1)
    assert_close(gradients_of(logits, *learned, create_graph=again), expected)


@pytest.mark.parametrize(
    ("supports", "labelled", "queries", "solved"),
    [
        ((), (), (7,), 1),
        ((1, 3), (3,), (2, 1), 3),
        ((3, 1), (), (2, 1, 4), 3),
        ((), (3,), (3,), 3),
        ((), (), (0,), 1),
    ],
)
def test_a_shared_support_is_not_repeated(kind, supports, labelled, queries, solved):
    class Counting(kind):
        def _classify(self, support, *rest):
            sizes.append(len(support))
            return super()._classify(support, *rest)

    torch.manual_seed(0)
    head, sizes = Counting().double(), []
    support = torch.randn(*supports, 6, 4, dtype=torch.float64, requires_grad=True)
    query = torch.randn(*queries, 5, 4, dtype=torch.float64, requires_grad=True)
    labels, mask = torch.randint(-1, 3, (*labelled, 6)), torch.rand(*queries, 5) > 0.3
    batch = torch.broadcast_shapes(supports, labelled, queries)
    found, expected = (
        head(rows, labels, query, way=4, query_mask=mask)
        for rows in (support, support.expand(*batch, 6, 4))
    )
    assert sizes[0] == solved and found.is_contiguous()
    assert_close(found, expected)
    assert_close(
        *(gradients_of(each, support, query, head.log_scale) for each in (found, expected))
    )


def test_a_subclass_may_have_its_own_scale_and_lam(kind, episodes):
    class Own(kind):
        scale = property(lambda self: 3 * 10**self.log_scale)
        lam = property(lambda self: 5 * 10**self.log_lam)

    heads = Own().double(), kind(scale=3, **({"lam": 0.5} if kind is nn.RidgeHead else {})).double()
    found = [(out := head(*episodes), gradients_of(out, *head.parameters())) for head in heads]
    assert_close(*found, rtol=1e-5, atol=1e-5)  # the parameters began as float32


def test_parameters_may_have_one_dimension(kind, episodes):
    head = kind(scale=3).double()
    expected = head(*episodes)
    for name, value in list(head.named_parameters()):
        setattr(head, name, torch.nn.Parameter(value.detach()[None]))
    assert_close(head(*episodes), expected)
