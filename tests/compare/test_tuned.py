"""`tuned` and `signatures-tuned`, on a tiny random encoder."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import processes
import pytest
import torch
import torch.nn.functional as F
from commands import untimed
from fewshot_toy import SENTENCE_MODEL, NamedBagOfWords

from fastfs import InputError, SentenceEncoder, TrainableEncoder, text
from fastfs.classify import Task, TrainedModel
from fastfs.episodes import evaluate
from fastfs.episodes.training.episodic import _Run
from fastfs.methods.settings import head_of
from fastfs.methods.tuned import Tuned

DATA = "data.jsonl --encoder encoder --splits splits.json --query 4 --episodes 10 --max-steps 4"
QUICK = {"max_steps": 4, "validate_every": 2, "validation_episodes": 3, "learning_rate": 0.02}
TASK = Task(shot=2, query=4)


@pytest.fixture
def topics(command, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTFS_CACHE", str(tmp_path / "cache"))
    shutil.copytree(SENTENCE_MODEL, "encoder")
    Path("labels.json").write_text(json.dumps([f"topic{label}word0" for label in range(15)]))
    return text.read_documents("data.jsonl"), text.read_split("splits.json")


@pytest.fixture
def gaining(monkeypatch):
    """Each validation is the best so far, so the latest weights are kept."""
    validate = _Run.validate
    monkeypatch.setattr(_Run, "validate", lambda run: validate(run) or True)


def trained(topics, model="tuned", **more):
    vectors = text.open_vectors("vectors.txt") if "signatures" in model else None
    given = {"encoder": "encoder", "task": TASK, "recipe": QUICK} | more
    return TrainedModel.train(*topics, vectors, model=model, **given)


def noting(monkeypatch, kind, method):
    """Gives a list, which gets the texts of each call of an encoder's `method`."""
    calls, call = [], getattr(kind, method)
    monkeypatch.setattr(kind, method, lambda self, texts: calls.append(texts) or call(self, texts))
    return calls


@pytest.mark.parametrize(
    "model",
    ["tuned", "tuned+nearest+names", "tuned+proto", "tuned+finetune", "signatures-tuned+names"],
)
def test_it_learns_an_update_and_saves_only_that(topics, gaining, model):
    saved, module = trained(topics, model)
    tuned = head_of(module, Tuned)
    assert all(each.any() for each in tuned.encoder.parameters())
    learned = {f"encoder.{name}" for name, _ in tuned.encoder.named_parameters()}
    assert tuned.state_dict().keys() == learned | {"share", "centre"}
    saved.save("model")
    batch = TASK.sampler(*topics, "test", 0).sample(0, 2)
    assert torch.equal(TrainedModel.load("model").bind(topics[0])(batch), module(batch))


def test_testing_encodes_each_text_once_with_the_chosen_share(topics, gaining, monkeypatch):
    module = trained(topics)[1]
    tuned, calls = module.representation, noting(monkeypatch, SentenceEncoder, "encode")
    tuned.share.fill_(0.25)
    samplers = [replace(TASK, shot=shot).sampler(*topics, "test", 0) for shot in (1, 2)]
    found = [evaluate(module, sampler, episodes=20).accuracies for sampler in samplers]
    wanted = {topics[0].raw[row] for row in samplers[0].rows}
    assert Counter(each for call in calls for each in call) == Counter(wanted)
    vectors = F.normalize(tuned.encoder.frozen(0.25).encode(topics[0].raw)) - tuned.centre
    plain = evaluate(F.normalize(vectors), samplers[1], episodes=20, head=module.head)
    assert torch.equal(found[1], plain.accuracies)


def test_training_reads_distinct_openings_of_training_classes(topics, monkeypatch):
    raw = [f"{'abcdefghijklmno'[label]} x y z" for label in topics[0].labels.tolist()]
    documents = replace(topics[0], texts=raw, raw=raw)
    steps = noting(monkeypatch, TrainableEncoder, "forward")
    validations = noting(monkeypatch, SentenceEncoder, "encode")
    trained((documents, topics[1]), head={"opening": 2})
    openings = [f"{letter} x " for letter in "abcdefghij"]
    assert [sorted(each) for each in steps] == [openings[:5]] * 4
    assert {each for call in validations for each in call} == set(openings)


def test_its_loss_gives_each_row_a_turn_as_support(topics):
    module = trained(topics, head={"anchor": 0})[1].train()
    batch = Task(shot=1, query=2).sampler(*topics, "train", 0).sample(0, 2)
    rows = torch.cat([batch.support[..., None], batch.query.unflatten(1, (5, 2))], 2)
    turns = (rows.roll(turn, 2) for turn in range(3))
    turns = [batch._replace(support=each[..., 0], query=each[..., 1:].flatten(1)) for each in turns]
    expected = sum(each.cross_entropy(module(each)) for each in turns) / 3
    torch.testing.assert_close(module.training_loss(batch), expected)


def test_its_loss_counts_the_change_in_the_cosines(topics, gaining):
    def cosines(vectors):
        centred = F.normalize(F.normalize(vectors) - F.normalize(vectors).mean(0))
        return centred @ centred.T

    module = trained(topics, head={"anchor": 3, "opening": 8})[1].train()
    tuned, batch = module.representation, TASK.sampler(*topics, "train", 0).sample(0, 1)
    for each in tuned.parameters():
        each.data.normal_(std=0.2, generator=torch.Generator().manual_seed(0))
    texts = [topics[0].raw[row] for row in torch.cat([batch.support[0], batch.query[0]])]
    texts = tuned.encoder.base.openings(texts, 8)[0]
    drift = F.mse_loss(cosines(tuned.encoder(texts)), cosines(tuned.encoder.base.encode(texts)))
    anchored, tuned.anchor = module.training_loss(batch), 0
    assert drift > 1e-3
    torch.testing.assert_close(anchored - module.training_loss(batch), 3 * drift)


@pytest.mark.parametrize(("scores", "share"), [([5, 5], 0.6), ([5, 4], 0.6), ([1, 2], 1.0)])
def test_the_share_rises_while_validation_gains(topics, gaining, scores, share):
    module = trained(topics)[1]
    tuned = module.representation
    assert module.tune_on_validation(iter(scores).__next__) == max(scores)
    assert tuned.share == share
    texts = [each for each, label in zip(topics[0].raw, topics[0].labels, strict=True) if label < 5]
    texts = tuned.encoder.base.openings(texts, tuned.opening)[0]
    mean = F.normalize(tuned.encoder.frozen(share).encode(texts)).mean(0)
    torch.testing.assert_close(tuned.centre, 0.6 * mean)


def test_beside_signatures_the_encoder_takes_shorter_steps(topics, gaining):
    """Adam's first step moves a weight by the rate."""
    module = trained(topics, "signatures-tuned", recipe=QUICK | {"max_steps": 1})[1]
    ups = [each for name, each in module.tuned.named_parameters() if name.endswith("up")]
    assert max(each.abs().max().item() for each in ups) == pytest.approx(0.02 / 8, rel=0.01)
    assert module.change.abs().max().item() == pytest.approx(0.02, rel=0.01)


def test_an_interrupted_run_ends_as_a_whole_one(topics, gaining):
    def interrupt(report):
        if report.steps == 2:
            raise KeyboardInterrupt

    whole = trained(topics)[0]
    assert trained(topics, checkpoint="run", progress=interrupt)[0].training["interrupted"]
    resumed = trained(topics, checkpoint="run")[0]
    torch.testing.assert_close(resumed.weights, whole.weights, atol=0, rtol=0)


def test_it_takes_uneven_episodes_and_a_given_penalty(topics, gaining):
    task = Task(way=(2, 4), shot=(1, 3), queries=8, dirichlet=2)
    module = trained(topics, "tuned+names", task=task, head={"lam": 0.5, "rank": 2})[1]
    assert evaluate(module, task.sampler(*topics, "test", 0), episodes=4).unsolved == 0
    assert module.model.head.lam.item() == pytest.approx(0.5)
    assert all(len(each) == 2 and each.any() for each in head_of(module, Tuned).parameters())


def test_its_recipe_yields_to_groups_and_to_a_users_head(topics):
    def head(support, labels, query, *, way):
        return query @ support.mT @ F.one_hot(labels, way).float()

    head.recipe = {"learning_rate": 0.01}
    task = Task(way=2, shot=1, query=2, groups=topics[0].labels % 5 < 2)
    training = trained(topics, ("tuned", head), task=task, recipe={"max_steps": 1})[0].training
    assert (training["way"], training["learning_rate"]) == (2, 0.01)


def test_one_training_serves_every_shot(topics, command, monkeypatch):
    steps = noting(monkeypatch, TrainableEncoder, "forward")
    results = command(f"compare {DATA} --model tuned --shot 1,3 --json")["results"]
    assert len(results) == 2 and len(steps) == 4
    assert results[0]["tested_heads"][0]["share"] in (0.6, 1)


@pytest.mark.slow
def test_two_ranks_compare_as_one_does(topics, command, tmp_path):
    line = f"compare {DATA} --model tuned,tuned+names --shot 1,2 --learning-rate 0.02 --json"
    statuses, out = processes.run(line, tmp_path, ranks=2)
    assert statuses == [0, 0]
    assert untimed(json.loads(out)["results"]) == untimed(command(line)["results"])


def test_what_cannot_be_tuned_is_refused(topics):
    with pytest.raises(InputError, match="bag of words cannot be tuned"):
        trained(topics, encoder=NamedBagOfWords())
    with pytest.raises(InputError, match="opening"):
        trained(topics, head={"opening": 0})
