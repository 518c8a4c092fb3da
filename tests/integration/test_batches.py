"""EpisodeBatchSampler in a DataLoader."""

import pickle
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from fastfs import EpisodeBatchSampler, EpisodeSampler, InputError

LABELS = torch.arange(80) % 8
SIZES = {"way": 3, "shot": 2, "query": 1}
SAMPLER = EpisodeSampler(LABELS, **SIZES)


def episodes(start, count):
    batch = SAMPLER.sample(start, count)
    return torch.cat([batch.support, batch.query], 1).tolist()


def unpack(batches):
    return [episode for batch in batches for episode in torch.as_tensor(batch).view(-1, 9).tolist()]


def test_images_come_apart_by_episode():
    images, batches = torch.randn(80, 3, 2, 2), EpisodeBatchSampler(SAMPLER, 5, batch_size=2)
    loader = DataLoader(TensorDataset(images, LABELS), batch_sampler=batches)
    parts = [batches.split(loaded) for loaded, _ in loader]
    support, support_labels, query, query_labels = map(torch.cat, zip(*parts, strict=True))
    drawn = SAMPLER.sample(0, 5)
    assert len(loader) == len(parts) == 3
    assert support.equal(images[drawn.support]) and query.equal(images[drawn.query])
    assert drawn.classes.gather(1, support_labels).equal(LABELS[drawn.support])
    assert drawn.classes.gather(1, query_labels).equal(LABELS[drawn.query])


def test_epochs_differ_unless_repeated():
    fresh, same = EpisodeBatchSampler(SAMPLER, 4), EpisodeBatchSampler(SAMPLER, 4, repeat=True)
    assert unpack(fresh) + unpack(fresh) == episodes(0, 8)
    next(iter(fresh)), next(iter(same))  # a loop that is left early
    assert unpack(fresh) == episodes(12, 4)
    fresh.set_epoch(1), same.set_epoch(1)
    assert unpack(fresh) == episodes(4, 4)
    assert unpack(same) == unpack(same) == episodes(0, 4)


def test_ranks_share_an_epoch_equally():
    shards = [
        EpisodeBatchSampler(SAMPLER, 15, batch_size=2, rank=r, world_size=3) for r in range(3)
    ]
    steps = list(zip(*shards, strict=True))
    assert len(steps) == len(shards[0]) == 3
    assert unpack(batch for step in steps for batch in step) == episodes(0, 15)
    assert shards[0].state_dict() == shards[2].state_dict()
    with pytest.raises(InputError, match="11 episodes cannot be shared equally among 2 ranks"):
        list(EpisodeBatchSampler(SAMPLER, 11, rank=0, world_size=2))


@pytest.mark.parametrize("done", [0, 2, 4])
def test_resuming_continues_the_stream(done):
    first = EpisodeBatchSampler(SAMPLER, 7, batch_size=2)
    seen = unpack(first) + unpack(islice(first, done))
    resumed = pickle.loads(pickle.dumps(EpisodeBatchSampler(SAMPLER, 7, batch_size=3)))
    resumed.load_state_dict(first.state_dict())
    resumed.set_epoch(len(seen) // 7)
    seen += unpack(resumed)
    assert seen == episodes(0, 21 if done == 4 else 14)


@pytest.mark.parametrize(("method", "workers"), [("fork", 4), ("spawn", 1)])
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_resuming_a_loader_whose_workers_read_ahead(method, workers):
    batches, resumed = EpisodeBatchSampler(SAMPLER, 12), EpisodeBatchSampler(SAMPLER, 12)
    loader = DataLoader(
        range(80), batch_sampler=batches, num_workers=workers, multiprocessing_context=method
    )
    seen = unpack(islice(loader, 5))
    resumed.load_state_dict(batches.state_dict(consumed=5))
    assert seen + unpack(resumed) == episodes(0, 12)


def test_a_state_of_version_1_loads():
    batches = EpisodeBatchSampler(SAMPLER, 12)
    versions = {"format_version": 1, "stream_version": 1}
    batches.load_state_dict(
        {
            **versions,
            **SIZES,
            "labels_checksum": 3019026398,
            "episodes": 12,
            "seed": 0,
            "position": 17,
        }
    )
    assert unpack(batches) == episodes(17, 7)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (EpisodeSampler(LABELS, **SIZES, seed=1), "seed is 1, not 0"),
        (EpisodeSampler(LABELS.roll(1), **SIZES), "labels_checksum"),
    ],
)
def test_the_state_of_other_episodes_is_refused(other, cause):
    with pytest.raises(InputError, match=cause):
        EpisodeBatchSampler(SAMPLER, 4).load_state_dict(EpisodeBatchSampler(other, 4).state_dict())


def test_bad_arguments():
    with pytest.raises(InputError, match="both rank and world_size"):
        EpisodeBatchSampler(SAMPLER, 4, rank=1)
    with pytest.raises(InputError, match="world_size must be"):
        EpisodeBatchSampler(SAMPLER, 4, rank=2, world_size=2)
    with pytest.raises(InputError, match="an episode has 9 rows"):
        EpisodeBatchSampler(SAMPLER, 4).split(torch.ones(10, 2))
