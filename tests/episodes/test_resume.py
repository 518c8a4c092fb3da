import shutil
from pathlib import Path

import pytest
import torch

from fastfs import EpisodeSampler, InputError, evaluate
from fastfs.episodes import Schedule, train
from fastfs.episodes.resume import Checkpoint, Journal

FIXTURES = Path(__file__).parent / "fixtures"
SAMPLER = EpisodeSampler(torch.arange(60) % 6, way=3, shot=2, query=4)
FEATURES = torch.arange(480.0).square().sin().view(60, 8)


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
    assert (tmp_path / "run").read_bytes() == content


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
