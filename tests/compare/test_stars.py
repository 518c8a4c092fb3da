"""A star holds for new rows, and each model may have its own number of episodes."""

import json
import math
from dataclasses import asdict
from pathlib import Path

import pytest
import torch

from fastfs import EpisodeSampler, ListSampler, VariableSampler, evaluate
from fastfs.compare import Plan, difference, load_results, run, table, tables
from fastfs.episodes.evaluation import influence
from fastfs.episodes.resume import Journal

TESTS = Path(__file__).parents[1]
LABELS = torch.arange(120) % 6  # 20 rows per class
GROUPS = torch.arange(120) // 60


def features(generator, signal=1.5):
    return torch.randn(120, 6, generator=generator) + signal * torch.eye(6)[LABELS]


FEATURES = features(torch.Generator().manual_seed(0))


def even(seed, query=15):
    return EpisodeSampler(LABELS, way=3, shot=5, query=query, seed=seed)


def uneven(seed):
    sizes = {"way": (2, 4), "shot": (1, 3), "queries": 12, "dirichlet": 2, "unseen": 1}
    return VariableSampler(LABELS, groups=GROUPS, seed=seed, **sizes)


def compared(*models, out=None, **settings):
    settings = {"ways": [3], "shots": [2], "query": 5, "episodes": 200, "splits": "all"} | settings
    return run(Plan.of(LABELS, features=FEATURES, models=models, **settings), out=out)


@pytest.mark.parametrize(
    ("sampler", "head"),
    [
        (even, "ridge"),  # an episode takes every row of its classes
        (uneven, "prototype"),
        (lambda seed: even(seed, query=5), "bd-cspn"),
    ],
    ids=["even", "uneven", "transductive"],
)
def test_with_no_true_difference_at_most_5_in_100_get_a_star(sampler, head):
    """Two equally good kinds of features of the same rows differ only by those rows' luck."""
    generator, gaps = torch.Generator().manual_seed(0), []
    for seed in range(100):
        options = {"head": head, "episodes": 200, "by_row": True}
        both = [evaluate(features(generator), sampler(seed), **options) for _ in range(2)]
        gaps.append(difference(*both))
    assert sum(tables.significant(asdict(gap)) for gap in gaps) <= 5
    assert sum(abs(gap.mean) > gap.ci95 for gap in gaps) > 25  # by the episodes' interval alone
    spread = torch.tensor([gap.mean for gap in gaps]).std()
    assert sum(gap.ci95_rows for gap in gaps) / 100 < 1.6 * 1.96 * spread  # nor is it far too wide


def test_a_true_difference_gets_a_star_and_the_rows_luck_does_not():
    generator = torch.Generator().manual_seed(1)
    luck, better = features(generator), features(generator, signal=3)
    models = [
        {"model": "ridge", "name": str(i), "features": x} for i, x in enumerate([luck, better])
    ]
    _, lucky, good = (
        each.record["difference"] for each in compared("ridge", *models, episodes=20_000)
    )
    assert abs(lucky["mean"]) > lucky["ci95"]
    assert (tables.significant(lucky), tables.significant(good)) == (False, True)


def test_a_list_has_the_interval_of_the_sampler_that_it_came_from():
    drawn = evaluate(FEATURES, even(0), episodes=50, by_row=True)
    listed = evaluate(FEATURES, ListSampler(LABELS, even(0).described(0, 50)), by_row=True)
    assert listed.ci95_rows == pytest.approx(drawn.ci95_rows) and drawn.ci95_rows > drawn.ci95


def test_only_the_first_episodes_answers_are_kept_and_a_journal_has_them(tmp_path, monkeypatch):
    monkeypatch.setattr(influence, "_MOST_QUERIES", 0)
    monkeypatch.setattr(influence, "_FEWEST_EPISODES", 10)

    def tested(episodes, **options):
        done = []
        options |= {"episodes": episodes, "batch_size": 4, "progress": done.append}
        return evaluate(FEATURES, even(0), by_row=True, **options), done

    (whole, _), journal = tested(20), Journal(tmp_path / "run", "key")
    assert torch.equal(whole.accuracies, evaluate(FEATURES, even(0), episodes=20).accuracies)
    assert whole.correct.float().mean(1).tolist() == pytest.approx(whole.accuracies[:10].tolist())
    evaluate(FEATURES, even(0), episodes=6, journal=journal)
    assert tested(6, journal=journal)[1] == [4, 6]  # the first run kept no answers
    for steps in ([8, 12, 16, 20], []):
        found, done = tested(20, journal=journal)
        assert done == steps and found.ci95_rows == whole.ci95_rows


@pytest.mark.parametrize("folder", ["cli/fixtures/comparison-v1", "compare/fixtures/comparison-v3"])
def test_an_older_result_gets_no_star_and_its_table_says_why(folder):
    baseline, result = load_results(TESTS / folder)
    for each in (baseline, result):
        each.record.update(row_gaps=None, ci95_rows=None)
    result.record["difference"] |= {"mean": 0.9, "ci95": 0.01, "ci95_rows": None}
    written = table([baseline, result])
    assert "*" not in written and "An older fastfs stored these results" in written


def test_with_no_row_to_spare_there_is_no_star_and_the_table_says_why():
    results = compared("nearest", "prototype", "bd-cspn", shots=[5], query=15)
    assert [each.record["ci95_rows"] is None for each in results] == [False, False, True]
    assert tables.significant(results[2].record["difference"]) is not True
    assert "Those of features+bd-cspn hold for these rows only" in table(results)


def test_models_with_their_own_episodes_are_paired_on_those_that_both_have(tmp_path):
    few, again = {"model": "nearest", "episodes": 50}, {"model": "ridge", "name": "again"}
    models = ["ridge", few, again | {"episodes": 70}]
    results = compared(*models, out=tmp_path, seeds=2)
    short = compared("ridge", "nearest", episodes=50, seeds=2)[1].record
    assert [each.accuracies.shape[2] for each in results] == [200, 50, 70]
    keys = ("accuracy", "ci95_rows", "difference", "episode_fingerprints")
    assert [results[1].record[key] for key in keys] == [short[key] for key in keys]
    assert results[2].record["difference"]["ci95_rows"] == 0
    written = table(results)
    assert written.count("labels: accuracy") == 1 and "+0.00 +/- 0\n" in written
    assert "200 episodes (50 for features+nearest, 70 for again)" in written
    stored = load_results(tmp_path)
    assert difference(stored[1], stored[0]).ci95_rows == short["difference"]["ci95_rows"]
    resumed = compared(*models, out=tmp_path, seeds=2)
    assert json.dumps([each.record for each in resumed]) == json.dumps([r.record for r in results])


@pytest.mark.parametrize(
    ("interval", "shown"),
    [(0.012, "61.23 ± 1.20"), (4e-5, "61.2346 ± 0.0040"), (0.0, "61.23 ± 0"), (None, "61.23")],
)
def test_an_interval_has_enough_digits_to_be_seen(interval, shown):
    assert tables.percent(0.61234567, interval) == shown


def test_a_class_of_one_row_beyond_its_shot_has_no_interval_for_new_rows():
    sampler = EpisodeSampler(LABELS, way=3, shot=19, query=1)
    assert math.isnan(evaluate(FEATURES, sampler, episodes=20, by_row=True).ci95_rows)
