import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.torch import save

from fastfs import EpisodeSampler, InputError, evaluate
from fastfs.episodes import Schedule, train
from fastfs.episodes.resume import Checkpoint, Journal, remove_checkpoint

FIXTURES = Path(__file__).parent / "fixtures"
SAMPLER = EpisodeSampler(torch.arange(60) % 6, way=3, shot=2, query=4)
FEATURES = torch.arange(480.0).square().sin().view(60, 8)
SEEDED = settings(max_examples=30, derandomize=True, deadline=None, database=None)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)
TENSORS = arrays.arrays(
    st.sampled_from(["float16", "float32", "float64", "int64", "uint8", "bool"]),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
).map(torch.from_numpy)


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(8))

    def forward(self, batch):
        means = FEATURES[batch.support].unflatten(1, (3, 2)).mean(2)
        return (FEATURES[batch.query] * self.scale) @ means.mT


def test_a_journal_cut_anywhere_gives_the_same_accuracies(tmp_path):
    whole, journal = evaluate(FEATURES, SAMPLER, episodes=50), Journal(tmp_path / "run", "key")
    evaluate(FEATURES, SAMPLER, episodes=30, journal=journal)
    journal.path.write_bytes(journal.path.read_bytes()[:-6])
    done = []
    resumed = evaluate(
        FEATURES, SAMPLER, episodes=50, batch_size=10, journal=journal, progress=done.append
    )
    assert done == [30, 40, 50] and torch.equal(resumed.accuracies, whole.accuracies)
    assert torch.equal(journal.read(), whole.accuracies)


@pytest.mark.parametrize("content", [b"my notes", b"fastfs accuracies 1 other\n"])
def test_another_file_is_not_taken_for_the_journal_or_replaced(tmp_path, content):
    (tmp_path / "run").write_bytes(content)
    with pytest.raises(InputError, match="not a checkpoint of this evaluation"):
        evaluate(FEATURES, SAMPLER, journal=Journal(tmp_path / "run", "key"))
    with pytest.raises(InputError, match="not a checkpoint of this evaluation"):
        Journal(tmp_path / "run", "key").write(0, torch.ones(1))
    assert (tmp_path / "run").read_bytes() == content


@pytest.mark.parametrize(
    "content",
    [b"my notes", save({"mine": FEATURES}), save({"mine": FEATURES}, {"run": "1 a"})],
    ids=["text", "weights", "weights with notes"],
)
def test_another_file_is_not_replaced_or_removed_as_a_checkpoint(tmp_path, content):
    (path := tmp_path / "run").write_bytes(content)
    with pytest.raises(InputError, match="not written by fastfs"):
        train(Scaled(), SAMPLER, SAMPLER, checkpoint=Checkpoint(str(path), "key"))
    with pytest.raises(InputError, match="not written by fastfs"):
        Checkpoint(path, "key").save({}, {})
    remove_checkpoint(path)
    assert path.read_bytes() == content


def test_an_empty_file_or_another_runs_checkpoint_is_replaced(tmp_path):
    (path := tmp_path / "run").touch()
    for key in ("one", "other"):
        Checkpoint(path, key).save({"key": key}, {})
        assert Checkpoint(path, key).load() == ({"key": key}, {})
    remove_checkpoint(path)
    assert not path.exists()


def test_a_checkpoint_of_other_settings_or_a_damaged_one_is_not_resumed(tmp_path, caplog):
    Checkpoint(tmp_path / "run", "key").save({}, {"x": torch.ones(1)})
    assert Checkpoint(tmp_path / "run", "other").load() is None
    (tmp_path / "run").write_bytes(b"cut")
    assert Checkpoint(tmp_path / "run", "key").load() is None
    assert "other settings" in caplog.text and "cannot be read" in caplog.text


def test_files_of_version_1_still_resume(tmp_path):
    assert Journal(FIXTURES / "v1.accuracies", "key").read().tolist() == [0.25, 1.0]
    saved = Checkpoint(Path(shutil.copy(FIXTURES / "v1.safetensors", tmp_path)), "key")
    steps, schedule = [], Schedule(max_steps=6, validate_every=2, validation_episodes=4)
    options = {"schedule": schedule, "progress": lambda report: steps.append(report.steps)}
    train(Scaled(), SAMPLER, SAMPLER, checkpoint=saved, **options)
    assert steps == [4, 6]
    train(Scaled(), SAMPLER, SAMPLER, checkpoint=Checkpoint(tmp_path / "new", "key"), **options)
    torch.testing.assert_close(saved.load()[1], Checkpoint(tmp_path / "new", "key").load()[1])


def test_a_journal_of_version_2_holds_aurocs():
    journal = Journal(FIXTURES / "v2.accuracies", "key")
    assert journal.read(aurocs=True).tolist() == [[0.25, 0.5], [1.0, 0.75]]
    with pytest.raises(InputError, match="not a checkpoint of this evaluation"):
        journal.read()


@SEEDED
@given(st.text(), st.lists(st.lists(st.floats(width=32), max_size=4), max_size=4))
def test_a_journal_is_read_back_whole(tmp_path_factory, key, batches):
    journal, written = Journal(tmp_path_factory.mktemp("journal") / "run", key), torch.empty(0)
    assert len(journal.read()) == 0
    for batch in map(torch.tensor, batches):
        journal.write(len(written), batch)
        written = torch.cat([written, batch])
    torch.testing.assert_close(journal.read(), written, rtol=0, atol=0, equal_nan=True)


@SEEDED
@given(st.text(), st.dictionaries(st.text(), JSON), st.dictionaries(st.text(), TENSORS, max_size=3))
def test_a_checkpoint_is_read_back_whole(tmp_path_factory, key, state, tensors):
    checkpoint = Checkpoint(tmp_path_factory.mktemp("checkpoint") / "run", key, settings=state)
    checkpoint.save(state, tensors)
    notes, read = checkpoint.load()
    assert notes == state
    torch.testing.assert_close(read, tensors, rtol=0, atol=0, equal_nan=True)
