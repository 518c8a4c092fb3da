"""Logistic regression and the transductive heads, against their plain float64 forms."""

import pytest
import torch
from head_oracles import ORACLES
from torch.testing import assert_close

import fastfs
from fastfs import InputError, nn
from fastfs.nn.names import HEADS

SHORT = {"alpha-tim": {"steps": 20, "learning_rate": 1e-3}, "pt-map": {"steps": 3}}
OTHER_SETTINGS = {
    "logistic": {"lam": 0.05},
    "soft-kmeans": {"steps": 2, "temperature": 0.2, "center": False, "normalize": False},
    "bd-cspn": {"temperature": 10, "center": True, "normalize": False},
    "laplacian-shot": {"neighbors": 5, "weight": 0.3, "steps": 3, "rectify": False, "center": True},
    "tim": {"steps": 9, "learning_rate": 0.01, "support_weight": 0.1, "normalize": False},
    "alpha-tim": {"steps": 9, "alpha": 3, "marginal_weight": 2, "cosine": True, "center": True},
    "paddle": {"steps": 5, "penalty": 0.5, "center": False},
    "pt-map": {"steps": 2, "power": 0.8, "temperature": 0.1, "center": False, "normalize": False},
}
every_head = pytest.mark.parametrize("name", ORACLES)


def head_of(name):
    return HEADS[name](**SHORT.get(name, {}))


def padded_episodes():
    """Shuffled labels, with uneven ways, shots and queries, and NaN in all padding."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.tensor([[2, 0, 3, 1, 0, 0, 1, 2, 2, 3, 1], [3, 1, 1, 3, -9, 3, 1, 1, 3, 3, 1]])
    labels = torch.cat([labels, torch.tensor([[-1, 2, -1, -1, 0, -1, -1, 3, -1, -1, -1]])])
    truth = torch.randint(4, (3, 21), generator=generator)
    rows = torch.randn(3, 32, 19, dtype=torch.float64, generator=generator) + 0.3
    rows += 2 * torch.eye(19)[torch.cat([labels.clamp(min=0), truth], 1)]
    mask = torch.rand(3, 21, generator=generator) < torch.tensor([[1], [0.8], [0.5]])
    rows[~torch.cat([labels >= 0, mask], 1)] = torch.nan
    return rows[:, :11], labels, rows[:, 11:], mask


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, SHORT.get(name, {})) for name in ORACLES),
        *OTHER_SETTINGS.items(),
        ("soft-kmeans", {"similarity": "dot"}),
        ("soft-kmeans", {"similarity": "cosine", "normalize": False}),
    ],
)
def test_padded_episodes_give_the_plain_forms_probabilities(name, settings):
    head = HEADS[name](**settings)
    support, labels, query, mask = padded_episodes()
    wanted = torch.zeros(3, 21, 4, dtype=torch.float64)
    for i, real in enumerate(labels >= 0):
        present, compact = labels[i, real].unique(return_inverse=True)
        logits = ORACLES[name](support[i, real], compact, query[i, mask[i]], head)
        wanted[i, mask[i].nonzero(), present] = logits.softmax(1)
    close = 2e-3 if name in ("logistic", "pt-map") else 1e-6  # those two stop at a tolerance
    for backend in ("auto", "reference"):
        for dtype, atol in ((torch.float64, close), (torch.float32, max(close, 1e-4))):
            with fastfs.backend(backend):
                found = head(support.to(dtype), labels, query.to(dtype), query_mask=mask)
            assert found.dtype == dtype
            assert_close(found.softmax(2)[mask].double(), wanted[mask], atol=atol, rtol=0)


@pytest.mark.parametrize(("length", "width"), [(1, 64), (30, 64), (8, 6)])
def test_logistic_regression_is_scikit_learns(length, width):
    from sklearn.linear_model import LogisticRegression

    torch.manual_seed(0)
    labels = torch.arange(100) % 5
    rows = (torch.randn(3, 100, width) + torch.eye(width)[labels] * 2 + 1) * length / width**0.5
    found = nn.LogisticHead(lam=0.5)(rows[:, :25], labels[:25], rows[:, 25:]).softmax(2)
    for ours, each in zip(found.detach(), rows.double().numpy(), strict=True):
        model = LogisticRegression(C=2, solver="newton-cg", tol=1e-9).fit(each[:25], labels[:25])
        assert abs(ours.numpy() - model.predict_proba(each[25:])).max() < 5e-3


@every_head
def test_the_order_of_queries_changes_nothing_even_among_duplicates(name):
    support, labels, query, _ = (each[0] for each in padded_episodes())
    query, order = torch.cat([query, query[:4], query[:2]]), torch.randperm(27)
    head = head_of(name)
    assert_close(head(support, labels, query[order]), head(support, labels, query)[order])


@every_head
def test_a_head_says_whether_it_sees_the_other_queries(name):
    support, labels, query, _ = (each[0] for each in padded_episodes())
    head = head_of(name)
    alone = torch.allclose(head(support, labels, query[:9]), head(support, labels, query)[:9])
    assert head.transductive != alone


@every_head
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_a_spoiled_or_empty_episode_leaves_the_others_intact(name, backend):
    support, labels, query, mask = padded_episodes()
    head = head_of(name)
    with fastfs.backend(backend):
        wanted = head(support[2], labels[2], query[2], way=4, query_mask=mask[2])
        support[0, 0, 0], mask[1] = torch.nan, False
        found = head(support, labels, query, query_mask=mask)
        assert found[0].isnan().all() and not found[1].isnan().any()
        assert_close(found[2], wanted)
        assert head(support[2], labels[2] * 0 - 1, query[0], way=2).isneginf().all()
        assert head(support[:0], labels[:0], query[:0], way=4).shape == (0, 21, 4)
        assert head(support, labels, query[:, :0]).shape == (3, 0, 4)


@every_head
def test_the_derivative_along_a_direction_is_the_finite_difference(name):
    support, labels, query, mask = padded_episodes()
    head = nn.LogisticHead(tolerance=1e-9) if name == "logistic" else head_of(name)
    generator = torch.Generator().manual_seed(1)
    ways = [torch.randn(each.shape, generator=generator).double() for each in (support, query)]

    def loss(step):
        logits = head(support + step * ways[0], labels, query + step * ways[1], query_mask=mask)
        return logits.softmax(2).square().sum()

    (found,) = torch.autograd.grad(loss(step := torch.zeros(()).double().requires_grad_()), step)
    assert_close(found, (loss(1e-8) - loss(-1e-8)) / 2e-8, rtol=1e-3, atol=1e-4)


@every_head
def test_batch_dimensions_broadcast_and_autocast_changes_nothing(name):
    support, labels, query, _ = (each[0] for each in padded_episodes())
    support, query, head = support.float(), query.float(), head_of(name)
    with torch.autocast("cpu"):
        found = head(support.expand(2, 1, -1, -1), labels, query.expand(3, -1, -1))
    assert_close(found, head(support, labels, query).expand(2, 3, -1, -1), atol=2e-3, rtol=0)


@every_head
def test_evaluate_takes_the_name_and_tied_logits_give_chance(name):
    labels = torch.arange(60) % 6
    sampler = fastfs.EpisodeSampler(labels, way=3, shot=2, query=4)
    assert fastfs.evaluate(torch.eye(6)[labels], sampler, episodes=3, head=name).mean == 1
    tied = fastfs.evaluate(torch.zeros(60, 6), sampler, episodes=3, head=name)
    assert tied.mean == pytest.approx(1 / 3)


@pytest.mark.parametrize("kind", [nn.RidgeHead, nn.PrototypeHead, nn.NearestNeighborHead])
def test_the_closed_form_heads_take_a_query_mask_too(kind):
    support, labels, query, mask = padded_episodes()
    found = kind()(support, labels, query, query_mask=mask)
    assert not found.isnan().any()
    assert_close(found[mask], kind()(support, labels, query)[mask])
    with pytest.raises(ValueError, match=r"query_mask must be \[..., 21\]"):
        kind()(support, labels, query, query_mask=mask[:, 1:])


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("logistic", "lam", 0),
        ("soft-kmeans", "similarity", "angle"),
        ("tim", "steps", 1.5),
        ("alpha-tim", "alpha", 1),
        ("paddle", "penalty", -1),
        ("laplacian-shot", "neighbors", 1),
        ("pt-map", "power", "0.5"),
    ],
)
def test_a_bad_setting_is_named(name, setting, value):
    with pytest.raises(InputError, match=f"{setting} must be"):
        HEADS[name](**{setting: value})


def test_a_head_prints_its_settings():
    assert repr(nn.LogisticHead(lam=2)) == "LogisticHead(lam=2.0, steps=500, tolerance=0.001)"
