"""VariableSampler, and `evaluate` on its episodes."""

import pytest
import torch
from scipy import stats

from fastfs import EpisodeSampler, InputError, VariableSampler, backend, evaluate, nn
from fastfs.episodes.resume import Journal

LABELS = torch.arange(1200) % 12
FEATURES = (
    torch.randn(1200, 16, generator=torch.Generator().manual_seed(0)) + 2 * torch.eye(16)[LABELS]
)
UNEVEN = {"way": (2, 5), "shot": (1, 4), "queries": 20, "dirichlet": 1.0, "unseen": 2}
SAMPLER = VariableSampler(LABELS, **UNEVEN)


def counts(labels, way=5):
    return (labels[..., None] == torch.arange(way)).sum(1)


def is_uniform(values, kinds):
    found = values.unique(return_counts=True)[1]
    return len(found) == kinds and stats.chisquare(found).pvalue > 0.001


def test_rows_are_distinct_and_of_the_classes_that_their_labels_name():
    for classes, *rest in zip(*SAMPLER.sample(0, 100), strict=True):
        rows, labels = torch.cat(rest[::2]), torch.cat(rest[1::2])
        assert torch.equal(rows == -1, labels == -1) and (rest[2] >= 0).all()
        assert len(rows[rows >= 0].unique()) == (rows >= 0).sum()
        assert torch.equal(LABELS[rows[labels >= 0]], classes[labels[labels >= 0]])
        others = LABELS[rows[labels == -2]].unique()
        assert len(others) == 2 and not torch.isin(others, classes).any()


def test_an_episode_depends_only_on_the_seed_and_its_index():
    whole = SAMPLER.sample(0, 30)
    for start, count in ((7, 1), (20, 10), (3, 0)):
        for part, wanted in zip(SAMPLER.sample(start, count), whole, strict=True):
            assert torch.equal(part, wanted[start : start + count])
    assert not torch.equal(
        VariableSampler(LABELS, **UNEVEN, seed=1).sample(0, 30).query, whole.query
    )


def test_fixed_sizes_give_the_even_samplers_episodes():
    found = VariableSampler(LABELS, seed=3).sample(5, 9)
    for name, wanted in EpisodeSampler(LABELS, query=15, seed=3).sample(5, 9)._asdict().items():
        assert torch.equal(getattr(found, name), wanted)


def test_ways_shots_classes_and_rows_are_uniform():
    batch = SAMPLER.sample(0, 4000)
    shots = counts(batch.support_labels)
    assert is_uniform((batch.classes >= 0).sum(1), 4)
    assert is_uniform(shots[batch.classes >= 0], 4)
    assert is_uniform(4 * shots[:, 0] + shots[:, 1], 16)
    assert is_uniform(batch.classes[:, 1], 12)
    assert is_uniform(batch.query[:, -1] // 12, 100)


@pytest.mark.parametrize("concentration", [0.3, 2.0])
def test_proportions_are_dirichlets(concentration):
    found = counts(VariableSampler(LABELS, dirichlet=concentration).sample(0, 3000).query_labels)
    assert (found.sum(1) == 75).all()
    edges = torch.tensor([2, 6, 10, 15, 22, 30])
    # A count is its share of 75, rounded up as often as its fraction says.
    under = stats.beta(concentration, 4 * concentration).cdf(
        (edges[:, None] + torch.linspace(0.005, 0.995, 100)) / 75
    )
    wanted = torch.tensor([0, *under.mean(1), 1]).diff() * 3000
    for slot in (0, 4):
        observed = torch.bucketize(found[:, slot].contiguous(), edges).bincount()
        assert stats.chisquare(observed, wanted).pvalue > 0.001


def test_ways_shots_and_proportions_are_independent_and_unseen_classes_get_their_share():
    batch = SAMPLER.sample(0, 4000)
    ways, shots = (batch.classes >= 0).sum(1), counts(batch.support_labels)[:, 0]
    found = counts(batch.query_labels)
    for first, second in (
        (ways, shots),
        (shots, found[:, 0].clamp(max=5)),
        (batch.classes[:, 0], ways),
        (batch.classes[:, 0], found[:, 0].clamp(max=5)),
    ):
        table = stats.contingency.crosstab(first, second).count
        assert stats.chi2_contingency(table).pvalue > 0.001
    for way in (2, 5):  # each class has one query, and a Dirichlet's share of the rest
        rest, edges = 20 - way - 2, torch.tensor([1, 3, 5])
        unseen = (batch.query_labels == -2).sum(1)[ways == way] - 2
        ends = (edges[:, None] + torch.linspace(0.005, 0.995, 100)) / rest
        wanted = torch.tensor([0, *stats.beta(2, way).cdf(ends).mean(1), 1]).diff() * len(unseen)
        assert stats.chisquare(torch.bucketize(unseen, edges).bincount(), wanted).pvalue > 0.001


def test_the_kernel_and_pytorch_draw_the_same_rows():
    with backend("reference"):
        wanted = SAMPLER.sample(0, 20)
    assert all(map(torch.equal, SAMPLER.sample(0, 20), wanted))
    small = VariableSampler(LABELS[:240], way=(3, 5), shot=(1, 5), queries=30, dirichlet=0.5)
    whole = small.sample(0, 20)  # some class cannot give its share, so PyTorch draws these
    for i in range(20):
        assert torch.equal(small.sample(i, 1).query[0], whole.query[i])


def test_padding_does_not_excuse_a_heads_nan():
    def broken(support, labels, query, *, way):
        return query[..., :way] * torch.nan

    features = FEATURES.index_fill(0, torch.tensor(0), torch.nan)  # which no episode reads
    sampler = VariableSampler(LABELS, shot=(1, 5), classes=range(1, 12))
    with pytest.raises(InputError, match="broken gave NaN in episode 0"):
        evaluate(features, sampler, episodes=3, head=broken)


def test_a_head_may_give_whole_numbers():
    def votes(support, labels, query, *, way):
        return (nn.PrototypeHead()(support, labels, query, way=way).clamp(min=-1e3) * 1e4).long()

    found, wanted = (evaluate(FEATURES, SAMPLER, episodes=9, head=h) for h in (votes, "prototype"))
    assert torch.equal(found.accuracies, wanted.accuracies)


def test_a_small_class_gives_what_it_has_and_the_total_stays():
    batch = VariableSampler(LABELS[:240], dirichlet=1e-4).sample(0, 50)  # 20 rows a class
    assert (counts(batch.query_labels) == 15).all()
    even = VariableSampler(LABELS, way=3, queries=8).sample(0, 1)
    assert counts(even.query_labels, 3).tolist() == [[3, 3, 2]]


def test_an_episode_keeps_to_one_group():
    groups = torch.where(LABELS < 4, 0, 1 + torch.arange(1200) // 600)  # two share their classes
    sampler = VariableSampler(LABELS, way=3, queries=9, groups=groups, classes=range(1, 12))
    batch = sampler.sample(0, 600)
    drawn = groups[torch.cat([batch.support, batch.query], 1)]
    assert (drawn == drawn[:, :1]).all() and is_uniform(drawn[:, 0], 3)
    assert torch.equal(LABELS[batch.query], batch.classes.gather(1, batch.query_labels))
    assert batch.classes.min() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"way": (5, 3)}, "high end of way"),
        ({"shot": (1, 2, 3)}, r"a number or \(low, high\)"),
        ({"way": 10, "unseen": 3}, "needs 13 classes"),
        ({"shot": (1, 90)}, "class 0 has 100 rows"),
        ({"dirichlet": 0}, "must be a positive number"),
        ({"dirichlet": "2"}, "dirichlet must be"),
        ({"groups": [0, 1]}, "1200 labels, but `groups=` has 2"),
        ({"groups": LABELS // 8}, "in group 1, way 5 needs 5 classes"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        VariableSampler(LABELS, **options)


@pytest.mark.parametrize(
    ("name", "head"), [("ridge", nn.RidgeHead(lam=1.0)), ("soft-kmeans", nn.SoftKMeansHead())]
)
def test_accuracy_and_auroc_are_those_of_each_episode_alone(name, head):
    result = evaluate(FEATURES, SAMPLER, episodes=12, head=name, batch_size=5)
    for i, (_, support, labels, query, truth) in enumerate(
        zip(*SAMPLER.sample(0, 12), strict=True)
    ):
        logits = head(FEATURES[support[labels >= 0]], labels[labels >= 0], FEATURES[query])
        best, chosen = logits.detach().max(1)
        seen, unseen = best[truth >= 0], best[truth < 0]
        wins = stats.mannwhitneyu(seen, unseen, method="asymptotic").statistic
        assert result.accuracies[i] == pytest.approx((chosen == truth).sum() / len(seen))
        assert result.aurocs[i] == pytest.approx(wins / len(seen) / len(unseen))
    assert result.auroc == pytest.approx(result.aurocs.mean())


def test_a_model_gets_the_batch_and_its_absent_columns_are_ignored():
    def model(batch):
        logits = (LABELS[batch.query][..., None] == batch.classes[:, None]).float()
        return logits.masked_fill(batch.classes[:, None] < 0, torch.nan)

    result = evaluate(model, SAMPLER, episodes=20)
    assert result.mean == result.auroc == 1
    assert evaluate(FEATURES, VariableSampler(LABELS), episodes=2).auroc is None


def test_a_journal_cut_anywhere_gives_the_same_aurocs(tmp_path):
    whole, journal = evaluate(FEATURES, SAMPLER, episodes=20), Journal(tmp_path / "run", "key")
    evaluate(FEATURES, SAMPLER, episodes=12, journal=journal)
    journal.path.write_bytes(journal.path.read_bytes()[:-4])
    done = []
    resumed = evaluate(
        FEATURES, SAMPLER, episodes=20, batch_size=5, journal=journal, progress=done.append
    )
    assert done == [15, 20] and torch.equal(resumed.aurocs, whole.aurocs)
    assert torch.equal(journal.read(aurocs=True), torch.stack([whole.accuracies, whole.aurocs], 1))


def test_episodes_drawn_ahead_are_those_of_a_new_sampler_and_its_callers_own():
    sampler = VariableSampler(LABELS, **UNEVEN)
    for start, count in [(0, 2), (2, 2), (3, 1), (3, 1), (900, 5), (1, 4000), (901, 0)]:
        batch = sampler.sample(start, count)
        assert all(map(torch.equal, batch, VariableSampler(LABELS, **UNEVEN).sample(start, count)))
        batch.support.zero_()
    halves = [each.halves(0)[0] for each in (sampler, VariableSampler(LABELS, **UNEVEN))]
    assert all(map(torch.equal, *(half.sample(901, 2) for half in halves)))


def test_a_subclass_of_a_sampler_is_scored_on_the_episodes_that_it_gives():
    class Later(EpisodeSampler):
        def sample(self, start, count):
            return super().sample(start + 7, count)

    wanted = evaluate(FEATURES, EpisodeSampler(LABELS), start=7, episodes=20).accuracies
    assert torch.equal(evaluate(FEATURES, Later(LABELS), episodes=20).accuracies, wanted)
