"""Predictions, accuracy by class, the hardest episodes, and the interval over rows."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats

import fastfs
from fastfs import EpisodeSampler, InputError, ListSampler, VariableSampler, evaluate, nn
from fastfs.episodes import Evaluation
from fastfs.episodes.evaluation import counts
from fastfs.episodes.evaluation.statistics import estimate
from fastfs.episodes.resume import Journal

CODES = torch.arange(480) % 8
LABELS = [f"class {code}" for code in CODES.tolist()]
FEATURES = torch.randn(480, 12, generator=torch.Generator().manual_seed(0)) + torch.eye(12)[CODES]
EVEN = EpisodeSampler(LABELS, way=3, shot=2, query=4)
UNEVEN = VariableSampler(LABELS, way=(2, 4), shot=(1, 4), queries=11, dirichlet=1, unseen=1)
MODULES = {
    "ridge": nn.RidgeHead(lam=1),
    "prototype": nn.PrototypeHead(),
    "nearest": nn.NearestNeighborHead(),
    "soft-kmeans": nn.SoftKMeansHead(),
}


@pytest.mark.parametrize("head", MODULES)
@pytest.mark.parametrize("sampler", [EVEN, UNEVEN], ids=["even", "uneven"])
def test_they_are_those_of_each_episode_alone(sampler, head):
    settings = {"episodes": 20, "start": 3, "head": head, "batch_size": 7}
    result = evaluate(FEATURES, sampler, by_class=True, predictions=True, **settings)
    assert torch.equal(result.accuracies, evaluate(FEATURES, sampler, **settings).accuracies)
    taken, met = Counter(), Counter()
    batch = sampler.sample(3, 20).labelled()
    for predicted, classes, support, labels, query, truth in zip(
        result.predictions, *batch, strict=True
    ):
        logits = MODULES[head](FEATURES[support[labels >= 0]], labels[labels >= 0], FEATURES[query])
        assert predicted.tolist() == classes[logits.argmax(1)].tolist()
        for row, code in zip(query[truth >= 0], predicted[truth >= 0], strict=True):
            taken[LABELS[row], LABELS[code]] += 1
            met.update((LABELS[row], LABELS[other]) for other in classes[classes >= 0])
    assert result.class_accuracies == {a: taken[a, a] / met[a, a] for a, b in met if a == b}
    assert [tuple(each.values()) for each in result.confusions(100)] == sorted(
        ((a, b, count, met[a, b]) for (a, b), count in taken.items() if a != b),
        key=lambda each: (-each[2], each[:2]),
    )


def test_a_function_gets_the_predictions_in_turn_and_none_are_kept():
    parts = []
    result = evaluate(
        FEATURES, UNEVEN, episodes=9, batch_size=4, predictions=lambda *part: parts.append(part)
    )
    firsts, batches, predicted = zip(*parts, strict=True)
    assert firsts == (0, 4, 8) and result.predictions is None
    assert torch.equal(torch.cat([each.query for each in batches]), UNEVEN.sample(0, 9).query)
    whole = evaluate(FEATURES, UNEVEN, episodes=9, predictions=True)
    assert torch.equal(torch.cat(predicted), whole.predictions.long())


def test_numpys_true_keeps_the_predictions_too():
    assert evaluate(FEATURES, EVEN, episodes=2, predictions=np.True_).predictions.shape == (2, 12)


def test_unsolved_episodes_count_for_nothing():
    features = FEATURES.index_fill(0, torch.arange(8), torch.nan)
    with pytest.warns(RuntimeWarning):
        result = evaluate(features, EVEN, episodes=40, by_class=True, predictions=True)
    assert torch.equal((result.predictions == -1).all(1), result.accuracies.isnan())
    counted = sum(each["queries"] for each in result.counts.accuracies(EVEN.classes))
    assert counted == 12 * (40 - result.unsolved) and len(result.hardest(40)) * 12 == counted


def test_counts_do_not_grow_with_the_episodes(monkeypatch):
    whole = evaluate(FEATURES, EVEN, episodes=200, by_class=True)
    monkeypatch.setattr(counts, "_PAIRS_A_MERGE", 10)  # as with very many classes
    found = evaluate(FEATURES, EVEN, episodes=200, by_class=True, batch_size=5).counts
    assert sum(map(len, found._parts)) <= 2 * 8**2
    assert torch.equal(found.table(), whole.counts.table())


def test_the_hardest_are_the_lowest_of_all_and_can_be_run_again(monkeypatch):
    monkeypatch.setattr("fastfs.episodes.evaluation.result._EPISODES_A_SORT", 16)
    result = evaluate(FEATURES, UNEVEN, episodes=100, start=5)
    lowest, places = (each[:6] for each in result.accuracies.sort(stable=True))
    hardest = result.hardest(6)
    assert [each["episode"] for each in hardest] == (5 + places).tolist()
    assert [each["accuracy"] for each in hardest] == lowest.tolist()
    assert torch.equal(evaluate(FEATURES, ListSampler(LABELS, hardest)).accuracies, lowest)


def test_a_journal_keeps_the_counts(tmp_path):
    def run(episodes, **options):
        done, journal = [], Journal(tmp_path / "run", "key")
        options |= {"episodes": episodes, "by_class": True, "batch_size": 4}
        found = evaluate(FEATURES, UNEVEN, journal=journal, progress=done.append, **options)
        assert torch.equal(
            found.counts.table(), evaluate(FEATURES, UNEVEN, **options).counts.table()
        )
        return done

    evaluate(FEATURES, UNEVEN, episodes=10, journal=Journal(tmp_path / "run", "key"))
    assert run(10) == [4, 8, 10]  # the first run counted nothing
    assert run(14) == [12, 14] and run(14) == []
    assert run(14, predictions=True) == [4, 8, 12, 14] and run(6) == [4, 6]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: evaluate(FEATURES, EVEN, episodes=1).class_accuracies, "`by_class=True`"),
        (
            lambda: evaluate(FEATURES, EVEN, predictions="a.csv"),
            "predictions must be True or False or a function",
        ),
        (lambda: Evaluation(torch.ones(3)).hardest(), "episodes are unknown"),
        (lambda: evaluate(FEATURES, EpisodeSampler(LABELS, query=26), resamples=2), "has 60;"),
    ],
)
def test_mistakes_are_named(ask, message):
    with pytest.raises(InputError, match=message):
        ask()


@pytest.mark.parametrize(
    "sampler", [EVEN, VariableSampler(LABELS, groups=torch.arange(480) // 240, shot=2, queries=20)]
)
def test_halves_share_no_row_and_keep_each_class(sampler):
    pools = []
    for half in [*sampler.halves(0), sampler.halves(1)[0]]:
        batch = half.sample(0, 400).labelled()
        rows = torch.cat([batch.support, batch.query], 1)
        assert (rows.sort(1).values.diff() > 0).all()
        assert torch.equal(CODES[batch.query], batch.classes.gather(1, batch.query_labels))
        assert CODES[rows.unique()].bincount().tolist() == [30] * 8
        pools.append(set(rows.unique().tolist()))
    assert not pools[0] & pools[1] and 90 < len(pools[0] & pools[2]) < 150


def test_the_row_interval_is_students_over_the_gaps():
    result = evaluate(FEATURES, EVEN, episodes=2000, resamples=6)
    assert torch.equal(result.accuracies, evaluate(FEATURES, EVEN, episodes=2000).accuracies)
    wanted = stats.t.ppf(0.975, 6) * result.row_gaps.square().mean().sqrt().item()
    assert result.ci95_rows == pytest.approx(wanted) and wanted > result.ci95
    assert "ci95_rows" in repr(result) and math.isnan(Evaluation(result.accuracies).ci95_rows)
    seeds = torch.stack([result.accuracies, result.accuracies + 0.1])[None]
    found = estimate(seeds, result.row_gaps.expand(1, 2, -1))
    assert found.ci95_rows**2 == pytest.approx(found.ci95**2 + wanted**2 - result.ci95**2, 1e-4)


def test_the_row_interval_covers_new_rows_and_the_episode_interval_does_not():
    generator = torch.Generator().manual_seed(0)

    def study(rows, **options):
        codes = torch.arange(4 * rows) % 4
        features = torch.randn(len(codes), 4, generator=generator) + 1.5 * torch.eye(4)[codes]
        return evaluate(features, EpisodeSampler(codes, way=3, shot=2, query=4), **options)

    truth = study(20_000, episodes=50_000).mean
    studies = [study(40, episodes=600, resamples=4) for _ in range(80)]
    assert sum(abs(each.mean - truth) < each.ci95_rows for each in studies) >= 70
    assert sum(abs(each.mean - truth) < each.ci95 for each in studies) < 50


@pytest.mark.parametrize("head", ["ridge", "prototype", "nearest"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_uneven_episodes_stay_in_the_kernel(head, dtype, monkeypatch):
    sampler = VariableSampler(LABELS, way=(2, 6), shot=(1, 5), queries=37, dirichlet=1)
    features = FEATURES.to(dtype)  # 12 wide, so both of ridge's forms occur
    with fastfs.backend("reference"):
        wanted = evaluate(features, sampler, episodes=40, head=head, predictions=True)
    monkeypatch.setattr(torch.nn.functional, "embedding", None)  # no row is gathered
    found = evaluate(features, sampler, episodes=40, head=head, predictions=True)
    assert found.backend == evaluate(features, EVEN, episodes=1).backend != wanted.backend
    assert found.backend.startswith("cpu (") and torch.equal(found.predictions, wanted.predictions)
