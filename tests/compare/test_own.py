"""A user's own head, representation or model, in a comparison and as a saved model."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from own_methods import Weighted, Whole, cosine
from torch import nn

from fastfs import EpisodeSampler, InputError, evaluate, text
from fastfs.classify import Signatures, TrainedModel
from fastfs.compare import Plan, load_results, read_plan, run, table
from fastfs.methods.composed import Composed, Fixed
from fastfs.methods.inputs import Inputs
from fastfs.methods.user.anonymous import AnonymousInputs
from fastfs.methods.user.fingerprint import fingerprint_code
from fastfs.nn import RidgeHead, TIMHead

DATA = "data.jsonl --vectors vectors.txt --splits splits.json --query 4 --shot 2 --episodes 20"
BASE = f"compare {DATA} --max-steps 2"
FILES = {"vectors": "vectors.txt", "splits": "splits.json", "shots": [2], "query": 4}
LABELS = np.arange(600) // 40  # sorted by class, as many files are
FEATURES = (np.eye(15)[LABELS] + np.random.default_rng(0).normal(size=(600, 15)) / 2).astype("f")


def on_topics(*models, **settings):
    settings = FILES | {"episodes": 20, "max_steps": 2} | settings
    return run(Plan.of("data.jsonl", models=models, **settings))


def on_arrays(*models, out=None, **settings):
    settings = {"splits": "all", "shots": [2], "query": 4, "episodes": 20} | settings
    return run(Plan.of(LABELS, features=FEATURES, models=models, **settings), out=out)


def test_a_file_and_its_objects_give_the_same_results(command):
    models = "mine.py:Weighted,mine.py:Weighted+mine.py:cosine,avg+mine.py:cosine,mine.py:Whole"
    printed = command(f"{BASE} --model {models} --baseline mine.py:Whole --out out")
    objects = on_topics(Weighted, (Weighted, cosine), cosine, Whole)
    for ours, theirs in zip(load_results("out"), objects, strict=True):
        assert torch.equal(ours.accuracies, theirs.accuracies) and ours.record["accuracy"] > 0.3
        assert ours.record["name"].replace("mine.py:", "") == theirs.record["name"]
    assert [bool(each.record["training"][0]) for each in objects] == [True, True, False, True]
    assert "mine.py:Whole (transductive)" in printed and printed.count("(transductive)") == 1


def test_a_plan_finds_code_beside_it_and_reading_it_runs_none(command, tmp_path, monkeypatch):
    Path("mine.py").write_text(Path("mine.py").read_text() + "\nopen('ran', 'w').close()")
    models = '["avg+mine.py:cosine", { model = "mine.py:Whole", head = { shift = 0.5 } }]'
    Path("plan.toml").write_text(
        f'models = {models}\nvectors = "vectors.txt"\n[[data]]\npath = "data.jsonl"'
    )
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    read_plan("../plan.toml").studies()
    assert not Path("ran").exists()
    line = "compare ../plan.toml --query 4 --episodes 5 --max-steps 0 --json"
    heads = [each["tested_heads"] for each in command(line)["results"]]
    assert heads == [[{"power": 1}], [{"shift": 0.5}]] and Path("ran").exists()


def test_a_head_is_tested_as_evaluate_tests_it():
    sampler = EpisodeSampler(LABELS, shot=2, query=4)

    class Hasty(TIMHead):
        pass

    heads = [partial(cosine, power=3), Hasty(steps=3), TIMHead(steps=4), RidgeHead(lam=10)]
    results = on_arrays(*heads)
    for result, head in zip(results, heads, strict=True):
        wanted = evaluate(FEATURES, sampler, episodes=20, head=head).accuracies
        assert torch.equal(result.accuracies[0, 0], wanted)
    assert results[0].record["tested_heads"] == [{"power": 3}]
    assert results[1].record["tested_heads"][0]["steps"] == 3 and results[1].summary.transductive
    assert [each.record["head"] for each in results[2:]] == [{"steps": 4}, {"lam": 10}]


def test_a_representation_that_is_ours_gives_our_result(command):
    def as_table(parts):
        return parts.inputs.corpus.means(
            parts.source.inverse_document_frequency(parts.inputs.corpus)
        )

    def as_registered(parts):
        return Composed(Fixed(as_table(parts)), parts.head)

    def episodic(parts):
        return Signatures(parts.inputs.corpus, parts.source, head=parts.head(16))

    episodic.kind = "episodic"
    for models in (["idf", as_table, as_registered], ["signatures+nearest", (episodic, "nearest")]):
        ours, *theirs = on_topics(*models, max_steps=0)
        assert all(torch.equal(each.accuracies, ours.accuracies) for each in theirs)


def test_renumbered_documents_keep_their_texts_spans_and_contextual_vectors():
    class Contextual:
        tokenizer = text.Tokenizer()

        def of(self, corpus):
            return torch.randn(len(corpus.ids), 3)

    texts = [[f"word{i % 4}"] * (1 + i % 3) + [str(i)] for i in range(20)]
    raw, spans = [*map(" ".join, texts)], torch.arange(80).view(20, 4)
    inputs = Inputs(
        text.Documents("d", texts, raw, ["a"], torch.zeros(20), ["a"], spans), Contextual()
    )
    hidden = AnonymousInputs(inputs, ("vectors",))
    order, weights = [*map(raw.index, hidden.documents.raw)], torch.rand(24)
    assert order != sorted(order) and torch.equal(hidden.corpus.spans, spans[order])
    torch.testing.assert_close(hidden.corpus.means(weights), inputs.corpus.means(weights)[order])


def test_a_heads_weights_are_trained_and_a_models_own_loss_is_used(command):
    class Metric(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.scales = nn.Parameter(torch.rand(width) ** 8)

        def forward(self, support, labels, query, *, way):
            return 10 * cosine(support * self.scales, labels, query * self.scales, way=way)

    class OwnLoss(Whole):
        def training_loss(self, batch):
            rows = self.embed.means
            logits = cosine(rows[batch.support], batch.support_labels, rows[batch.query], way=5)
            right.append((logits.argmax(2) == batch.query_labels).float().mean())
            return self.embed.weight.sum()

    right = []
    head, _ = on_topics(Metric, OwnLoss, max_steps=10, learning_rate=0.1)
    assert head.record["training"][0]["best_step"] == len(right) == 10
    assert sum(right) / 10 > 0.35


def by_place(support, labels, query, *, way):
    slots = torch.arange(query.shape[1]) * way // query.shape[1]
    return torch.eye(way)[slots].expand(len(query), -1, -1)


def by_number(parts):
    """The queries' order, the rows' numbers, and any labels that it can find."""
    assert len(parts.inputs.documents.labels) == 0

    def model(batch):
        assert not hasattr(batch, "query_labels") and len(batch) == 3
        way = batch.classes.shape[1]
        nearest = (batch.query[:, :, None] - batch.support[:, None]).abs().argmin(2)
        guess = torch.eye(way)[batch.support_labels.gather(1, nearest)]
        return guess + by_place(None, None, batch.query, way=way)

    return model


by_number.kind = "whole"


def numbers(parts):
    calls = []

    def embed(rows):
        calls.append(len(rows))
        return torch.stack([rows, torch.arange(len(rows)), 0 * rows + 99 * len(calls)], 1).float()

    embed.documents_per_batch = 40
    return embed


@pytest.mark.parametrize("sizes", [{}, {"dirichlet": 50.0}])
def test_a_method_that_reads_no_features_scores_chance(sizes):
    for result in on_arrays(by_place, by_number, (numbers, "nearest"), episodes=200, **sizes):
        assert result.record["accuracy"] == pytest.approx(0.2, abs=0.03)


def test_a_head_above_signatures_gets_shuffled_queries_too(command):
    (result,) = on_topics(("signatures", by_place), episodes=100, max_steps=1)
    assert result.record["accuracy"] == pytest.approx(0.2, abs=0.04)


def test_stored_results_serve_until_the_code_is_edited(command, monkeypatch):
    Path("sign_of_test_own.py").write_text("SIGN = 1")
    Path("signed.py").write_text(
        "from sign_of_test_own import SIGN\nFACTOR = 1\n"
        "def head(support, labels, query, *, way):\n"
        "    open('called', 'w').close()\n"
        "    return SIGN * FACTOR * (query @ support.mT).unflatten(2, (way, -1)).sum(3)\n"
    )

    def accuracy():
        monkeypatch.delitem(sys.modules, "sign_of_test_own", raising=False)
        Path("called").unlink(missing_ok=True)
        line = f"{BASE} --model signed.py:head --out out --json"
        return command(line)["results"][0]["accuracy"]

    first = accuracy()
    assert accuracy() == first and not Path("called").exists()
    Path("signed.py").write_text(Path("signed.py").read_text().replace("R = 1", "R = -1"))
    assert accuracy() < 0.2 < first
    Path("sign_of_test_own.py").write_text("SIGN = -2")
    assert accuracy() == first


NOTEBOOK = """
import functools, torch
LIMIT, TABLE = 1, torch.ones(2)
@functools.cache
def helper(x): return x + 2
class Base(torch.nn.Module):
    @staticmethod
    def part(): return 3
class Head(Base):
    @torch.no_grad()
    def forward(self, x, rate=4): return [helper(each) * LIMIT * TABLE * 5 for each in x]
head = Head()
head.setting = {6}
"""


def test_code_without_a_file_is_fingerprinted_by_all_that_it_would_run():
    def fingerprint(source):
        exec(source, names := {})
        return fingerprint_code(names["head"])

    edits = [NOTEBOOK.replace(digit, "7") for digit in "13456"]
    edits += [NOTEBOOK.replace("+ 2", "- 2"), NOTEBOOK.replace("ones", "zeros")]
    assert len({*map(fingerprint, [NOTEBOOK, *edits])}) == 1 + len(edits)
    assert fingerprint(f"# a note\nother = 0\n{NOTEBOOK}") == fingerprint(NOTEBOOK)


FAULTS = """
import torch
def wayless(support, labels, query): return query
def flat(support, labels, query, *, way): return query[..., 0]
def nan(support, labels, query, *, way): return query[..., :way] * torch.nan
def short(parts): return torch.ones(7, 3)
def deep(parts): return lambda rows: torch.ones(len(rows), 2, 2)
def endless(parts): return lambda rows: torch.ones(len(rows), 2) / 0
def silent(parts): return lambda batch: batch.query
def wide(parts): return lambda batch: torch.ones(*batch.query.shape, 9)
def lost(parts): return lambda batch: torch.ones(*batch.query.shape, 5) * torch.nan
def greedy(parts): return parts.inputs.sentences
wide.kind = lost.kind = "whole"
number = 3
"""


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("avg+bad.py:flat", "the head bad.py:flat must give logits of shape [20, 20, 5]"),
        ("signatures+bad.py:nan", "the head bad.py:nan gave NaN"),
        ("bad.py:short", "bad.py:short must give a tensor of shape [300, d]"),
        ("bad.py:deep", "bad.py:deep must give a tensor of shape [2, d]"),
        ("bad.py:endless", "bad.py:endless gave NaN or infinity"),
        ("bad.py:silent", 'must have kind = "whole"'),
        ("bad.py:wide", "the model bad.py:wide must give logits of shape"),
        ("bad.py:lost", "the model bad.py:lost gave NaN"),
        ("bad.py:greedy", "bad.py:greedy: it needs --encoder"),
        ("bad.py:wayless", "or if it is a head, (support, labels, query, *, way)"),
        ("bad.py:wide+tim", "takes no learner"),
        ("bad.py:flat+ridge", "is a head, so it comes after the +"),
        ("avg+bad.py:short", "bad.py:short is not a head"),
        ("bad.py:number", "must be a name, a class or a function"),
        ("bad.py:Absent", "bad.py has no Absent; it defines wayless, flat"),
        ("bad.py", "as in bad.py:Name"),
        ("absent.py:Name", "there is no file absent.py"),
        ("broken.py:Name", "cannot load broken.py, line 2: ZeroDivisionError"),
    ],
)
def test_a_fault_is_one_message_that_names_the_method(command, model, cause):
    Path("bad.py").write_text(FAULTS)
    Path("broken.py").write_text("\n1 / 0")
    err = command(f"{BASE} --model {model}", status=2)
    assert cause in err and err.count("\n") == 1


def test_a_head_gets_float32_from_float64_features():
    plan = Plan.of(LABELS, features=FEATURES.astype("d"), models=[cosine], splits="all", episodes=5)
    (wanted,) = on_arrays(cosine, shots=[5], query=25, episodes=5)
    assert torch.equal(run(plan)[0].accuracies, wanted.accuracies)


def test_a_method_that_changes_its_inputs_changes_no_others(command):
    def plain(parts):
        return parts.inputs.corpus.means()

    def careless(parts):
        parts.inputs.corpus.table[:, 1:] = 0
        return plain(parts)

    (wanted,) = on_topics("avg", max_steps=0)
    changed, *others = on_topics(careless, plain, "avg", max_steps=0)
    assert not torch.equal(changed.accuracies, wanted.accuracies)
    assert all(torch.equal(each.accuracies, wanted.accuracies) for each in others)


def test_two_folders_modules_of_one_name_are_not_confused(command):
    for folder in map(Path, "ab"):
        folder.mkdir()
        (folder / "utils_of_test_own.py").write_text("from own_methods import cosine")
        (folder / f"{folder}.py").write_text("from utils_of_test_own import cosine")
    err = command(f"{BASE} --model a/a.py:cosine,b/b.py:cosine", status=2)
    assert "b.py imports utils_of_test_own, but that is" in err


def test_a_built_module_is_refused_as_a_representation():
    with pytest.raises(InputError, match="give a class or a function"):
        on_arrays(nn.Identity())


def test_what_was_saved_runs_no_code_unless_the_call_names_it(command, caplog):
    Path("mine.py").write_text(Path("mine.py").read_text() + "\nopen('ran', 'w').close()")
    model = "--model mine.py:Weighted+mine.py:cosine"
    trained = command(f"train {DATA} {model} --max-steps 2 --out model --json")
    (compared,) = command(f"{BASE} {model} --out out --json")["results"]
    assert compared["accuracy"] == pytest.approx(trained["accuracy"])
    Path("ran").unlink()

    assert "mine.py:Weighted" in table(load_results("out"))
    with pytest.raises(InputError, match="never runs code by itself"):
        TrainedModel.load("model").bind(text.read_documents("data.jsonl"))
    assert "name that code again with --model" in command("eval model data.jsonl", status=2)
    saved = Path("model/config.json").read_text()
    Path("model/config.json").write_text(json.dumps(json.loads(saved) | {"code": None}))
    assert "unknown model" in command("eval model data.jsonl", status=2)
    Path("model/config.json").write_text(saved)
    assert not Path("ran").exists()

    line = f"eval model data.jsonl {model} --episodes 20 --checkpoint journal --json"
    assert command(line) == trained and "has changed" not in caplog.text
    assert "the saved model is" in command("eval model data.jsonl --model avg", status=2)
    Path("mine.py").write_text(Path("mine.py").read_text().replace("relu", "abs"))
    assert "not a checkpoint of this evaluation" in command(line, status=2)
    assert "has changed since it was trained" in caplog.text
