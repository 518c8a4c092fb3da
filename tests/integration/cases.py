"""A call of every differentiable function and module, in sizes that can vary."""

import torch

from fastfs import nn, ops

LAMS = [0.5, 1.0, 3.0]


def _rows(size, features):
    """x, y, query, lam and a mask, under which lies NaN."""
    n = 4 + size
    x, y = torch.randn(2 + size, n, features), torch.randn(n, 3)
    mask = torch.arange(n) != 1
    x[:, 1] = torch.nan
    return x, y, torch.randn(2 + size, 7 + size, features), torch.tensor(LAMS), mask


def _kernel(size):
    x, y, _, lams, mask = _rows(size, 12)
    return x @ x.mT, y, lams, mask


def _offsets(size):
    return torch.tensor([0, 3, 3, *range(4, 5 + size), 9 + size])


def _pool(size):
    return torch.randn(10 + size, 6), torch.randn(10 + size), _offsets(size)


def _table(size):
    _, scores, offsets = _pool(size)
    return torch.randn(7, 6), scores, offsets, torch.randint(7, scores.shape)


def _heads(size):
    return *(torch.randn(10 + size, 2, 3) for _ in "qkv"), _offsets(size)


def _lstm(size):
    weights = [torch.randn(shape) / 2 for shape in ((2, 12, 2), (2, 12, 3), (2, 12), (6,))]
    return torch.randn(10 + size, 2), _offsets(size), *weights


def _episode(size):
    x, _, query, _, mask = _rows(size, 12)
    return x, torch.where(mask, torch.arange(len(mask)) % 2, -1), query


def _padded(size):
    return torch.randn(2 + size, 5 + size, 3), torch.randint(2, (2 + size, 5 + size))


def _head(kind):
    head = kind()
    return lambda *episode: head(*episode, way=2), _episode


def _attention():
    pool = nn.AttentionPool(3)
    pool.load_state_dict({"weight": torch.tensor([0.3, -0.7, 1.1])})
    return lambda hidden, mask: pool(hidden, mask)


def _dual(size):
    return _rows(size, 12)


def _primal(size):
    return _rows(size, 3)


def _path(x, y, query, lams, mask):
    return ops.ridge_path(x, y, lams, query=query, mask=mask)


def _loo(x, y, query, lams, mask):
    return ops.ridge_loo(x, y, lams[:, None], mask=mask)


def _one_loo(x, y, query, lams, mask):
    return ops.ridge_loo(x, y, lams[0], mask=mask)


def _weighted(size):
    x, y, query, lams, mask = _dual(size)
    return x, y, query, lams, mask, torch.rand(len(mask)) + 0.5


def _weighted_predict(x, y, query, lams, mask, weight):
    return ops.ridge_predict(x, y, query, lams[0], mask=mask, weight=weight, intercept=True)


def _weighted_loo(x, y, query, lams, mask, weight):
    return ops.ridge_loo(x, y, lams[:, None], mask=mask, weight=weight, intercept=True)


# name: (function, size -> its arguments)
CASES = {
    "ridge_solve": (lambda x, y, _, lam, mask: ops.ridge_solve(x, y, lam[0], mask=mask), _primal),
    "ridge_predict": (
        lambda x, y, query, lam, mask: ops.ridge_predict(x, y, query, lam[0], mask=mask),
        _dual,
    ),
    "ridge_path": (_path, _dual),
    "ridge_loo": (_loo, _primal),
    "ridge_loo_dual": (_one_loo, _dual),
    "ridge_loo_primal": (_one_loo, _primal),
    "weighted_predict": (_weighted_predict, _weighted),
    "weighted_loo": (_weighted_loo, _weighted),
    "kernel_ridge_solve": (
        lambda k, y, lams, mask: ops.kernel_ridge_solve(k, y, lams[0], mask=mask),
        _kernel,
    ),
    "kernel_ridge_loo": (
        lambda k, y, lams, mask: ops.kernel_ridge_loo(k, y, lams[:, None], mask=mask),
        _kernel,
    ),
    "attention_pool": (ops.attention_pool, _pool),
    "attention_pool_ids": (lambda v, s, o, ids: ops.attention_pool(v, s, o, ids=ids), _table),
    "ragged_attention": (ops.ragged_attention, _heads),
    "bilstm_score": (lambda *given: ops.bilstm_score(*given, dropout=0.25, seed=3), _lstm),
    "RidgeHead": _head(nn.RidgeHead),
    "PrototypeHead": _head(nn.PrototypeHead),
    "NearestNeighborHead": _head(nn.NearestNeighborHead),
    "AttentionPool": (_attention(), _padded),
}


def case(name, size=0, dtype=torch.float32):
    """The function, and arguments of which the floating-point ones need gradients."""
    function, make = CASES[name]
    torch.manual_seed(size)
    return function, tuple(
        t.to(dtype).requires_grad_() if t.is_floating_point() else t for t in make(size)
    )


def loss(out):
    return out.double().sin().sum()


def with_gradients(function, inputs):
    out = function(*inputs)
    wanted = [t for t in inputs if t.requires_grad]
    return out, *torch.autograd.grad(loss(out), wanted, materialize_grads=True)
