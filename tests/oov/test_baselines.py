import sys

import numpy as np
import oov_toy as toy
import pytest
import torch

from fastfs import oov
from fastfs.oov import pretrain
from fastfs.oov.benchmarks import baselines
from fastfs.oov.contexts import Contexts, TextIndex
from fastfs.oov.hice.targets import TEST, bucket, unseen_by_fasttext
from fastfs.oov.space import Space
from fastfs.text import Vectors


@pytest.fixture(scope="module")
def space():
    space = Space.counted(toy.vectors(), TextIndex(toy.corpus()))
    space.extras["output"] = 0.3 * (space.table - space.table.mean(0))
    return space


def test_additive_is_the_mean_and_can_leave_out_frequent_words():
    counts = torch.arange(10, 0, -1)
    space = Space(Vectors(list("abcdefghij"), torch.eye(10)), counts)
    contexts = Contexts(["x", "y"], torch.tensor([[0, 1], [-1, 2]]), torch.tensor([0, 2, 2]))
    torch.testing.assert_close(baselines.Additive(space)(contexts)[0, :3], torch.ones(3) / 3)
    filtered = baselines.Additive(space, stop_words=1)(contexts)
    assert filtered[:, :3].tolist() == [[0, 0.5, 0.5], [0, 0, 0]]


def test_a_la_carte_is_least_squares_on_mean_context_sums(space):
    lines, words, table = (
        toy.corpus(60),
        [topic[i] for topic in toy.TOPICS for i in range(40)],
        space.table,
    )
    text = TextIndex(lines)
    words = [word for word in words if text.count(word)]

    def context_sum(line, word):
        return table[[space.index[other] for other in line if other != word]].sum(0).numpy()

    sums = [np.mean([context_sum(s, w) for s in lines for t in s if t == w], 0) for w in words]
    expected = np.linalg.lstsq(np.array(sums), table[[space.index[w] for w in words]], rcond=None)[
        0
    ]
    fitted = baselines.ALaCarte.fit(space, text, words, radius=8)
    np.testing.assert_allclose(fitted.matrix, expected, atol=1e-4)


@pytest.mark.parametrize("kind", [baselines.Word2Vec, baselines.Nonce2Vec])
def test_negative_sampling_moves_a_word_to_its_topic_and_nothing_else(space, kind):
    text = TextIndex(line.split() for t in range(6) for line in toy.uses(f"new{t}", t, count=30))
    contexts = text.contexts([f"new{t}" for t in range(6)], space.index, radius=15, limit=30)
    before = space.table.clone(), space.extras["output"].clone()
    vectors = kind(space)(contexts)
    centres = before[1].view(6, 40, -1).mean(1)
    assert torch.cosine_similarity(vectors[:, None], centres, dim=2).argmax(1).tolist() == [
        *range(6)
    ]
    assert torch.equal(vectors, kind(space)(contexts))
    assert torch.equal(before[0], space.table) and torch.equal(before[1], space.extras["output"])


def test_subword_means_are_gensims():
    pytest.importorskip("gensim")
    model = pretrain.train_gensim(toy.corpus(100), subwords=True, dim=4)
    ours = pretrain.subword_means(torch.from_numpy(model.wv.vectors_ngrams), ["zuёж", ""])
    np.testing.assert_allclose(ours, [model.wv["zuёж"], np.zeros(4)], atol=1e-6)


def test_fasttext_fitted_for_rank_drops_the_common_direction_and_keeps_the_topic(space):
    hashes = pytest.importorskip("gensim.models.fasttext").ft_ngram_hashes
    known = [word for topic in toy.TOPICS for word in topic[1:]]
    subwords = torch.zeros(1 << 16, toy.DIM)
    for word in known:  # its n-grams learn its vector, in a space with the axes reversed
        subwords[hashes(word, 3, 6, len(subwords))] += space.table[space.index[word]].flip(0)
    spelled = Space(space.vectors, space.counts, {"subwords": subwords})
    method = baselines.FastText.for_rank(spelled, known)
    unseen = [topic[0] for topic in toy.TOPICS]
    vectors = method(Contexts(unseen, torch.zeros(0, 2).long(), torch.zeros(7).long()))
    torch.testing.assert_close(vectors @ space.unit.mean(0), torch.zeros(6))
    centres = space.unit.view(6, 40, -1).mean(1)
    assert (vectors @ centres.T).argmax(1).tolist() == [*range(6)]


@pytest.mark.parametrize("lines", [toy.corpus(), toy.TOPICS], ids=["frequent", "seen once"])
def test_fasttext_never_sees_evaluated_words(space, lines):
    hidden = unseen_by_fasttext(TextIndex(lines), space.index, {"baax"})
    assert hidden >= {word for word in space.index if bucket(word) in TEST} | {"baax"}


def test_without_vectors_gensim_trains_them_and_every_baseline_runs(tmp_path, monkeypatch):
    pytest.importorskip("gensim")
    (tmp_path / "text").write_text("\n".join(map(" ".join, toy.corpus())), encoding="utf-8")
    toy.train(vectors=None, dim=4, fasttext=True, out=tmp_path / "m")
    report = oov.evaluate(
        oov.Embedder.load(tmp_path / "m"), "held-out", tmp_path / "text", min_count=6
    )
    assert not report.missing
    assert {"word2vec", "nonce2vec", "FastText", "a la carte", "HiCE"} < set(report.scores)
    assert "FastText, fitted for rank" in report.scores

    for name in [name for name in sys.modules if name.partition(".")[0] == "gensim"]:
        monkeypatch.setitem(sys.modules, name, None)
    adapted = oov.adapt(oov.Embedder.load(tmp_path / "m"), toy.corpus(), max_steps=1)
    assert {"HiCE", "FastText"} & set(adapted.provenance.history.mrr) == {"HiCE"}
