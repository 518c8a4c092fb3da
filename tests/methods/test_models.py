"""Every model by name: training, saving, and evaluation's short cuts."""

import dataclasses
from itertools import product

import pytest
import torch
from topics import write_topics

from fastfs import InputError, evaluate, text
from fastfs.classify import Task, TrainedModel
from fastfs.episodes import EpisodeBatch, Schedule
from fastfs.methods import registry
from fastfs.methods.composed import Composed, Fixed
from fastfs.methods.registry import Method

TASK = Task(shot=3, query=5)
LEARNERS = ("nearest", "finetune", "proto", "maml", "ridge")
MODELS = [
    *map("+".join, product(("avg", "idf", "cnn"), LEARNERS)),
    *("avg+prototype", "avg+fomaml", "signatures+proto", "signatures-paper", "signatures-plus"),
    *(f"signatures-{ablation}" for ablation in ("no-s", "no-t", "mlp", "words")),
]


@pytest.fixture(scope="module")
def topics(tmp_path_factory):
    folder = write_topics(tmp_path_factory.mktemp("topics"))
    return (
        text.read_documents(folder / "data.jsonl"),
        text.read_split(folder / "splits.json"),
        text.open_vectors(folder / "vectors.txt"),
    )


def trained(topics, model, steps=3, **schedule):
    schedule = Schedule(max_steps=steps, validation_episodes=10, **schedule)
    return TrainedModel.train(*topics, model=model, task=TASK, schedule=schedule)


def sampler_of(topics):
    return TASK.sampler(*topics[:2], "test", 0)


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_scores_other_text_as_the_trained_one_does(topics, name, tmp_path):
    model, module = trained(topics, name)
    model.save(tmp_path)
    documents, sampler = topics[0], sampler_of(topics)
    # The test classes alone, backwards: other word ids, and no source pool to count.
    kept = (documents.labels >= 10).nonzero().flatten().flip(0)
    other = dataclasses.replace(
        documents,
        texts=[documents.texts[i] for i in kept],
        raw=[documents.raw[i] for i in kept],
        labels=documents.labels[kept],
    )
    place = torch.zeros(len(documents), dtype=torch.int64).index_put((kept,), torch.arange(100))
    batch = sampler.sample(0, 12)
    moved = EpisodeBatch(batch.classes, place[batch.support], place[batch.query])
    with torch.no_grad():
        again = TrainedModel.load(tmp_path).bind(other)(moved)
        torch.testing.assert_close(again, module(batch), rtol=1e-4, atol=1e-4)
    short_cut = evaluate(module, sampler, episodes=12)
    plain = evaluate(lambda batch: module(batch), sampler, episodes=12)
    assert torch.equal(short_cut.accuracies, plain.accuracies)


@pytest.mark.parametrize("name", ["signatures", "signatures-paper", "signatures-plus"])
def test_logits_do_not_depend_by_one_bit_on_the_batch(topics, name):
    module, sampler = trained(topics, name)[1], sampler_of(topics)
    with torch.no_grad():
        whole = module(sampler.sample(0, 21))
        for size in (1, 7):
            parts = [module(sampler.sample(start, size)) for start in range(0, 21, size)]
            assert torch.equal(torch.cat(parts), whole)


def test_signatures_plus_classifies_each_query_alone(topics):
    module, batch = trained(topics, "signatures-plus")[1], sampler_of(topics).sample(0, 2)
    others = batch._replace(query=torch.cat([batch.query[:, :1], batch.query[:, 1:] // 2], 1))
    assert torch.equal(module(others)[:, 0], module(batch)[:, 0])


@pytest.mark.parametrize("name", ["cnn+finetune", "avg+maml"])
def test_training_raises_accuracy_on_new_classes(topics, name):
    before, after = (
        evaluate(trained(topics, name, steps)[1], sampler_of(topics), episodes=50).mean
        for steps in (0, 40)
    )
    assert after > before + 0.01


@pytest.mark.parametrize("name", ["signatures", "signatures-plus", "cnn+ridge"])
def test_relation_data_gets_position_features(topics, name):
    documents = dataclasses.replace(topics[0], spans=torch.tensor([0, 0, 1, 2]).repeat(300, 1))
    model, module = trained((documents, *topics[1:]), name)
    swapped = model.bind(dataclasses.replace(documents, spans=documents.spans.roll(2, 1)))
    batch = sampler_of(topics).sample(0, 1)
    assert torch.equal(model.bind(documents)(batch), module(batch))
    assert not torch.allclose(swapped(batch), module(batch))
    with pytest.raises(InputError, match="reads head and tail spans"):
        model.bind(topics[0])


@pytest.mark.parametrize(("name", "ignored"), [("signatures-no-s", 0), ("signatures-no-t", 1)])
def test_an_ablation_ignores_its_statistic_only(topics, name, ignored, monkeypatch):
    module, batch = trained(topics, name)[1], sampler_of(topics).sample(0, 1)
    before, statistics = module(batch), module.statistics
    for column, gain in enumerate(1 + 9 * torch.eye(2)):
        monkeypatch.setattr(module, "statistics", lambda *given, g=gain: statistics(*given) * g)
        assert torch.equal(module(batch), before) == (column == ignored)


def test_names():
    assert Method.parse("IDF + RR").name == Method.parse("idf").name == "idf+ridge"
    assert Method.parse("signatures+rr").name == "signatures"
    for name in ("idf+", "idf+svm", "ridge", "signatures+ft", "signatures-plus+proto"):
        with pytest.raises(InputError):
            Method.parse(name)


def test_maml_refuses_another_way(topics):
    with pytest.raises(InputError, match="trained 5-way cannot take 3"):
        evaluate(
            trained(topics, "avg+maml")[1], Task(way=3, query=5).sampler(*topics[:2], "test", 0)
        )


def test_a_registered_method_is_trained_saved_and_loaded_like_ours(topics, tmp_path, monkeypatch):
    monkeypatch.setitem(registry.REPRESENTATIONS, "signs", None)  # taken out again afterwards

    @registry.register("signs", fixed=True)
    def build(parts):
        return Composed(Fixed(parts.inputs.corpus.means().sign()), parts.head)

    model, module = trained(topics, "signs+proto")
    model.save(tmp_path / "model")
    loaded = TrainedModel.load(tmp_path / "model").bind(topics[0])
    batch = sampler_of(topics).sample(0, 2)
    assert module.representation.table.abs().unique().tolist() == [1]
    assert torch.equal(loaded(batch), module(batch))


def test_the_methods_whose_steps_a_kernel_takes_say_so():
    native = {name for name in registry.REPRESENTATIONS if Method.parse(name).native}
    assert native == {"signatures", "signatures-paper", "signatures-no-s", "signatures-no-t"}
    assert not Method.parse("signatures+nearest").native
