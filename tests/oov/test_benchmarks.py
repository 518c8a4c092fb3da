import itertools
import unicodedata

import numpy as np
import oov_toy as toy
import pytest
import scipy.stats
import torch

from fastfs import InputError
from fastfs.oov.benchmarks.baselines import Additive
from fastfs.oov.benchmarks.conll import read_splits
from fastfs.oov.benchmarks.evaluation import no_vectors
from fastfs.oov.benchmarks.intrinsic import Chimera, HeldOut, Nonce, RareWords, Setup
from fastfs.oov.benchmarks.scores import Score, spearman
from fastfs.oov.benchmarks.tagger import CRF
from fastfs.oov.benchmarks.tagging import Tagging, entities, f1
from fastfs.oov.contexts import TextIndex
from fastfs.oov.space import Space
from fastfs.text import Vectors


@pytest.fixture(scope="module")
def space():
    return Space.counted(toy.vectors(), TextIndex(toy.corpus()))


def oracle(space):
    return lambda contexts: space.table[[space.index[word] for word in contexts.spellings]]


def values(scores):
    return {name: score.value for name, score in scores.items()}


def write(path, lines, encoding="utf-8"):
    path.write_text("\n".join(lines) + "\n", encoding=encoding)
    return path


def test_spearman_is_scipys_and_intervals_have_the_usual_width():
    pairs = np.random.default_rng(0).integers(0, 5, (400, 2)).astype(float)
    assert spearman(pairs) == pytest.approx(scipy.stats.spearmanr(pairs).statistic)
    low, high = Score.of(pairs[:, 0]).interval
    assert high - low == pytest.approx(2 * 1.96 * scipy.stats.sem(pairs[:, 0]), rel=0.1)
    assert (Score.of(pairs[:, 0] + 1) - Score.of(pairs[:, 0])).interval == pytest.approx((1, 1))


def test_held_out_words_were_never_targets_and_the_truth_scores_one(space):
    task = HeldOut(Setup(space), TextIndex(toy.corpus()), min_count=6, draws=2)
    assert len(task.words) > 10 and not set(task.words) & toy.trained().provenance.trained
    assert list(values(task.score(oracle(space))).values()) == pytest.approx([1] * 6)
    assert task.score(no_vectors(space))["MRR K=2"].value == pytest.approx(1 / 240)


def test_chimera_reads_latin_1_and_odd_markers_and_shows_no_spelling(space, tmp_path):
    for shots in (2, 4, 6):
        passage = " @@ ".join(["baax é___caax ___", "daax faax"] * (shots // 2))
        for part, ratings in (("train", "1,9,5"), ("test", "5,9,1")):
            line = f"{part}\t{passage}\tgaax,unknown,baole\t{ratings}"
            write(tmp_path / f"l{shots}.{part}.txt", [line], "latin-1")

    def method(contexts):
        assert not any(contexts.spellings)
        return Additive(space)(contexts)

    scores = values(Chimera(Setup(space, encoding="latin-1"), tmp_path).score(method))
    assert (scores["test mean"], scores["all mean"]) == pytest.approx((1, 0))
    write(tmp_path / "l4.test.txt", ["test\t___\tgaax,baole\t1,high"])
    with pytest.raises(InputError, match=r"l4\.test\.txt, line 1: 'high' is not a number"):
        Chimera(Setup(space, encoding="latin-1"), tmp_path)


def test_nonce_masks_the_word_and_skips_training_targets(space, tmp_path):
    path = write(tmp_path / "test.txt", ["baax\t___ caax baax", "caax\t___ daax", "new\t___ daax"])
    task = Nonce(Setup(space, trained={"caax"}), tmp_path)
    assert task.words == ["baax"] and task.contexts.tokens()[0].tolist() == [1, 1]
    assert values(task.score(oracle(space))) == {"MRR": 1, "median rank": 1}
    with pytest.raises(InputError, match="training target"):
        Nonce(Setup(space, trained={"baax", "caax"}), path)


def test_nonce_composes_accents_and_refuses_a_line_without_a_definition(space, tmp_path):
    path = write(tmp_path / "test.txt", [unicodedata.normalize("NFD", "baёж\t___ caax")])
    assert Nonce(Setup(space), path).words == ["baёж"]
    with pytest.raises(InputError, match="line 1: 'baax' has no definition"):
        Nonce(Setup(space), write(path, ["baax\t"]))


def test_a_phrase_is_masked_as_a_word_is(space, tmp_path):
    write(tmp_path / "CRW.txt", ["baax\tcaax gaax\t1"])
    write(tmp_path / "contexts.tsv", ["caax gaax\tdaax faax caax gaax"])
    assert RareWords(Setup(space), tmp_path).contexts.tokens()[0].tolist() == [2, 3]


def test_quoted_fields_are_read_and_an_empty_word_is_refused(space, tmp_path):
    write(tmp_path / "CRW.txt", ['"baax"\t"caax"\t"1"', "baax\tgaax\t3"])
    write(tmp_path / "contexts.tsv", ['"caax"\t"daax ""so"" caax faax"', 'gaax\t" daax gaax'])
    task = RareWords(Setup(space), tmp_path)
    assert task.words == ["caax", "gaax"] and task.contexts.tokens()[0].tolist() == [2, 3, 2]
    write(tmp_path / "CRW.txt", ["baax\tgaax\t3", "baax\t\t2"])
    with pytest.raises(InputError, match=r"CRW\.txt, line 2: field 2 is empty"):
        RareWords(Setup(space), tmp_path)


def test_a_stray_tag_that_turns_f1_into_accuracy_is_named(space, tmp_path):
    path = write(tmp_path / "tags", ["word\ttag", *["baax\tB-x", ""] * 10])
    with pytest.warns(UserWarning, match="the tag 'tag'"):
        Tagging(Setup(space), path)


def test_crw_reads_both_layouts_and_masks_the_rare_word(space, tmp_path):
    rare = ["caax", "baole", "baium", "bany"]
    cosines = torch.cosine_similarity(space.table[:1], space.table[[space.index[w] for w in rare]])
    write(
        tmp_path / "CRW-4.txt",
        [f"baax\t{w}\t{c}" for w, c in zip(rare, cosines.tolist(), strict=True)],
    )
    write(tmp_path / "contexts.tsv", [f"{word}\tdaax {word} faax" for word in rare])
    task = RareWords(Setup(space), tmp_path)
    assert task.contexts.tokens()[0].tolist() == [2, 3] * 4
    assert task.score(oracle(space))["Spearman K=4"].value == pytest.approx(1)
    (tmp_path / "context").mkdir()
    for word in rare:
        write(tmp_path / "context" / f"{word}.txt", [f"gaax {word}"])
    assert RareWords(Setup(space), tmp_path).contexts.tokens()[0].tolist() == [4] * 4


def test_the_crf_matches_enumeration():
    torch.manual_seed(0)
    crf, scores = CRF(3), torch.randn(1, 4, 3)
    torch.nn.init.normal_(crf.transitions)
    torch.nn.init.normal_(crf.start)
    paths = torch.tensor(list(itertools.product(range(3), repeat=4)))
    totals = scores[0, torch.arange(4), paths].sum(1) + crf.start[paths[:, 0]]
    totals = totals + crf.transitions[paths[:, :-1], paths[:, 1:]].sum(1)
    torch.testing.assert_close(crf.loss(scores, paths[None, 50]), -totals.log_softmax(0)[50])
    assert torch.equal(crf.decode(scores)[0], paths[totals.argmax()])


def test_entities_and_f1():
    tags = ["B-a", "I-a", "B-a", "O", "I-b", "I-a"]
    assert entities(tags) == {(0, 2, "a"), (2, 3, "a"), (4, 5, "b"), (5, 6, "a")}
    assert f1(np.array([[1, 2, 1], [0, 0, 3]])) == pytest.approx(1 / 3)


def test_the_tagger_gains_from_the_unknown_words_vectors(space, tmp_path):
    lines = [line for i in range(120) for line in (f"new{i}\tB-{i % 3}", "baax\tO", "\t")]
    task = Tagging(Setup(space), write(tmp_path / "tags.conll", lines))

    def informed(contexts):
        return space.table[[40 * (1 + int(word[3:]) % 3) for word in contexts.spellings]]

    assert task.score(informed)["F1"].value == 1
    assert task.score(no_vectors(space))["F1"].value < 0.5


def test_the_public_sets_are_read_whole(data_dir):
    folder = data_dir / "oov"
    sizes = {name: read_splits(folder / name, "utf-8") for name in ("wnut17", "ritter_pos")}
    assert list(map(len, sizes["wnut17"])) == [3394, 1009, 1287]
    assert sum(map(len, sizes["ritter_pos"])) == 787
    probes = ["rhubarb", "onion", "pear", "stove", "kettle", "cage"]
    space = Space(Vectors(probes, torch.eye(6)), torch.ones(6))
    task = Chimera(Setup(space, encoding="latin-1"), folder / "chimera")
    assert all(len(trial.sentences) == 6 for trial in task.trials[6]) and task.is_test.any()
