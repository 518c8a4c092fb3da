import shutil
from dataclasses import replace
from pathlib import Path

import oov_toy as toy
import pytest
import torch

from fastfs import InputError, oov
from fastfs.oov.hice.checkpoints import FOLDER

FIXTURES = Path(__file__).parent / "fixtures"
DROPPING = replace(toy.TINY, dropout=0.2)
GIVEN = {"vectors": FIXTURES / "model-v1" / "vectors"}


def as_in_the_fixtures(**options):
    """The run that the stored checkpoints were taken from, at step 2."""
    texts = (FIXTURES / "corpus.txt").read_text(encoding="utf-8").splitlines()
    config = oov.HiCEConfig(radius=2, morphology="none")
    settings = {"max_steps": 4, "batch": 8, "rate": 1e-2, "checkpoint_every": 2}
    return oov.train(texts, config=config, **settings | options)


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    options = {"config": DROPPING, "out": tmp_path, "checkpoint_every": 2}
    with pytest.raises(KeyboardInterrupt):
        toy.train(**options, progress=toy.interrupt_at(5))
    with pytest.raises(InputError, match="differs in batch"):
        toy.train(**options, batch=5)
    steps, state = [], torch.get_rng_state()
    resumed = toy.train(**options, progress=lambda step, note: steps.append(step))
    assert steps == [5, 6] and torch.equal(state, torch.get_rng_state())
    assert toy.same_weights(resumed, toy.train(config=DROPPING, checkpoint_every=2))
    assert not (tmp_path / FOLDER).exists()


def test_a_run_that_failed_before_its_first_checkpoint_does_not_bar_another(tmp_path):
    with pytest.raises(InputError, match="diverged"):
        toy.train(out=tmp_path, rate=1e30)
    assert toy.train(out=tmp_path).provenance.history.step == 6


@pytest.mark.parametrize("stored", ["checkpoint-v1", "checkpoint-v2"])
def test_a_stored_checkpoint_resumes_to_the_unbroken_runs_loss(tmp_path, stored):
    shutil.copytree(FIXTURES / stored, tmp_path / FOLDER)
    with pytest.raises(InputError, match="differs in rate"):
        as_in_the_fixtures(**GIVEN, out=tmp_path, rate=1)
    steps = []
    resumed = as_in_the_fixtures(**GIVEN, out=tmp_path, progress=lambda n, _: steps.append(n))
    assert steps == [3, 4] and not (tmp_path / FOLDER).exists()
    unbroken = as_in_the_fixtures(**GIVEN)
    assert resumed.provenance.history.best_loss == pytest.approx(
        unbroken.provenance.history.best_loss, rel=1e-4
    )


def test_a_run_from_before_the_ngrams_resumes_with_its_character_network(tmp_path, monkeypatch):
    options = {"out": tmp_path, "checkpoint_every": 2}
    earlier = replace(toy.TINY, ngrams=False)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("fastfs.oov.hice.fitting.asdict", lambda settings: {})
        toy.train(config=earlier, **options, progress=toy.interrupt_at(3))
    with pytest.raises(KeyboardInterrupt):  # by now the checkpoint records its choice
        toy.train(**options, progress=toy.interrupt_at(5))
    assert toy.same_weights(toy.train(**options), toy.train(config=earlier, checkpoint_every=2))


def test_version_1_keeps_its_skip_gram_vectors(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "skip-gram-v1", tmp_path / FOLDER)
    monkeypatch.delattr("fastfs.oov.pretrain.skip_gram")
    with pytest.raises(InputError, match="differs in dim"):
        as_in_the_fixtures(dim=3, out=tmp_path)
    steps = []
    as_in_the_fixtures(dim=2, out=tmp_path, progress=lambda step, note: steps.append(step))
    assert steps == [3, 4] and not (tmp_path / FOLDER).exists()


def test_a_users_files_in_the_checkpoint_folder_stay(tmp_path):
    (tmp_path / FOLDER).mkdir()
    (tmp_path / FOLDER / "notes").write_text("mine")
    toy.train(out=tmp_path, checkpoint_every=2)
    assert [path.name for path in (tmp_path / FOLDER).iterdir()] == ["notes"]


@pytest.mark.parametrize(
    "name", [FOLDER, f"{FOLDER}/training.safetensors", f"{FOLDER}/config.json"]
)
def test_a_users_file_in_a_checkpoints_place_is_refused_before_training(tmp_path, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("{}")
    with pytest.raises(InputError, match=FOLDER):
        toy.train(out=tmp_path, progress=lambda *_: pytest.fail("training began"))
    assert path.read_text() == "{}"


@pytest.mark.parametrize("step", [1, 5])
def test_an_interrupt_leaves_a_finished_model(tmp_path, step):
    finished = toy.train(out=tmp_path)
    options = {"out": tmp_path, "progress": toy.interrupt_at(step), "max_steps": 6}
    options["overwrite"] = True
    with pytest.raises(KeyboardInterrupt):
        toy.train(vectors=toy.vectors(seed=1), checkpoint_every=2, **options)
    with pytest.raises(KeyboardInterrupt):
        oov.adapt(finished, toy.shifted_corpus(), method="finetune", **options)
    assert toy.same_weights(oov.Embedder.load(tmp_path), finished)


def test_a_finished_model_is_replaced_only_with_overwrite(tmp_path):
    first = toy.train(out=tmp_path)
    with pytest.raises(InputError, match="holds a finished model"):
        toy.train(out=tmp_path, seed=1)
    with pytest.raises(InputError, match="holds a finished model"):
        oov.adapt(first, toy.shifted_corpus(), out=tmp_path)
    assert toy.same_weights(oov.Embedder.load(tmp_path), first)
    second = toy.train(out=tmp_path, seed=1, overwrite=True)
    assert toy.same_weights(oov.Embedder.load(tmp_path), second)
