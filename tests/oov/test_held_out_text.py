"""Vectors that fastfs trains never see the sentences that HiCE is trained or scored on."""

from itertools import chain

import oov_toy as toy
import pytest

from fastfs import oov
from fastfs.oov import pretrain
from fastfs.oov.contexts import TextIndex
from fastfs.oov.hice.targets import Episodes


@pytest.mark.parametrize("on_one_line", [False, True])
def test_no_sentence_serves_both(on_one_line, tmp_path, monkeypatch):
    lines = toy.corpus(3000)
    lines = [list(chain(*lines))] if on_one_line else lines + lines[:50]
    seen, drawn_from = [], []
    skip_gram, of_text = pretrain.skip_gram, Episodes.of_text

    def watch(texts, function):
        return lambda text, *given, **named: texts.append(text) or function(text, *given, **named)

    monkeypatch.setattr(pretrain, "skip_gram", watch(seen, skip_gram))
    monkeypatch.setattr(Episodes, "of_text", watch(drawn_from, of_text))
    oov.train(lines, config=toy.TINY, dim=6, max_steps=1, shots=2, out=tmp_path / "model")
    (tmp_path / "all.txt").write_text("\n".join(map(" ".join, lines)), encoding="utf-8")
    oov.evaluate(
        oov.Embedder.load(tmp_path / "model"), "held-out", tmp_path / "all.txt", min_count=6
    )
    assert len(drawn_from) == 4  # training, validation, the closing scores and the evaluation
    for text in drawn_from:
        assert set(map(tuple, text.lines())).isdisjoint(map(tuple, seen[0].lines()))
        assert text.counts.sum() + seen[0].counts.sum() == sum(map(len, lines))


def test_a_large_text_keeps_seven_eighths_for_the_vectors():
    text = TextIndex([f"w{line % 1500}", f"x{line}"] for line in range(40_000))
    most, _ = pretrain.hold_out(text, min_count=1)
    assert most.counts.sum() / text.counts.sum() == pytest.approx(7 / 8, abs=0.02)
