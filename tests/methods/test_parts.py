"""Representations and learners against their plain definitions."""

import math

import pytest
import torch
import torch.nn.functional as F

from fastfs.classify import EmbeddedCorpus, SourcePool
from fastfs.methods.baselines.cnn import Convolution
from fastfs.methods.positions import RelationPositions
from fastfs.nn.learners import MAML, FineTuner
from fastfs.text import Corpus, Tokenizer

TEXTS = ["a b a c d e b", "b", "", "c c a", "e d z b a"]
SPANS = torch.tensor([[1, 2, 5, 5], [0, 0, 0, 0], [0, 0, 0, 0], [2, 2, 0, 0], [0, 0, 3, 4]])


@pytest.fixture
def corpus():
    torch.manual_seed(0)
    words = Corpus.from_texts(TEXTS, Tokenizer())
    return EmbeddedCorpus(words, torch.randn(len(words.words), 6), spans=SPANS)


def test_idf_counts_the_source_pools_documents(corpus):
    source = SourcePool.count(corpus, torch.tensor([0, 0, 0, 0, 1]), [0])
    means = corpus.means(source.inverse_document_frequency(corpus))
    holding = {"e": 1, "d": 1, "z": 0, "b": 2, "a": 2}
    weights = torch.tensor([math.log(5 / (count + 1)) for count in holding.values()])
    vectors = corpus.table[[corpus.words.index(word) for word in holding]]
    torch.testing.assert_close(means[4], weights @ vectors / weights.sum())


def test_positions_are_signed_distances_to_the_spans(corpus):
    positions, rows = RelationPositions(corpus), torch.tensor([3, 2, 0])
    positions.table.data[:] = torch.arange(-40.0, 41)[:, None]
    found = positions(rows, corpus.gather(rows)[1], 10)
    assert found[:, 0].tolist() == [-2, -1, 0, -1, 0, 0, 1, 2, 3, 4]
    assert found[:, 5].tolist() == [0, 1, 2, -5, -4, -3, -2, -1, 0, 1]


@pytest.mark.parametrize("positions", [False, True])
def test_the_cnn_is_conv1d_relu_and_max(corpus, positions):
    cnn, rows = Convolution(corpus, positions=positions), torch.tensor([4, 2, 0, 1, 4])
    expected = []
    for row in rows[:, None]:
        ids, offsets = corpus.gather(row)
        x = corpus.table[ids]
        x = torch.cat([x, cnn.positions(row, offsets, len(ids))], 1) if positions else x
        windows = torch.cat([layer(F.pad(x.T, (0, 5)))[:, : len(ids)] for layer in cnn.layers])
        expected.append(F.pad(windows, (0, 1)).amax(1))
    ours, theirs = cnn(rows), torch.stack(expected)
    torch.testing.assert_close(ours, theirs)
    weights = list(cnn.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), weights) for y in (ours, theirs)))


def test_the_cnn_gives_zeros_where_no_document_has_a_word(corpus):
    assert torch.equal(Convolution(corpus)(torch.tensor([[2, 2]])), torch.zeros(1, 2, 150))


def one_at_a_time(weights, support, labels, query, steps, rate, second_order):
    def mlp(x, w):
        return F.linear(F.linear(x, *w[:2]).relu(), *w[2:])

    for _ in range(steps):
        loss = F.cross_entropy(mlp(support, weights), labels)
        grads = torch.autograd.grad(loss, weights, create_graph=second_order)
        weights = [weight - rate * grad for weight, grad in zip(weights, grads, strict=True)]
    return mlp(query, weights)


@pytest.fixture
def episodes():
    torch.manual_seed(0)
    support, query = (torch.randn(2, n, 7, dtype=torch.float64).requires_grad_() for n in (6, 4))
    return support, torch.arange(6) // 2, query


@pytest.mark.parametrize("second_order", [True, False])
def test_batched_maml_has_the_logits_and_gradients_of_a_loop(episodes, second_order):
    support, labels, query = episodes
    maml = MAML(7, 3, second_order=second_order).double()
    weights = list(maml.parameters())
    ours = maml(support, labels, query, way=3)
    pairs = zip(support, query, strict=True)
    theirs = torch.stack(
        [one_at_a_time(weights, x, labels, z, 10, 0.1, second_order) for x, z in pairs]
    )
    torch.testing.assert_close(ours, theirs)
    leaves = [*weights, query, support]
    grads = (torch.autograd.grad(y.sin().sum(), leaves, allow_unused=True) for y in (ours, theirs))
    torch.testing.assert_close(*grads)


def test_batched_fine_tuning_is_descent_from_a_new_output_layer(episodes):
    support, labels, query = episodes
    tuner = FineTuner(7, torch.arange(9)).double()
    fresh = [support.new_zeros(shape).requires_grad_() for shape in ((3, 300), (3,))]
    rate = 2 / (tuner.hidden(support[1]).relu().square().sum(1).mean().item() + 1)
    start = [*tuner.hidden.parameters(), *fresh]
    expected = one_at_a_time(start, support[1], labels, query[1], 40, rate, False)
    torch.testing.assert_close(tuner(support, labels, query, way=3)[1], expected)
    assert torch.equal(tuner(support, labels, support, way=3).argmax(2), labels.expand(2, 6))
