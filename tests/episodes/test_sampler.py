import functools
import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from torch.utils.data import DataLoader

from fastfs import EpisodeSampler, InputError


def same(first, second):
    return all(torch.equal(*pair) for pair in zip(first, second, strict=True))


def test_rows_come_class_by_class_and_none_twice():
    labels = torch.tensor([70, -3, 5, 9, 11, 400]).repeat(9)[torch.randperm(54)]
    sampler = EpisodeSampler(labels, way=4, shot=3, query=6)
    batch = sampler.sample(0, 50)
    assert sampler.classes == [-3, 5, 9, 11, 70, 400]
    drawn = torch.tensor(sampler.classes)[batch.classes]
    assert torch.equal(labels[batch.support], drawn.repeat_interleave(3, 1))
    assert torch.equal(labels[batch.query], drawn.repeat_interleave(6, 1))
    assert all(len(set(rows)) == 36 for rows in torch.cat(batch[1:], 1).tolist())


def test_strings_arrays_and_tensors_give_the_same_episodes():
    codes = [2, 0, 1] * 8
    forms = [codes, np.array(codes), torch.tensor(codes).int(), ["abc"[code] for code in codes]]
    batches = [EpisodeSampler(form, way=2, shot=2, query=2).sample(0, 5) for form in forms]
    assert all(same(batches[0], batch) for batch in batches)


def test_an_episode_depends_only_on_its_seed_and_index():
    labels = torch.arange(400) % 10
    sampler = EpisodeSampler(labels, seed=2**64 - 1)
    whole = sampler.sample(0, 20)
    assert same([part[7:9] for part in whole], sampler.sample(torch.tensor(7), 2))
    assert same(whole, pickle.loads(pickle.dumps(sampler)).sample(0, 20))
    assert not same(whole, EpisodeSampler(labels, seed=2**32 - 1).sample(0, 20))
    assert not same(whole, sampler.sample(2**32, 20))


def test_changing_query_leaves_the_support():
    batches = [EpisodeSampler(torch.arange(400) % 10, query=q).sample(3, 9) for q in (0, 1, 25)]
    assert batches[0].query.shape == (9, 0)
    assert all(same(batches[0][:2], batch[:2]) for batch in batches)


def test_every_class_order_and_row_order_is_equally_likely():
    batch = EpisodeSampler(torch.arange(20) // 4, way=5, shot=2, query=2).sample(0, 24_000)
    class_orders = Counter(map(tuple, batch.classes.tolist()))
    rows = torch.cat([batch.support[:, :2], batch.query[:, :2]], 1) % 4
    row_orders = Counter(map(tuple, rows.tolist()))
    neighbours = Counter(itertools.pairwise(batch.support[:, 0].tolist()))
    for counts, kinds in ((class_orders, 120), (row_orders, 24), (neighbours, 400)):
        assert len(counts) == kinds
        assert chisquare(list(counts.values())).pvalue > 1e-3


def test_many_classes_and_one_huge_class():
    batch = EpisodeSampler(torch.arange(45_000) // 10, query=5).sample(0, 20_000)
    assert len(batch.classes.unique()) == 4500
    rows = EpisodeSampler(torch.zeros(5_000_000, dtype=torch.int8), way=1).sample(0, 2000).query
    assert chisquare(torch.bincount(rows.flatten() // 100_000)).pvalue > 1e-3


def test_only_the_listed_classes_are_drawn_and_they_index_all_labels():
    sampler = EpisodeSampler(list("abcd") * 5, way=2, shot=1, query=1, classes=["d", "b"])
    assert sampler.sample(0, 9).classes.unique().tolist() == [1, 3]


def test_a_small_class_is_refused_or_skipped():
    labels = ["big"] * 9 + ["few"] * 3 + ["large"] * 4
    with pytest.raises(InputError, match="class 'few' has 3 rows, but shot 2 and query 2 need 4"):
        EpisodeSampler(labels, way=2, shot=2, query=2)
    sampler = EpisodeSampler(labels, way=2, shot=2, query=2, skip_small=True)
    assert sampler.sample(0, 9).classes.unique().tolist() == [0, 2]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 1] * 40, {}, "way 5 needs 5 classes, but there are 2"),
        ([], {}, "no rows"),
        (torch.zeros(9, 3), {}, r"one label per row; got shape \[9, 3\]"),
        ([0.0, float("nan")], {}, "row 1 has no label"),
        (["a", None], {}, "none missing"),
        (["a", float("nan")], {}, "row 1 has no label"),
        ([1, "1"], {}, "all numbers or all strings"),
        ([0] * 40, {"classes": [7]}, "no row has the label 7"),
        ([0] * 40, {"shot": 0}, "shot must be a whole number, 1 or more"),
        ([0] * 40, {"way": 2.5}, "way must be a whole number"),
        ([0] * 40, {"seed": 2**64}, "64 bits"),
    ],
)
def test_mistakes_are_named(labels, options, message):
    with pytest.raises(ValueError, match=message):
        EpisodeSampler(labels, **options)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_draw_the_same_episodes_and_repeat_none(method):
    sampler = EpisodeSampler(torch.arange(400) % 10)
    want = sampler.sample(0, 1000).support[:8]  # the parent has used its threads
    loader = DataLoader(
        range(8),
        batch_size=None,
        collate_fn=functools.partial(sampler.sample, count=1000),
        num_workers=4,
        multiprocessing_context=method,
    )
    got = torch.stack([batch.support[0] for batch in loader])
    assert torch.equal(got, want)
    assert len(got.unique(dim=0)) == 8
