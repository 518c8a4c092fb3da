"""The signature model's steps in C++, against the module under autograd and torch's own Adam."""

import copy
from itertools import pairwise

import pytest
import torch
from oracles import offsets_of

import fastfs
from fastfs import text
from fastfs.classify import EmbeddedCorpus, Signatures, SourcePool
from fastfs.episodes import Schedule, train
from fastfs.episodes.resume import Checkpoint
from fastfs.episodes.training import training_step
from fastfs.episodes.training.optimizers import Adam
from fastfs.nn import PrototypeHead
from fastfs.ops import native

pytestmark = pytest.mark.skipif(native.extension is None, reason="there is no extension")

LABELS = torch.arange(200) % 20
SAMPLER = fastfs.EpisodeSampler(LABELS, way=3, shot=2, query=4)


def model_of(kind=Signatures, width=12, stored=torch.float32, **options):
    torch.manual_seed(0)
    offsets = offsets_of(torch.randint(9, (200,)).tolist())  # some documents are empty
    ids = (40 ** torch.rand(int(offsets[-1]))).long()
    words = text.Corpus([f"w{i}" for i in range(40)], ids, offsets)
    corpus = EmbeddedCorpus(
        words, torch.randn(40, width).to(stored).float(), spans=torch.zeros(200, 4).long()
    )
    return kind(corpus, SourcePool.count(corpus, LABELS, range(20)), **options)


def flat(tensors):
    return torch.cat([each.detach().flatten() for each in tensors])


def assert_steps_agree(model, sampler=SAMPLER, size=1):
    oracle, start = copy.deepcopy(model), flat(model.parameters())
    theirs, ours = torch.optim.Adam(oracle.parameters(), 0.01), Adam(model, 0.01)
    torch.manual_seed(1)
    want = [training_step(oracle, theirs, sampler.sample(i * size, size)) for i in range(7)]
    torch.manual_seed(1)
    take = model.native_steps(ours)
    got = [take(sampler.sample(at * size, steps * size), steps) for at, steps in ((0, 3), (3, 4))]
    torch.testing.assert_close(torch.cat(got), torch.stack(want))
    pairs = [(flat(model.parameters()) - start, flat(oracle.parameters()) - start)]
    for name in ("exp_avg", "exp_avg_sq", "step"):
        pairs.append(
            [flat(m[name] for m in each.values()) for each in (ours.moments, theirs.state)]
        )
    for found, expected in pairs:
        assert (found - expected).norm() < 1e-4 * expected.norm()
    for name in ("log_scale", "log_lam"):  # which the norms over all weights would hide
        found, expected = getattr(model.head, name), getattr(oracle.head, name)
        means = ours.moments[found]["exp_avg"], theirs.state[expected]["exp_avg"]
        torch.testing.assert_close(*means, rtol=1e-3, atol=1e-7)
    return torch.cat(got)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"dropout": 0.0, "hidden": 3}, {"variant": "paper"}, {"width": 4}]
    + [{"stored": torch.float16}]
    + [{"ablation": each} for each in ("no-s", "no-t", "words")],
    ids=str,
)
def test_they_are_the_modules_steps(options, size):
    assert_steps_agree(model_of(**options), size=size)


def test_they_agree_on_every_instruction_set_with_more_classes_than_lanes():
    usual = native.extension.current_isa()
    try:
        for isa in native.extension.available_isas():
            native.extension.set_isa(isa)
            assert_steps_agree(model_of(), fastfs.EpisodeSampler(LABELS, way=17, shot=1, query=2))
    finally:
        native.extension.set_isa(usual)


def test_steps_that_meet_a_nan_are_not_taken():
    model = model_of()
    model.corpus.table[39] = torch.nan
    start, optimizer = flat(model.parameters()), Adam(model, 0.01)
    assert model.native_steps(optimizer)(SAMPLER.sample(0, 7), 7) is None
    assert torch.equal(flat(model.parameters()), start)
    assert not any(each["step"] for each in optimizer.moments.values())


def test_unsolved_episodes_are_left_out_as_the_module_leaves_them(tmp_path):
    found = []
    for backend in ("auto", "reference"):
        model = model_of()
        model.corpus.table[39] = torch.nan
        with fastfs.backend(backend), pytest.warns(RuntimeWarning) as said:
            found.append(weights_after(model, tmp_path / backend))
        rows = torch.cat(SAMPLER.sample(0, 50)[1:], 1)
        count = sum(39 in model.corpus.gather(each)[0] for each in rows)
        assert f"{count} of 50 training episodes" in str(said[-1].message)
    torch.testing.assert_close(*found)


def weights_after(model, checkpoint, stop_at=None, threads=1):
    def progress(report):
        if report.steps == stop_at:
            raise KeyboardInterrupt

    schedule = Schedule(max_steps=25, batch_size=2, validate_every=10, validation_episodes=4)
    saved, usual = Checkpoint(checkpoint, "key"), torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        train(model, SAMPLER, SAMPLER, schedule=schedule, progress=progress, checkpoint=saved)
    finally:
        torch.set_num_threads(usual)
    return saved.load()[1]


def test_a_resumed_run_ends_on_the_same_bits_with_any_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "fastfs.episodes.training.episodic.checked_step", None
    )  # it must not be called
    whole = weights_after(model_of(), tmp_path / "whole")
    assert weights_after(model_of(), tmp_path / "cut", stop_at=10)["0/step"] == 10
    resumed = weights_after(model_of(), tmp_path / "cut", threads=3)
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_the_kernel_gives_the_modules_loss_curve():
    curve = train(model_of(), SAMPLER, SAMPLER, schedule=SHORT).curve
    with fastfs.backend("reference"):
        wanted = train(model_of(), SAMPLER, SAMPLER, schedule=SHORT).curve
    assert curve[0]["loss"] is None and len(curve) == 4
    torch.testing.assert_close(curve[1:], wanted[1:], rtol=1e-4, atol=0)


def test_a_checkpoint_of_the_modules_steps_resumes_natively(tmp_path):
    with fastfs.backend("reference"):
        whole = weights_after(model_of(), tmp_path / "whole")
        weights_after(model_of(), tmp_path / "cut", stop_at=10)
    torch.testing.assert_close(weights_after(model_of(), tmp_path / "cut"), whole)


class Subclass(Signatures):
    pass


def hooked():
    model = model_of()
    model.scorer.register_forward_hook(lambda *_: None)
    return model


def partly_frozen():
    model = model_of()
    model.head.log_lam.requires_grad_(False)
    return model


def with_a_loss():
    model = model_of()
    model.training_loss = lambda batch: 2 * batch.cross_entropy(model(batch))
    return model


def with_a_gradient_hook():
    model = model_of()
    model.scorer.v.register_post_accumulate_grad_hook(lambda _: None)
    return model


def tied():
    model = model_of()
    model.head.log_lam = model.head.log_scale
    return model


OTHERS = {
    "loss": with_a_loss,
    "gradient hook": with_a_gradient_hook,
    "tied": tied,
    "subclass": lambda: model_of(Subclass),
    "hook": hooked,
    "frozen": partly_frozen,
    "float64": lambda: model_of().double(),
    "positions": lambda: model_of(positions=True),
    "mlp": lambda: model_of(ablation="mlp"),
    "head": lambda: model_of(head=PrototypeHead()),
}


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_model_trains_as_a_module(name, tmp_path, monkeypatch):
    monkeypatch.setattr(native.extension, "signature_steps", None)
    assert weights_after(OTHERS[name](), tmp_path / "run")["0/step"] == 25


SHORT = Schedule(max_steps=6, validate_every=2, validation_episodes=2)


def test_a_hook_on_all_modules_sees_every_step():
    model, calls = model_of(), []
    with torch.nn.modules.module.register_module_forward_hook(
        lambda module, *_: calls.append(module is model and module.training)
    ):
        train(model, SAMPLER, SAMPLER, schedule=SHORT)
    assert sum(calls) == 6


def test_a_users_sampler_is_asked_for_each_step():
    asked = []

    class Watched(fastfs.EpisodeSampler):
        def sample(self, start, count):
            asked.append((start, count))
            return super().sample(start, count)

    train(model_of(), Watched(LABELS, way=3, shot=2, query=4), SAMPLER, schedule=SHORT)
    assert asked == [(step, 1) for step in range(6)]


@pytest.mark.parametrize("learns", [(True, False, True), (False, True, True), (True, False, False)])
def test_progress_may_freeze_and_thaw_a_weight(learns, tmp_path):
    model, seen, saved = model_of(), [], Checkpoint(tmp_path / "run", "key")
    weight = model.head.log_lam.requires_grad_(learns[0])

    def progress(report):
        seen.append(weight.item())
        weight.requires_grad_(learns[report.steps // 2 % 3])

    train(model, SAMPLER, SAMPLER, schedule=SHORT, progress=progress, checkpoint=saved)
    assert tuple(before != after for before, after in pairwise(seen)) == learns
    assert saved.load()[1]["5/step"] == 2 * sum(learns)


def test_a_table_that_learns_is_not_read_through_its_half_copy():
    model = model_of(stored=torch.float16)
    model.corpus.table.requires_grad_()
    model.training_loss(SAMPLER.sample(0, 1)).backward()
    assert model.corpus.table.grad.any()


def test_the_kernel_refuses_arrays_that_do_not_fit_its_steps():
    model = model_of()
    with pytest.raises(ValueError, match="offsets has the wrong shape"):
        model.native_steps(Adam(model, 0.01))(SAMPLER.sample(0, 5), 2)
