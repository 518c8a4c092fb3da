"""ListSampler, and `evaluate` on its episodes."""

import numpy as np
import pytest
import torch

from fastfs import EpisodeSampler, InputError, ListSampler, VariableSampler, evaluate

LABELS = torch.arange(120) % 6
FEATURES = torch.randn(120, 8, generator=torch.Generator().manual_seed(0)) + torch.eye(8)[LABELS]
EVEN = EpisodeSampler(LABELS, way=3, shot=2, query=4)
UNEVEN = VariableSampler(LABELS, way=(2, 4), shot=(1, 3), queries=9, dirichlet=1, unseen=1)
GOOD = {"support": [[0], [1]], "query": [[6, 12], [7]]}


@pytest.mark.parametrize("sampler", [EVEN, UNEVEN], ids=["even", "uneven"])
def test_a_samplers_episodes_come_back_as_they_were(sampler):
    listed = ListSampler(LABELS, sampler.described(0, 1200))
    assert type(listed.sample(0, 1)) is type(sampler.sample(0, 1))
    assert all(map(torch.equal, listed.sample(5, 1000), sampler.sample(5, 1000)))
    found, wanted = evaluate(FEATURES, listed), evaluate(FEATURES, sampler, episodes=1200)
    assert torch.equal(found.accuracies, wanted.accuracies) and found.auroc == wanted.auroc
    assert found.fingerprint == wanted.fingerprint


def test_the_fingerprint_follows_rows_roles_and_classes_but_not_their_order():
    def fingerprint(episode, labels=LABELS):
        return ListSampler(labels, [episode]).fingerprint(0, 1)

    assert fingerprint(GOOD) == "a5fefcf74863671e"  # stored results hold it
    assert fingerprint({"support": np.array([1, 0]), "query": (12, 7, 6)}) == fingerprint(GOOD)
    others = [
        fingerprint({"support": [6, 1], "query": [0, 12, 7]}),
        fingerprint({"support": [0, 1], "query": [6, 18, 7]}),
        fingerprint(GOOD | {"unseen": [2]}),
        fingerprint(
            {"support": [0, 1], "query": [6, 12, 7]}, LABELS.index_fill(0, torch.tensor(12), 1)
        ),
    ]
    assert len({fingerprint(GOOD), *others}) == 5


@pytest.mark.parametrize("head", ["ridge", "prototype", "soft-kmeans"])
def test_episodes_of_different_lengths_score_as_they_do_alone(head):
    episodes = [GOOD, GOOD | {"unseen": [2, 3]}, *EVEN.described(0, 2), GOOD]
    found = evaluate(FEATURES, ListSampler(LABELS, episodes), head=head, predictions=True)
    for place, episode in enumerate(episodes):
        alone = evaluate(FEATURES, ListSampler(LABELS, [episode]), head=head, predictions=True)
        (predicted,) = alone.predictions.tolist()
        assert found.predictions[place].tolist() == predicted + [-1] * (12 - len(predicted))
        assert found.accuracies[place] == alone.mean
        assert found.auroc == alone.auroc or place != 1


def test_a_model_never_gets_padded_queries():
    def model(batch):
        assert (batch.query >= 0).all()
        return LABELS[batch.query][..., None] == batch.classes[:, None]

    assert evaluate(model, ListSampler(LABELS, [GOOD, *EVEN.described(0, 2)])).mean == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": [[0], [7]]}, "row 0 is in both the support and the queries"),
        ({"query": [6, 7, 6]}, "row 6 is listed twice"),
        ({"query": [120]}, "row 120 is not a row of the data: they run from 0 to 119"),
        ({"support": [0, -1]}, "support row -1 is not a row"),
        ({"query": [6.0]}, "whole row numbers, but has 6.0"),
        ({"query": [True]}, "whole row numbers"),
        ({"query": "6"}, "expected a list"),
        ({"query": []}, "no query rows"),
        ({"query": [6, 8]}, 'row 8 has the label 2, which no support row has.*"unseen"'),
        ({"unseen": [18]}, "unseen row 18 has the label 0, which the support has too"),
        ({"query": [[7], [6]]}, "row 7 has the label 1, but is listed with the class 0"),
        ({"support": [[0, 2], [1]]}, "row 2 has the label 2, but is listed with the class 0"),
        ({"support": [[0], [1], [18]]}, "has 3 lists, for 2 classes"),
        ({"classes": [0, 2]}, "is the list for other data"),
    ],
)
def test_a_bad_episode_is_named(change, message):
    with pytest.raises(InputError, match=f"episode 1: .*{message}"):
        ListSampler(LABELS, [GOOD, GOOD | change])


def test_a_list_has_no_more_episodes_and_no_other_rows():
    with pytest.raises(InputError, match="no episodes"):
        ListSampler(LABELS, [])
    with pytest.raises(InputError, match="has 1 episodes, not 1,000"):
        evaluate(FEATURES, ListSampler(LABELS, [GOOD]), episodes=1000)
    with pytest.raises(InputError, match="fixed rows"):
        evaluate(FEATURES, ListSampler(LABELS, [GOOD]), resamples=5)


def test_the_first_bad_episode_is_named_whatever_its_fault():
    episodes = [GOOD, GOOD | {"unseen": [18]}, GOOD | {"query": [120]}, GOOD | {"query": "6"}]
    with pytest.raises(InputError, match="episode 1: unseen row 18"):
        ListSampler(LABELS, episodes)
    with pytest.raises(InputError, match=f"episode 0: query row {10**30} is not a row"):
        ListSampler(LABELS, [GOOD | {"query": [10**30]}])
