"""Every kernel against its reference in float64, on shapes that hypothesis chooses and shrinks."""

import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from oracles import TOLERANCE, assert_near, lstm_weights, offsets_of, values_and_gradients

import fastfs
from fastfs import ops
from fastfs.ops.episodes.function import HEADS, score_episodes
from fastfs.ops.gather.function import gather_documents
from fastfs.ops.signal.function import token_signal

seeded = settings(
    max_examples=12,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
dtypes = st.sampled_from(list(TOLERANCE))
widths = st.integers(1, 100)
document_lengths = st.lists(st.integers(0, 20), min_size=1, max_size=20)


def assert_matches_reference(function, inputs, device, dtype):
    got = values_and_gradients(function, inputs, device, dtype)
    with fastfs.backend("reference"):
        want = values_and_gradients(function, inputs, dtype=torch.float64)
    for pair in zip(got, want, strict=True):
        assert_near(*pair, TOLERANCE[dtype])


@st.composite
def systems(draw):
    """x, y, query, lam and mask, on either side of the switch from the dual form to the primal."""
    torch.manual_seed(0)
    batch, n, d, c, q = (draw(st.integers(1, most)) for most in (3, 40, 60, 9, 20))
    x, query = (torch.randn(batch, rows, d) / max(n, d) ** 0.5 for rows in (n, q))
    mask = torch.rand(batch, n) < draw(st.sampled_from([1.0, 0.7]))
    return [x, torch.randn(batch, n, c), query, torch.rand(batch) + 0.1, mask]


@st.composite
def samplers(draw):
    way, shot, query = (draw(st.integers(1, most)) for most in (7, 6, 40))
    spare = draw(st.lists(st.integers(0, 50), min_size=way, max_size=way + 4))
    torch.manual_seed(0)
    labels = torch.repeat_interleave(torch.tensor(spare) + shot + query)
    labels = labels[torch.randperm(len(labels))]
    seed = draw(st.integers(0, 2**64 - 1))
    return fastfs.EpisodeSampler(labels, way=way, shot=shot, query=query, seed=seed), labels


@seeded
@given(systems(), dtypes)
def test_ridge(kernels, system, dtype):
    predict = lambda *given: ops.ridge_predict(*given[:4], mask=given[4])  # noqa: E731
    assert_matches_reference(predict, system, kernels, dtype)


@seeded
@given(systems(), st.integers(1, 6), dtypes)
def test_ridge_path_and_leave_one_out(kernels, system, count, dtype):
    def both(x, y, query, lam, mask):
        lams = torch.stack([lam * 2**i for i in range(count)])
        path = ops.ridge_path(x, y, lams, query=query, mask=mask)
        return torch.cat([path, ops.ridge_loo(x, y, lams, mask=mask)], 2)

    assert_matches_reference(both, system, kernels, dtype)


@seeded
@given(document_lengths, widths, dtypes)
def test_pool(kernels, lengths, width, dtype):
    torch.manual_seed(0)
    offsets, tokens = offsets_of([3, *lengths]), 3 + sum(lengths)
    inputs = [torch.randn(30, width), torch.randn(tokens), offsets, torch.randint(30, (tokens,))]
    pool = lambda *given: ops.attention_pool(*given[:3], ids=given[3])  # noqa: E731
    assert_matches_reference(pool, inputs, kernels, dtype)


@seeded
@given(document_lengths, st.integers(1, 9), st.integers(1, 30), st.sampled_from([0, 0.3]), dtypes)
def test_bilstm(kernels, lengths, features, hidden, dropout, dtype):
    torch.manual_seed(0)
    x = torch.randn(sum(lengths), features)
    inputs = [x, offsets_of(lengths), *lstm_weights(features, hidden)]
    score = lambda *given: ops.bilstm_score(*given, dropout=dropout, seed=1)  # noqa: E731
    assert_matches_reference(score, inputs, kernels, dtype)


@seeded
@given(document_lengths, widths, st.integers(1, 20), st.booleans(), dtypes)
def test_signal(kernels, lengths, width, classes, entropy, dtype):
    torch.manual_seed(0)
    table, probes = torch.randn(30, width), torch.randn(len(lengths), classes, width) / width**0.5
    rest = torch.randint(30, (sum(lengths),)), offsets_of(lengths), probes
    got = token_signal(table.to(kernels, dtype), *(t.to(kernels) for t in rest), entropy=entropy)
    with fastfs.backend("reference"):
        assert_near(got, token_signal(table.double(), *rest, entropy=entropy), TOLERANCE[dtype])


@seeded
@given(document_lengths, st.lists(st.integers(0, 1000), max_size=30))
def test_gather(kernels, lengths, picks):
    documents = torch.tensor(picks, dtype=torch.int64) % len(lengths)
    inputs = torch.arange(sum(lengths)), offsets_of(lengths), documents
    ids, ends = gather_documents(*(t.to(kernels) for t in inputs), max(lengths))
    with fastfs.backend("reference"):
        want = gather_documents(*inputs, max(lengths))
    assert (ids[: ends[-1]].tolist(), ends.tolist()) == tuple(t.tolist() for t in want)


@seeded
@given(samplers(), st.integers(0, 2**62))
def test_the_sampler_draws_the_references_episodes_and_no_row_twice(kernels, drawn, start):
    sampler, labels = drawn
    batch = [part.cpu() for part in sampler.to(kernels).sample(start, 4)]
    with fastfs.backend("reference"):
        later = sampler.sample(start + 1, 3)
    assert all(torch.equal(ours[1:], theirs) for ours, theirs in zip(batch, later, strict=True))
    classes, support, query = batch
    assert torch.equal(labels[support], classes.repeat_interleave(sampler.shot, 1))
    assert torch.equal(labels[query], classes.repeat_interleave(sampler.query, 1))
    for episode in (*classes, *torch.cat([support, query], 1)):
        assert len(episode.unique()) == len(episode)


@seeded
@given(samplers(), widths, st.sampled_from(HEADS), st.integers(1, 9))
def test_episodes(kernels, drawn, width, head, count):
    sampler, labels = drawn
    features = torch.randn(len(labels), width, dtype=torch.float64) + labels[:, None] / 9
    arguments = sampler.to(kernels).draw_arguments(0, count)
    got = score_episodes(features.to(kernels), *arguments, head, 1.0)
    with fastfs.backend("reference"):
        want = score_episodes(features, *sampler.draw_arguments(0, count), head, 1.0)
    torch.testing.assert_close(got.cpu(), want)
