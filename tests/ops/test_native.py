"""What only the C++ kernels promise: the same bits however the work is cut, and 64-bit offsets."""

import mmap

import oracles
import pytest
import torch
from oracles import assert_near, lstm_weights, offsets_of

import fastfs
from fastfs import ops
from fastfs.ops import native
from fastfs.ops.signal.function import token_signal
from fastfs.profiling.measure import peak_memory


def ragged(documents):
    offsets = offsets_of(torch.randint(0, 24, (documents,)).tolist())
    return offsets, int(offsets[-1])


def ridge_case(batch, n, d, c, q):
    inputs = [torch.randn(batch, n, d), torch.randn(batch, n, c), torch.randn(batch, q, d)]
    return lambda: oracles.values_and_gradients(ops.ridge_predict, [*inputs, torch.ones(batch) * 9])


def path_case():
    inputs = [torch.randn(37, 25, 60), torch.randn(37, 25, 5), torch.rand(7, 1) + 0.1]
    return lambda: oracles.values_and_gradients(ops.ridge_loo, inputs)


def pool_case():
    offsets, tokens = ragged(700)
    inputs = [torch.randn(50, 70), torch.randn(tokens), offsets, torch.randint(50, (tokens,))]
    return lambda: oracles.values_and_gradients(
        lambda *given: ops.attention_pool(*given[:3], ids=given[3]), inputs
    )


def attention_case():
    offsets, tokens = ragged(60)
    inputs = [*torch.randn(3, tokens, 3, 10), offsets]
    return lambda: oracles.values_and_gradients(ops.ragged_attention, inputs)


def bilstm_case():
    offsets, tokens = ragged(500)
    inputs = [torch.randn(tokens, 2), offsets, *lstm_weights(2, 9)]
    return lambda: oracles.values_and_gradients(
        lambda *given: ops.bilstm_score(*given, dropout=0.2, seed=1), inputs
    )


def signal_case():
    given = torch.randn(900, 40), torch.randint(900, (5000,)), offsets_of([3000, 2000])
    probes = torch.randn(2, 45, 40)
    return lambda: [token_signal(*given, probes, entropy=entropy) for entropy in (False, True)]


def episodes_case():
    sampler, features = fastfs.EpisodeSampler(torch.arange(400) % 8), torch.randn(400, 33)
    wide = torch.randn(400, 700)  # enough to be scored class by class
    return lambda: [
        *sampler.sample(0, 99),
        *(fastfs.evaluate(each, sampler, episodes=99).accuracies for each in (features, wide)),
    ]


CASES = {
    "ridge": lambda: ridge_case(37, 25, 60, 5, 30),
    "one-dual-ridge": lambda: ridge_case(1, 130, 200, 7, 300),
    "one-primal-ridge": lambda: ridge_case(1, 700, 110, 50, 130),
    "path": path_case,
    "pool": pool_case,
    "attention": attention_case,
    "bilstm": bilstm_case,
    "signal": signal_case,
    "episodes": episodes_case,
}


@pytest.mark.parametrize("case", CASES)
def test_results_do_not_depend_on_the_thread_count(cpu_kernels, case):
    if case.startswith(("one-", "path")) and native.extension.current_isa() == "baseline":
        pytest.skip("the baseline build leaves large systems and batched products to BLAS")
    run, before, found = CASES[case](), torch.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            found.append(run())
    finally:
        torch.set_num_threads(before)
    for other in found[1:]:
        assert all(torch.equal(*pair) for pair in zip(found[0], other, strict=True))


def test_a_result_does_not_depend_on_its_batch(cpu_kernels):
    x, y, query = torch.randn(9, 25, 70), torch.randn(9, 25, 5), torch.randn(9, 11, 70)
    assert torch.equal(ops.ridge_predict(x, y, query)[4], ops.ridge_predict(x[4], y[4], query[4]))
    offsets, weights = offsets_of([3, 20, 7] * 30), lstm_weights(2, 25)
    x, alone = torch.randn(900, 2), torch.tensor([0, 7])
    scores = ops.bilstm_score(x, offsets, *weights)
    assert torch.equal(scores[23:30], ops.bilstm_score(x[23:30], alone, *weights))
    pooled = ops.attention_pool(x, scores, offsets)
    assert torch.equal(pooled[2:3], ops.attention_pool(x[23:30], scores[23:30], alone))


@pytest.mark.huge
def test_native_kernels_reach_past_two_billion_elements(tmp_path):
    rows, width = 2**22 + 64, 512
    with open(tmp_path / "sparse", "w+b") as file:  # only the pages that are touched exist
        file.truncate(rows * width * 4)
        table = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.float32).view(rows, width)
    table[-20:] = tail = torch.randn(20, width)
    ids, offsets, scores = torch.arange(rows - 20, rows), offsets_of([8, 12]), torch.randn(20)
    want = oracles.pool(tail.double(), scores.double(), offsets)
    assert_near(ops.attention_pool(table, scores, offsets, ids=ids), want)
    probes = torch.randn(2, 3, width)
    want = token_signal(tail, torch.arange(20), offsets, probes)
    assert torch.equal(token_signal(table, ids, offsets, probes), want)
    x, y = table.as_strided((2, 20, width), ((rows - 20) * width, width, 1)), torch.randn(20, 2)
    assert torch.equal(ops.ridge_solve(x, y)[1], ops.ridge_solve(tail, y))


def test_native_operators_never_write_past_a_half_output():
    x, offsets, weights = torch.randn(900, 2).bfloat16(), offsets_of([900]), lstm_weights(2, 3)
    scores = torch.ops.fastfs.bilstm(x, offsets, *weights, 0.0, None)  # as an exported graph does
    assert torch.equal(scores, ops.bilstm_score(x, offsets, *weights))
    with pytest.raises(ValueError, match="wrong shape or dtype"):
        torch.ops.fastfs.bilstm(x, offsets, *(w.bfloat16() for w in weights), 0.0, None)
    with pytest.raises(ValueError, match="wrong shape or dtype"):
        torch.ops.fastfs.signal(x, torch.arange(900), offsets, x[None, :3], False)


def test_an_unsolvable_episode_has_no_finite_gradient(cpu_kernels):
    x, y = 1e8 * torch.ones(3, 8), torch.ones(3, 2, requires_grad=True)
    ops.ridge_solve(x, y, 1e-6).sum().backward()
    assert y.grad.isnan().all()


def test_native_operators_check_shapes_when_called_directly():
    x, lam = torch.ones(2, 3, 4), torch.ones(2)
    with pytest.raises(ValueError, match="wrong shape or dtype"):
        torch.ops.fastfs.ridge(x, torch.ones(2, 9, 1), None, lam, None, False)
    with pytest.raises(ValueError, match="wrong shape or dtype"):
        torch.ops.fastfs.pool(torch.ones(3, 4), torch.ones(9), torch.tensor([0, 9]), None)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_number_is_read_as_it_is(cpu_kernels, dtype):
    values = torch.arange(-(2**15), 2**15 + 18).short().view(dtype).view(-1, 73)
    scores, offsets = torch.zeros(len(values)), torch.arange(len(values) + 1)
    pooled = ops.attention_pool(values, scores, offsets)
    torch.testing.assert_close(pooled, values.float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_inputs_give_the_bits_of_their_float32_values_without_a_copy(cpu_kernels, dtype):
    stored, (offsets, tokens) = torch.randn(4000, 75).to(dtype), ragged(40)
    ids, y = torch.randint(4000, (tokens,)), torch.randn(10, 25, 3, requires_grad=True)
    scores, probes = torch.randn(tokens, requires_grad=True), torch.randn(40, 6, 75)
    sampler = fastfs.EpisodeSampler(torch.arange(4000) % 8)

    def run(table):
        x, query = table.view(10, 400, 75).split([25, 375], 1)
        pooled, predicted = (
            ops.attention_pool(table, scores, offsets, ids=ids),
            ops.ridge_predict(x, y, query),
        )
        gradients = torch.autograd.grad(
            pooled.square().sum() + predicted.square().sum(), [scores, y]
        )
        accuracies = fastfs.evaluate(table, sampler, episodes=9).accuracies
        exact = (
            pooled,
            predicted,
            gradients[0],
            accuracies,
            token_signal(table, ids, offsets, probes),
        )
        return exact, gradients[1]

    (got, got_y), (want, want_y) = run(stored), run(stored.float())
    assert all(torch.equal(*pair) for pair in zip(got, want, strict=True))
    assert_near(got_y, want_y.double())  # summed over other blocks of queries
    assert peak_memory(lambda: run(stored), cpu_kernels) < stored.nbytes
