"""Each op, forward and backward, on random data: what the GPU tests compile, watch and run."""

import pytest
import torch
from oracles import lstm_weights, offsets_of

import fastfs
from fastfs import nn, ops
from fastfs.ops.gather.function import gather_documents
from fastfs.ops.signal.function import token_signal

LENGTHS = (7, 0, 40, 1)


def with_gradients(out, *leaves):
    return [out.detach(), *torch.autograd.grad(out, leaves, out.detach().cos())]


def ridge(device, batch=2, n=25, d=300, c=5, q=125, dtype=torch.float32, masked=False, offset=0):
    x, query = ((torch.randn(batch, rows, d) / d**0.5).to(device, dtype) for rows in (n, q))
    x = x + offset
    y, lam = torch.randn(batch, n, c).to(device), torch.full((batch,), 0.5, device=device)
    mask = (torch.rand(batch, n) < 0.8).to(device) if masked else None
    leaves = [t.requires_grad_() for t in (x, y, query, lam)]
    if q == 0:
        return with_gradients(ops.ridge_solve(x, y, lam, mask=mask), x, y, lam)
    return with_gradients(ops.ridge_predict(*leaves, mask=mask), *leaves)


def head(device, kind, batch=2, n=10, d=40, c=5, q=20, dtype=torch.float32, padded=False):
    support, query = ((torch.randn(batch, rows, d) / d**0.5).to(device, dtype) for rows in (n, q))
    labels, module = (torch.arange(n) % (c + padded) - int(padded)).repeat(batch, 1), kind(scale=2)
    real = (torch.rand(batch, q) < 0.8).to(device) if padded else None
    leaves = [support.requires_grad_(), query.requires_grad_(), *module.to(device).parameters()]
    out = module(support, labels.to(device), query, way=c, query_mask=real)
    return with_gradients(out.nan_to_num(torch.nan, neginf=0.0), *leaves)


def loo(device, batch=2, n=10, d=20, c=3, masked=False, dtype=torch.float32, op=ops.ridge_loo):
    x, y = (torch.randn(batch, n, size) for size in (d, c))
    x = (x if op is ops.ridge_loo else x @ x.mT).to(device, dtype).requires_grad_()
    y = y.to(device).requires_grad_()
    mask = (torch.rand(batch, n) < 0.8).to(device) if masked else None
    return with_gradients(op(x, y, 2.0, mask=mask), x, y)


def padded_pool(device, lengths=LENGTHS, d=300, dtype=torch.float32):
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).to(device)
    hidden, module = torch.randn(*mask.shape, d).to(device, dtype), nn.AttentionPool(d)
    torch.nn.init.normal_(module.weight, std=d**-0.5)
    out = module.to(device)(hidden.requires_grad_(), mask)
    return with_gradients(out, hidden, module.weight)


def words(device, lengths, d, dtype=torch.float32):
    table, ids = torch.randn(50, d).to(dtype), torch.randint(50, (sum(lengths),))
    return table.to(device), ids.to(device), offsets_of(lengths).to(device)


def pool(device, lengths=LENGTHS, d=300, dtype=torch.float32, learned=False):
    table, ids, offsets = words(device, lengths, d, dtype)
    scores = torch.randn(len(ids)).to(device)
    leaves = [t.requires_grad_() for t in ([scores, table] if learned else [scores])]
    return with_gradients(ops.attention_pool(table, scores, offsets, ids=ids), *leaves)


def attention(device, lengths=LENGTHS, heads=2, d=32):
    leaves = [torch.randn(sum(lengths), heads, d).to(device).requires_grad_() for _ in "qkv"]
    return with_gradients(ops.ragged_attention(*leaves, offsets_of(lengths).to(device)), *leaves)


def bilstm(device, lengths=LENGTHS, features=2, hidden=25, dropout=0.1, learned=False):
    x, offsets = torch.randn(sum(lengths), features).to(device), offsets_of(lengths).to(device)
    weights = [weight.to(device) for weight in lstm_weights(features, hidden)]
    leaves = [t.requires_grad_() for t in ([x, *weights] if learned else weights)]
    return with_gradients(ops.bilstm_score(x, offsets, *weights, dropout=dropout, seed=3), *leaves)


def signal(device, lengths=LENGTHS, d=300, classes=5, entropy=False):
    probes = torch.randn(len(lengths), classes, d).to(device) / d**0.5
    return [token_signal(*words(device, lengths, d), probes, entropy=entropy)]


def gather(device, lengths=LENGTHS):
    _, ids, offsets = words(device, lengths, 1)
    order = torch.randperm(len(lengths)).to(device)
    return [gather_documents(ids, offsets, order, max(lengths))[0][: len(ids)]]


def episodes(device, count=2, way=5, shot=5, query=25, d=300, head="ridge"):
    labels = torch.arange(way * (shot + query)) % way
    features = (torch.randn(len(labels), d) + torch.randn(way, d)[labels] / 4).to(device)
    sampler = fastfs.EpisodeSampler(labels, way=way, shot=shot, query=query)
    return [fastfs.evaluate(features, sampler, episodes=count, head=head).accuracies]


def signature_model(device):
    """A small model and its sampler, the same at every call."""
    pytest.importorskip("fastfs.methods")  # a stock image may lack what it imports
    from fastfs import text
    from fastfs.classify import EmbeddedCorpus, Signatures, SourcePool

    torch.manual_seed(0)
    labels, offsets = torch.arange(42) % 7, offsets_of(torch.randint(1, 7, (42,)).tolist())
    ids = (40 ** torch.rand(int(offsets[-1]))).long()
    documents = text.Corpus([f"w{i}" for i in range(40)], ids, offsets)
    corpus = EmbeddedCorpus(documents, torch.randn(40, 20) / 3)
    model = Signatures(corpus, SourcePool.count(corpus, labels, range(7)), dropout=0.0)
    return model.to(device), fastfs.EpisodeSampler(labels, way=3, shot=2, query=3).to(device)


USUAL = {
    "ridge": (ridge, {}),
    "ridge-solve": (ridge, {"q": 0}),
    "ridge_head": (head, {"kind": nn.RidgeHead}),
    "distance_head": (head, {"kind": nn.PrototypeHead}),
    "distance_head-nearest": (head, {"kind": nn.NearestNeighborHead}),
    "loo": (loo, {}),
    "loo-kernel": (loo, {"op": ops.kernel_ridge_loo}),
    "pool": (pool, {}),
    "padded_pool": (padded_pool, {}),
    "attention": (attention, {}),
    "bilstm": (bilstm, {}),
    "signal": (signal, {}),
    "gather": (gather, {}),
    "episodes": (episodes, {}),
    "episodes-prototype": (episodes, {"head": "prototype"}),
}
# Each kernel's largest tiles, and the branches that the usual sizes leave out.
LARGEST = {
    "ridge": (ridge, {"batch": 1, "n": 128, "d": 136, "c": 20, "q": 9, "masked": True}),
    "ridge-primal": (ridge, {"batch": 1, "n": 40, "d": 20, "q": 9, "dtype": torch.float16}),
    "distance_head": (head, {"kind": nn.PrototypeHead, "n": 40, "c": 20, "padded": True}),
    "distance_head-nearest": (
        head,
        {"kind": nn.NearestNeighborHead, "n": 40, "c": 20, "padded": True},
    ),
    "loo": (loo, {"batch": 1, "n": 64, "d": 70, "c": 20, "masked": True, "dtype": torch.half}),
    "loo-kernel": (loo, {"batch": 1, "n": 50, "masked": True, "op": ops.kernel_ridge_solve}),
    "padded_pool": (padded_pool, {"lengths": (3, 1), "d": 2100, "dtype": torch.float16}),
    "pool": (pool, {"d": 1024, "dtype": torch.float16, "learned": True}),
    "attention": (attention, {"heads": 1, "d": 100}),
    "attention-64": (attention, {"lengths": (70, 0, 3), "heads": 1, "d": 64}),
    "bilstm": (bilstm, {"lengths": (3, 5), "features": 12, "hidden": 64, "learned": True}),
    "signal": (signal, {"d": 40, "classes": 77, "entropy": True}),
    "episodes": (episodes, {"count": 1, "way": 20, "query": 2, "d": 104}),
    "episodes-nearest": (episodes, {"count": 1, "way": 20, "query": 2, "d": 40, "head": "nearest"}),
}
EVERY = {**USUAL, **{f"{name}-largest": case for name, case in LARGEST.items()}}


def run(case, device, **changes):
    function, sizes = case
    torch.manual_seed(0)
    return function(device, **{**sizes, **changes})


def assert_same(got, want):
    for ours, theirs in zip(got, want, strict=True):
        tolerance = 1e-3 if ours.dtype == torch.float16 else 1e-4
        ours, theirs = ours.cpu().double(), theirs.cpu().double()
        assert (ours - theirs).norm() <= tolerance * theirs.norm()
