"""A training step neither waits for the GPU nor pads to the longest document. No GPU needed."""

import pytest
import torch
from gpu.watching import watching
from oracles import offsets_of
from topics import write_topics

import fastfs
from fastfs import text
from fastfs.classify import EmbeddedCorpus, Signatures, SourcePool
from fastfs.episodes import EpisodeBatch
from fastfs.episodes.training import training_step
from fastfs.episodes.training.optimizers import Adam
from fastfs.methods.baselines.cnn import Convolution
from fastfs.methods.composed import Composed
from fastfs.methods.inputs import Inputs
from fastfs.methods.registry import LEARNERS, REPRESENTATIONS, Method
from fastfs.nn import RidgeHead
from fastfs.oov import HiCE, HiCEConfig
from fastfs.oov.hice.synthetic import spellings_of, synthetic_episodes
from fastfs.oov.hice.targets import Draws
from fastfs.oov.hice.training import Recipe, batch_at

LABELS = torch.arange(3000) % 10
METHODS = [name for name, each in REPRESENTATIONS.items() if each.reads == ("vectors",)]
METHODS += [f"cnn+{name}" for name in LEARNERS]


def watched_step(model, batch):
    model, batch = model.to("meta").train(), EpisodeBatch(*(part.to("meta") for part in batch))
    optimizer = Adam(model, 1e-3)
    optimizer.step = lambda: None  # fused Adam takes no meta tensors
    with watching() as watch:
        training_step(model, optimizer, batch)
    return watch


def test_the_watch_sees_waits_and_memory():
    values, places = torch.empty(1000, device="meta"), torch.tensor([1, 2])
    with watching() as watch:
        values[places], places.to("meta"), torch.tensor([1], device="meta")
        places.to("meta", non_blocking=True)
        assert (len(watch.waits), watch.uploads) == (3, 1)
        for _ in range(5):
            values + 1
        assert watch.peak == 4000
        with pytest.raises(RuntimeError, match="meta"):
            values.sum().item()


@pytest.mark.parametrize("name", METHODS)
def test_no_method_waits_in_a_training_step(name, tmp_path):
    documents = text.read_documents(write_topics(tmp_path) / "data.jsonl")
    inputs, classes = Inputs(documents, text.open_vectors(tmp_path / "vectors.txt")), [*range(15)]
    method, source = Method.parse(name), SourcePool.count(inputs.corpus, documents.labels, classes)
    model = method.build(inputs, source, method.options(inputs, {}), way=5, classes=classes)
    batch = fastfs.EpisodeSampler(documents.labels, query=3).sample(0, 2)
    watch = watched_step(model, batch)
    assert (watch.waits, watch.uploads) == ([], 0)


@pytest.mark.parametrize(
    ("options", "uploads"),  # contexts, rivals, and the characters or the n-grams' rows and weights
    [({}, 4), ({"ngrams": False}, 3), ({"morphology": "gate"}, 3), ({"morphology": "none"}, 2)],
)
def test_hice_sends_its_indices_without_waiting(options, uploads):
    episodes = synthetic_episodes(50, Draws(batch=4))
    words = [f"{word}s" for word in spellings_of(episodes, 50)]
    model = HiCE(torch.ones(50, 8), HiCEConfig(**options), words=words).to("meta")
    with watching() as watch:
        batch = batch_at(model, episodes, 0)
        Recipe().objective(model(batch.contexts), batch, model.table).backward()
    assert watch.waits == []
    assert watch.uploads == uploads


def corpus_of(lengths):
    offsets = offsets_of(lengths)
    words = text.Corpus([f"w{i}" for i in range(50)], torch.arange(int(offsets[-1])) % 50, offsets)
    return EmbeddedCorpus(words, torch.ones(50, 300), spans=torch.zeros(len(lengths), 4).long())


MODELS = {
    "signatures": lambda corpus: Signatures(corpus, SourcePool.count(corpus, LABELS, range(10))),
    "cnn": lambda corpus: Composed(Convolution(corpus, positions=True), lambda _: RidgeHead()),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_long_document_does_not_pad_the_others(name):
    batch = fastfs.EpisodeSampler(LABELS).sample(0, 32)
    even, uneven = (
        watched_step(MODELS[name](corpus_of([first] + [12] * 2999)), batch) for first in (12, 500)
    )
    assert even.peak > 32 * 150 * 12 * 1200  # the biLSTM's saved steps, or the tokens' vectors
    assert uneven.peak < 1.6 * even.peak  # room for 500 tokens twice among 150 documents
    assert not uneven.waits


@pytest.mark.parametrize("documents", [1, 2, 5, 8, 9, 20])
def test_there_is_room_for_the_longest_documents_twice(documents):
    corpus, rows = corpus_of([3, 40, 0, 7]), torch.tensor([1, 1, 3, 3, 0, 0, 2, 2] + [1] * 12)
    needed = len(corpus.gather(rows[:documents])[0])
    assert len(corpus.to("meta").gather(rows[:documents].to("meta"))[0]) >= needed


def test_the_cnn_spreads_padding_over_rows_and_it_changes_nothing(monkeypatch):
    torch.manual_seed(0)
    corpus, rows = corpus_of([3, 40, 0, 7]), torch.tensor([[0, 2, 3, 0]])
    cnn, (ids, offsets) = Convolution(corpus, positions=True), corpus.gather(rows)
    want, scatter, targets = cnn(rows), torch.Tensor.scatter_reduce, []

    def recording(floor, dim, index, *rest):
        targets.append(index[:, 0])
        return scatter(floor, dim, index, *rest)

    monkeypatch.setattr(corpus, "gather", lambda _: (torch.cat([ids, ids.new_zeros(40)]), offsets))
    monkeypatch.setattr(torch.Tensor, "scatter_reduce", recording)
    torch.testing.assert_close(cnn(rows), want)
    assert targets[0].bincount().max() == 10
