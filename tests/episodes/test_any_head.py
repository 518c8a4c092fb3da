"""`evaluate` with a head of the caller's own."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats

from fastfs import EpisodeSampler, InputError, evaluate, nn

LABELS = torch.arange(320) % 8
_NORMAL = partial(torch.randn, generator=torch.Generator().manual_seed(0))
FEATURES = _NORMAL(320, 40) + _NORMAL(8, 40)[LABELS] / 3
SAMPLER = EpisodeSampler(LABELS, way=4, shot=3, query=9)


def class_means(support, labels, query, *, way):
    members = torch.nn.functional.one_hot(labels, way).to(support.dtype)
    return -torch.cdist(query, members.mT @ support / members.sum(1)[..., None])


def by_position(support, labels, query, *, way):
    return torch.eye(way).repeat_interleave(query.shape[1] // way, 0).expand(len(query), -1, -1)


def accuracies(features=FEATURES, sampler=SAMPLER, episodes=40, **options):
    return evaluate(features, sampler, episodes=episodes, **options).accuracies


def test_a_function_scores_as_the_fused_head_does():
    assert torch.equal(accuracies(head=class_means), accuracies(head="prototype"))


def test_the_modules_of_fused_heads_stay_fused(monkeypatch):
    monkeypatch.setattr(nn.RidgeHead, "forward", None)
    assert torch.equal(accuracies(head=nn.RidgeHead(lam=100.0)), accuracies(lam=100))
    assert not torch.equal(accuracies(lam=100), accuracies())


def test_a_head_that_reads_no_features_scores_chance():
    result = evaluate(FEATURES, SAMPLER, episodes=2000, head=by_position)
    assert abs(result.mean - 0.25) < 2 * result.ci95 < 0.01


def test_each_class_is_as_likely_in_each_place():
    counts = torch.zeros(36, 4)

    def count(support, labels, query, *, way):
        same = query == support[:, ::3].mT  # a row's one feature is its class
        counts.add_(same.sum(0))
        return same.float()

    assert accuracies(LABELS[:, None].float(), episodes=2000, head=count).min() == 1
    assert stats.chi2_contingency(counts).pvalue > 0.01


def test_the_order_depends_only_on_the_seed_and_the_episode():
    want = accuracies(head=by_position)
    assert torch.equal(accuracies(head=by_position, batch_size=7), want)
    assert torch.equal(accuracies(head=by_position, start=30, episodes=10), want[30:])
    other = EpisodeSampler(LABELS, way=4, shot=3, query=9, seed=1)
    assert not torch.equal(accuracies(sampler=other, head=by_position), want)


def test_a_module_runs_in_eval_mode_without_gradients():
    class Head(torch.nn.Module):
        def forward(self, *episode, way):
            assert not self.training and not torch.is_grad_enabled()
            return class_means(*episode, way=way)

    accuracies(head=(head := Head()))
    assert head.training


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda logits: logits.mT, r"head mine must give logits of shape \[40, 36, 4\].*4, 36\]"),
        (lambda logits: logits.numpy(), "head mine must give .* got ndarray"),
        (lambda logits: logits.index_fill(0, torch.tensor(3), torch.nan), "mine .* episode 8,"),
    ],
)
def test_a_wrong_output_names_the_head(change, message):
    def mine(*episode, way):
        return change(class_means(*episode, way=way))

    with pytest.raises(InputError, match=message):
        accuracies(head=partial(mine), start=5)


def test_episodes_with_nan_features_are_unsolved():
    features = FEATURES.index_fill(0, torch.tensor(5), torch.nan)
    batch = SAMPLER.sample(0, 40)
    with pytest.warns(RuntimeWarning, match="by the head class_means"):
        found = accuracies(features, head=class_means)
    assert torch.equal(found.isnan(), (torch.cat(batch[1:], 1) == 5).any(1))


def test_a_function_takes_no_lam():
    with pytest.raises(InputError, match="set it in class_means"):
        accuracies(head=class_means, lam=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("head", ["ridge", class_means])
def test_numpy_features_in_any_layout(head, tmp_path):
    array = FEATURES.numpy()
    np.save(tmp_path / "rows.npy", array)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    for given in (array, mapped, array.astype(">f4"), array[::-1].copy()[::-1], array.T.copy().T):
        assert torch.equal(accuracies(given, head=head), accuracies(head=head))
