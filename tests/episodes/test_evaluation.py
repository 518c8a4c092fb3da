import math

import pytest
import torch
from scipy import stats

from fastfs import EpisodeSampler, InputError, evaluate, ops

torch.manual_seed(0)
LABELS = torch.arange(320) % 8
FEATURES = torch.randn(320, 40) + torch.randn(8, 40)[LABELS] / 3
SAMPLER = EpisodeSampler(LABELS, way=4, shot=3, query=9)


def ridge_model(batch):
    targets = torch.eye(4).repeat_interleave(3, 0)
    return ops.ridge_predict(FEATURES[batch.support], targets, FEATURES[batch.query])


@pytest.mark.parametrize("source", [FEATURES, ridge_model])
def test_batches_and_starts_do_not_change_an_episode(source):
    want = evaluate(FEATURES, SAMPLER, episodes=11).accuracies
    seen = []
    short_last = evaluate(source, SAMPLER, episodes=11, batch_size=4, progress=seen.append)
    assert torch.equal(short_last.accuracies, want)
    assert seen == [4, 8, 11]
    assert torch.equal(evaluate(source, SAMPLER, episodes=5, start=6).accuracies, want[6:])


def test_the_interval_is_students():
    result = evaluate(FEATURES, SAMPLER, episodes=12)
    low, high = stats.ttest_1samp(result.accuracies.double(), 0).confidence_interval()
    assert (result.mean - result.ci95, result.mean + result.ci95) == pytest.approx((low, high))
    assert math.isnan(evaluate(FEATURES, SAMPLER, episodes=1).ci95)


@pytest.mark.parametrize("labels", [LABELS, LABELS.flip(0), LABELS.sort().values])
def test_a_models_tied_logits_give_chance(labels):
    sampler = EpisodeSampler(labels, way=4, shot=3, query=9)
    assert evaluate(lambda batch: torch.zeros(len(batch.query), 36, 4), sampler).mean == 0.25


def test_a_module_runs_in_eval_mode_and_gets_its_modes_back():
    class Model(torch.nn.Sequential):
        def forward(self, batch):
            assert not self.training and not torch.is_grad_enabled()
            return ridge_model(batch)

    model = Model(torch.nn.Dropout(), torch.nn.Dropout().eval())
    evaluate(model, SAMPLER, episodes=2)
    assert [module.training for module in model.modules()] == [True, True, False]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (FEATURES[1:], {}, r"features must be \[320, d\]"),
        (FEATURES, {"episodes": 0}, "episodes must be"),
        (FEATURES, {"head": "svm"}, "unknown head"),
        (FEATURES, {"lam": -1}, "positive"),
        (FEATURES, {"head": "nearest", "lam": 1}, "has no lam"),
        (FEATURES, {"lam": [1, 2]}, "lam must be a number"),
        (FEATURES, {"lam": torch.ones(2)}, "lam must be a positive number"),
        (FEATURES, {"progress": True}, "progress must be a function"),
        (FEATURES, {"journal": "run.bin"}, "journal must be Journal"),
        (FEATURES, {"batch_size": "4"}, "batch_size must be"),
        (FEATURES, {"head": None}, "head must be a string or a function, not NoneType"),
        (FEATURES, {"head": torch.nn.Identity}, "not the class Identity"),
        (FEATURES.long(), {}, "floating-point numbers, not torch.int64"),
        (FEATURES.numpy().astype(str), {}, "floating-point numbers, not <U"),
        (FEATURES.tolist(), {}, "or a model, not list"),
        (ridge_model, {"lam": 1}, "for fixed features"),
        (lambda batch: ridge_model(batch).mT, {}, "logits of shape"),
    ],
)
def test_mistakes_are_named(source, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(source, SAMPLER, **options)


@pytest.mark.parametrize("sampler", [None, LABELS])
def test_what_is_no_sampler_is_refused(sampler):
    with pytest.raises(InputError, match="sampler must be Sampler"):
        evaluate(FEATURES, sampler)


def test_a_sampler_without_queries_is_refused():
    with pytest.raises(InputError, match="no query rows"):
        evaluate(FEATURES, EpisodeSampler(LABELS, query=0))
