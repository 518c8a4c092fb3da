from collections import Counter

import oracles
import pytest
import torch
import torch.nn.functional as F
from oracles import assert_near

import fastfs
from fastfs import text
from fastfs.classify import EmbeddedCorpus, Signatures, SourcePool, Task, TrainedModel
from fastfs.episodes import Evaluation, Schedule
from fastfs.methods.signatures.model import softmax_regression

LABELS, TRAINING = torch.arange(56) % 7, [0, 1, 2, 4, 6]


def model_of(variant):
    torch.manual_seed(0)
    offsets = oracles.offsets_of(torch.randint(1, 9, (56,)).tolist())
    ids = (40 ** torch.rand(int(offsets[-1]))).long()
    corpus = text.Corpus([f"w{i}" for i in range(40)], ids, offsets)
    corpus = EmbeddedCorpus(corpus, torch.randn(40, 12).double())
    source = SourcePool.count(corpus, LABELS, TRAINING)
    return Signatures(corpus, source, variant=variant, hidden=4, dropout=0.0).double()


def newton_softmax_regression(x, labels, way):
    def loss(u):
        return F.cross_entropy(x @ u.view(-1, way), labels, reduction="sum") + u @ u / 2

    u = x.new_zeros(x.shape[1] * way)
    for _ in range(12):
        hessian = torch.autograd.functional.hessian(loss, u, vectorize=True)
        u = u - torch.linalg.solve(hessian, torch.autograd.functional.jacobian(loss, u))
    return u.view(-1, way)


def one_episode(model, classes, support, query):
    """The paper's steps, a document at a time."""
    documents = model.corpus.ids.split(model.corpus.offsets.diff().tolist())
    table, way = model.corpus.table, len(classes)
    pool = set(TRAINING) - set(classes.tolist() if model.training else [])
    pooled = [ids for ids, label in zip(documents, LABELS.tolist(), strict=True) if label in pool]
    counts = Counter(torch.cat(pooled).tolist())
    likelihood = torch.tensor([counts[word] / counts.total() for word in range(len(table))])
    labels = torch.arange(way).repeat_interleave(len(support) // way)
    targets = F.one_hot(labels).double()
    means = torch.stack([table[documents[row]].mean(0) for row in support])
    if model.variant == "paper":
        shares = (table @ newton_softmax_regression(means, labels, way)).softmax(1)
        general, specific = 1e-3 / (1e-3 + likelihood), 1 / -(shares * shares.log()).sum(1)
    else:
        scores = table @ oracles.ridge(means, targets, None, 1.0)
        general, specific = 1e-5 / (1e-5 + likelihood), scores.abs().amax(1)

    def represent(row):
        ids, scorer = documents[row], model.scorer
        x, whole = torch.stack([general[ids], specific[ids]], 1), torch.tensor([0, len(ids)])
        scores = oracles.bilstm(x, whole, scorer.w_ih, scorer.w_hh, scorer.bias, scorer.v)
        return scores.softmax(0) @ table[ids]

    x, z = (torch.stack([represent(row) for row in rows]) for rows in (support, query))
    return oracles.ridge(x, targets, z, 10**model.head.log_lam) * 10**model.head.log_scale


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("variant", ["released", "paper"])
def test_a_batch_follows_the_paper_episode_by_episode(variant, training, count):
    model = model_of(variant).train(training)
    batch = fastfs.EpisodeSampler(LABELS, way=3, shot=2, query=2).sample(0, count)
    got = model(batch)
    want = torch.stack([one_episode(model, *episode) for episode in zip(*batch, strict=True)])
    assert_near(got, want.detach())
    gradients = [
        torch.autograd.grad(logits.square().sum(), list(model.parameters()))
        for logits in (got, want)
    ]
    assert_near(*(torch.cat([g.flatten() for g in each]) for each in gradients))


def test_a_pool_that_would_be_empty_keeps_the_episodes_classes():
    source, ids = model_of("released").source, torch.arange(40)
    got = source.likelihood_without(torch.tensor([TRAINING]), ids, torch.tensor([0, 40]))
    assert torch.equal(got, source.likelihood())


def test_softmax_regression_reaches_the_optimum():
    torch.manual_seed(0)
    x, labels = 0.3 * torch.randn(10, 20).double() + 0.5, torch.arange(10) % 5
    got = softmax_regression(x, F.one_hot(labels).double())
    assert_near(got, newton_softmax_regression(x, labels, 5))


@pytest.mark.parametrize("variant", ["released", "paper"])
def test_an_episodes_logits_do_not_depend_on_its_batch(variant):
    model = model_of(variant).float().eval()
    sampler = fastfs.EpisodeSampler(LABELS, way=3, shot=2, query=5)
    alone = torch.cat([model(sampler.sample(i, 1)) for i in range(9)])
    assert torch.equal(model(sampler.sample(0, 9)), alone)


def test_only_learned_weights_are_in_the_state():
    model = model_of("released")
    assert set(model.state_dict()) == {name for name, _ in model.named_parameters()}


@pytest.mark.slow
def test_it_matches_the_authors_code_on_huffpost(data_dir):
    folder = data_dir / "classification/huffpost"
    documents = text.read_documents(folder / "data.jsonl.gz")
    split, task = text.read_split(folder / "splits.json"), Task(shot=1)
    vectors, schedule = text.open_vectors(data_dir / "vectors/glove300"), Schedule(max_steps=1500)
    sampler, found = task.sampler(documents, split, "test", 0), []
    for name, steps in (("signatures", schedule), ("idf+ridge", Schedule(max_steps=500))):
        _, model = TrainedModel.train(
            documents, split, vectors, model=name, task=task, schedule=steps
        )
        found.append(fastfs.evaluate(model, sampler, episodes=2000))
    gain = Evaluation(found[0].accuracies - found[1].accuracies)
    assert found[0].mean > 0.412 - 0.005  # their figure, less its interval
    assert gain.mean - gain.ci95 > 0.0075  # which learned attention must earn over fixed weights
