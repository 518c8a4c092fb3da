"""What only a real GPU can show."""

import pytest
import torch
from gpu import workloads
from oracles import assert_near, lstm_weights, offsets_of
from sentence_toy import (
    ARCHITECTURES,
    TEXTS,
    add_modules,
    gradients,
    save_transformer,
    trained_encoder,
)

import fastfs
from fastfs import ops
from fastfs.episodes import Schedule, train
from fastfs.episodes.resume import Checkpoint
from fastfs.episodes.training import graphs, training_step
from fastfs.ops import backends, native, selftest
from fastfs.ops.episodes.function import score_episodes
from fastfs.ops.signal.function import token_signal

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_cuda_tensors_get_our_kernels():
    for op, sizes in selftest.USUAL_SIZES.items():
        kernel = backends.describe(op, torch.device("cuda"), torch.float32, *sizes)
        cpu_only = op in ("path", "choices", "heads", "product", "signatures", "encoder")
        assert kernel == ("cuda" if op == "draw" else "reference" if cpu_only else "triton")


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_sentence_model_gives_the_cpus_vectors_and_gradients(tmp_path, kind):
    folder = add_modules(save_transformer(tmp_path, kind))
    on_gpu, on_cpu = (fastfs.SentenceEncoder(folder, device=each) for each in ("cuda", "cpu"))
    assert on_gpu.runs_on.startswith("native (PyTorch on cuda")
    torch.testing.assert_close(on_gpu.encode(TEXTS).cpu(), on_cpu.encode(TEXTS), atol=1e-4, rtol=0)
    model = trained_encoder(folder)
    wanted = gradients(model)
    assert (gradients(model.cuda()).cpu() - wanted).norm() < 1e-4 * wanted.norm()
    with torch.autocast("cuda", torch.bfloat16):
        assert torch.cosine_similarity(gradients(model).cpu(), wanted, dim=0) > 0.98


@pytest.mark.parametrize("several", [False, True])
def test_a_classifier_is_tuned_repeatably_and_opens_on_the_cpu(tmp_path, several):
    pytest.importorskip("fastfs.classify.estimators")  # a stock image may lack what it imports
    from fewshot_toy import SENTENCE_MODEL

    texts = [f"topic1{row % 2}word{row % 5} filler{row % 7} filler{row % 3}" for row in range(30)]
    labels = [[f"c{row % 2}"] if several else f"c{row % 2}" for row in range(30)]
    kind = fastfs.MultiLabelClassifier if several else fastfs.FewShotClassifier
    first, second = (
        kind(SENTENCE_MODEL, tune=True, device="cuda").fit(texts, labels) for _ in "ab"
    )
    assert first.report_.tuning.steps
    assert (first.predict_proba(texts) == second.predict_proba(texts)).all()
    first.save(tmp_path / "saved")
    found = kind.load(tmp_path / "saved").predict_proba(texts)
    assert found == pytest.approx(first.predict_proba(texts), abs=1e-3)


def test_a_users_representation_takes_a_sampler_that_is_on_the_cpu():
    pytest.importorskip("fastfs.methods")
    from fastfs.methods.composed import Composed
    from fastfs.methods.user.guards import GuardedRepresentation

    table, labels = torch.randn(40, 6), torch.arange(40) % 4
    sampler, places = fastfs.EpisodeSampler(labels, way=3, query=2), torch.randperm(40)
    own = GuardedRepresentation("own", table.cuda().__getitem__, places.cuda())
    model = Composed(own, lambda _: fastfs.nn.PrototypeHead()).cuda()
    want = fastfs.evaluate(table[places], sampler, episodes=9, head="prototype")
    assert fastfs.evaluate(model, sampler, episodes=9).mean == pytest.approx(want.mean)


@pytest.mark.parametrize("name", workloads.EVERY)
def test_kernels_agree_with_the_cpu(name):
    case = workloads.EVERY[name]
    workloads.assert_same(workloads.run(case, "cuda"), workloads.run(case, "cpu"))


@pytest.mark.parametrize("q", [0, 41])
@pytest.mark.parametrize(
    ("n", "d", "c"), [(1, 1, 1), (5, 3, 2), (17, 33, 7), (48, 130, 45), (70, 64, 18), (25, 16, 6)]
)
def test_ridge_of_other_shapes(n, d, c, q):
    case = workloads.ridge, {"n": n, "d": d, "c": c, "q": q}
    workloads.assert_same(workloads.run(case, "cuda"), workloads.run(case, "cpu"))


@pytest.mark.parametrize("values_a_call", [1, 6000, 2**26])
@pytest.mark.parametrize("op", [ops.ridge_path, ops.ridge_loo, ops.kernel_ridge_solve])
def test_several_penalties(monkeypatch, op, values_a_call):
    def run(device):
        torch.manual_seed(0)
        x, y, mask = torch.randn(2, 3, 9, 11), torch.randn(3, 9, 2), torch.rand(2, 1, 9) < 0.8
        x = x @ x.mT if op is ops.kernel_ridge_solve else x
        leaves = [each.to(device).requires_grad_() for each in (x, y, 1 + torch.rand(5, 1, 3))]
        return workloads.with_gradients(op(*leaves, mask=mask.to(device)), *leaves)

    monkeypatch.setattr("fastfs.ops.path.function._VALUES_A_CALL", values_a_call)
    with backends.watch() as used:
        got = run("cuda")
    assert used == {"triton"}
    workloads.assert_same(got, run("cpu"))


def test_a_launch_tells_apart_all_that_changes_the_compiled_form():
    table, offsets = torch.randn(9 * 64 + 1, device="cuda"), offsets_of([4, 5]).cuda()
    views = [table[:288].view(9, 32), table[1:289].view(9, 32), table[:-1].view(9, 64)[:, ::2]]
    for values in [*views, views[0].half()] * 2:
        want = torch.stack([part.float().mean(0) for part in values.split([4, 5])])
        got = ops.attention_pool(values, table.new_zeros(9), offsets)
        torch.testing.assert_close(got, want.to(got.dtype))


@pytest.mark.parametrize("name", ["ridge", "pool", "bilstm", "signal"])
def test_a_full_gpu_gives_the_same_bits_every_time(name):
    case = workloads.USUAL[name]
    lengths = torch.randint(6, (40_000,)).tolist()
    sizes = {"batch": 3000, "q": 9} if name == "ridge" else {"lengths": lengths}
    first, second = (workloads.run(case, "cuda", **sizes) for _ in range(2))
    assert all(torch.equal(*pair) for pair in zip(first, second, strict=True))
    workloads.assert_same(first, workloads.run(case, "cpu", **sizes))


@pytest.mark.parametrize("built", [True, False])
@pytest.mark.parametrize(("way", "shot", "query"), [(5, 5, 25), (300, 1, 0), (2, 200, 100)])
def test_episodes_are_the_cpus_bit_for_bit(monkeypatch, built, way, shot, query):
    from fastfs.ops.draw import cuda

    if not built:
        monkeypatch.setattr(cuda, "runs_on", lambda index: False)
    elif not native.has_cuda():
        pytest.skip("the extension was built without nvcc")
    assert cuda.runs_on(0) == built
    labels = torch.arange(100_000) % 310
    sampler = fastfs.EpisodeSampler(labels, way=way, shot=shot, query=query, seed=-3)
    for got, want in zip(sampler.to("cuda").sample(9, 70), sampler.sample(9, 70), strict=True):
        assert got.is_cuda
        assert torch.equal(got.cpu(), want)


def trainer():
    model, sampler = workloads.signature_model("cuda")
    optimizer = torch.optim.Adam(model.parameters(), 1e-2, fused=True, capturable=True)
    start = torch.zeros((), dtype=torch.int64, device="cuda")

    def step():
        loss = training_step(model, optimizer, sampler.sample(start, 2))
        start.add_(2)
        return loss

    return step


def test_a_training_step_is_captured_in_a_graph():
    eager = trainer()
    want = [eager().item() for _ in range(6)]
    step, side, graph = trainer(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        got = [step().item() for _ in range(2)]
    with torch.cuda.graph(graph, stream=side):
        loss = step()
    for _ in range(4):
        graph.replay()
        got.append(loss.item())
    assert got == pytest.approx(want, rel=1e-5)


def trained(path, device="cuda", dropout=0.0, stop_at=None):
    """The weights and Adam's moments after 12 steps of `train`."""

    def progress(report):
        if report.steps == stop_at:
            raise KeyboardInterrupt

    model, sampler = workloads.signature_model(device)
    model.scorer.dropout, saved = dropout, Checkpoint(path, "key")
    schedule = Schedule(max_steps=12, batch_size=2, validate_every=4, validation_episodes=4)
    train(model, sampler, sampler, schedule=schedule, progress=progress, checkpoint=saved)
    return {name: value for name, value in saved.load()[1].items() if "best/" not in name}


def test_train_replays_a_graph_and_keeps_in_step_with_the_cpu(tmp_path, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda it: replays.append(replay(it)))
    got, want = trained(tmp_path / "gpu"), trained(tmp_path / "cpu", "cpu")
    assert len(replays) == 12
    torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-4)


def test_a_replayed_step_draws_the_dropout_of_an_eager_one(tmp_path, monkeypatch):
    replayed = trained(tmp_path / "graph", dropout=0.5)
    monkeypatch.setattr(graphs, "_capture", lambda step, device: step)
    torch.testing.assert_close(replayed, trained(tmp_path / "eager", dropout=0.5))


def test_a_resumed_run_ends_on_the_same_bits(tmp_path):
    trained(tmp_path / "cut", dropout=0.5, stop_at=4)
    resumed, whole = (trained(tmp_path / name, dropout=0.5) for name in ("cut", "whole"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_a_step_that_waits_is_not_captured_and_trains_all_the_same(tmp_path, caplog):
    with fastfs.backend("reference"):  # whose biLSTM reads the lengths
        got = trained(tmp_path / "reference")
    assert "cannot be captured" in caplog.text
    torch.testing.assert_close(got, trained(tmp_path / "cpu", "cpu"), rtol=1e-3, atol=1e-4)


def test_a_hice_step_never_waits():
    synthetic = pytest.importorskip("fastfs.oov.hice.synthetic")  # as for the signature model
    step = synthetic.training_step(synthetic.Draws(batch=4), dim=8, words=50, device="cuda")
    step()
    graphs._refusing_to_wait(step)
    with pytest.raises(RuntimeError, match="synchronizing"):
        graphs._refusing_to_wait(torch.ones(1, device="cuda").item)


def test_a_side_stream_is_the_one_used():
    x, y = torch.randn(8, 25, 300, device="cuda"), torch.randn(8, 25, 5, device="cuda")
    sampler = fastfs.EpisodeSampler(torch.arange(300, device="cuda") % 10)
    want = ops.ridge_solve(x, y), sampler.sample(7, 3).query
    late_x, start = torch.zeros_like(x), torch.tensor(0, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)  # a kernel in any other stream would read the zeros
        late_x.copy_(x), start.fill_(7)
        got = ops.ridge_solve(late_x, y), sampler.sample(start, 3).query
    torch.cuda.synchronize()
    assert all(torch.equal(*pair) for pair in zip(got, want, strict=True))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU")
@pytest.mark.parametrize("name", workloads.USUAL)
def test_tensors_on_a_gpu_that_is_not_the_current_one(name):
    got = workloads.run(workloads.USUAL[name], "cuda:1")
    assert {t.device.index for t in got} == {1}
    assert torch.cuda.current_device() == 0
    workloads.assert_same(got, workloads.run(workloads.USUAL[name], "cpu"))


@pytest.mark.parametrize("bad", [50, -1, 2**40, -(2**63)])
def test_bad_ids_and_offsets_give_nan(bad):
    table, ids, offsets = workloads.words("cuda", [3, 4], 300)
    scores, probes = torch.zeros(7, device="cuda"), table[:10].view(2, 5, 300)
    ids[5] = bad
    pooled = ops.attention_pool(table, scores, offsets, ids=ids)
    assert pooled.isnan().all(1).tolist() == [False, True]
    assert token_signal(table, ids, offsets, probes).isnan().nonzero().tolist() == [[5]]
    classes = ids, offsets, offsets[0]
    assert score_episodes(table, *classes, 0, 1, 2, 1, 2, "ridge", 1.0).isnan().item() == (
        bad in torch.cat(torch.ops.fastfs.draw(*classes, 0, 1, 2, 1, 2)[1:], 1)
    )
    offsets[1], weights = bad, [weight.cuda() for weight in lstm_weights(2, 25)]
    assert ops.attention_pool(table[:7], scores, offsets).isnan().all()
    assert ops.bilstm_score(table[:7, :2], offsets, *weights).isnan().all()


@pytest.mark.huge
def test_more_than_two_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 6 * 2**30:
        pytest.skip("needs 6 GB of free GPU memory")
    table = torch.zeros(2**23 + 64, 256, dtype=torch.float16, device="cuda")
    last = table[-32:].normal_()
    ids, offsets = torch.arange(len(table) - 32, len(table)).cuda(), offsets_of([32]).cuda()
    pooled = ops.attention_pool(table, torch.zeros(32, device="cuda"), offsets, ids=ids)
    assert_near(pooled, last.cpu().double().mean(0, keepdim=True))
    signal = token_signal(table, ids, offsets, last[None, :5])
    assert_near(signal, (last.double() @ last[:5].double().T).abs().amax(1).cpu())
    x, y = table.view(-1, 32, 256), torch.randn(32, 2, device="cuda")
    assert torch.equal(ops.ridge_solve(x, y)[-1], ops.ridge_solve(last, y))
