"""The arithmetic of each operator, for torch.utils.flop_counter.FlopCounterMode.

As in PyTorch's own formulas, a multiply-add is two operations, and activations count nothing.
"""

import math
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

Shape = Sequence[int]

_COUNTER = "torch.utils.flop_counter"


def ridge(n: int, d: int, c: int, q: int) -> int:
    """Half a Gram matrix, its factor, two triangular solves, the weights and the predictions."""
    order = min(n, d)
    return order * (order + 1) * max(n, d) + order**3 // 3 + 2 * order**2 * c + 2 * (n + q) * d * c


def ridge_backward(n: int, d: int, c: int, q: int, need_x: bool, need_query: bool) -> int:
    return 2 * d * c * (q + q * need_query + n + 3 * n * need_x) + 2 * min(n, d) ** 2 * c


def loo(n: int, d: int, c: int, kernel: bool = False) -> int:
    """Half a Gram matrix, its factor and that factor's inverse, and the rows' predictions."""
    order = min(n, d)
    rows = 2 * n**2 * c if n <= d else n * d**2 + 4 * n * d * c
    return (not kernel) * order * (order + 1) * max(n, d) + 2 * order**3 // 3 + rows


def loo_backward(n: int, d: int, c: int, kernel: bool = False, solution: bool = False) -> int:
    """For x."""
    if n > d:
        return 5 * n * d**2 + 8 * n * d * c
    return (not solution) * 4 * n**3 // 3 + 6 * n**2 * c + (not kernel) * 2 * n**2 * d


def distance_head(n: int, d: int, way: int, q: int, nearest: bool) -> int:
    """As a product of the queries with the rows, or with the class means."""
    return 2 * q * n * d if nearest else 2 * q * way * d + n * d


def path(order: int, columns: int, probes: int | None, forms: bool) -> int:
    """For one penalty, by a factor of its own."""
    probed = order**3 // 3 if probes is None else probes * order**2
    return order**3 // 3 + 2 * order**2 * columns + probed * forms


def bilstm(tokens: int, documents: int, features: int, hidden: int) -> tuple[int, int]:
    """The products with the input, and all others. A document's first step has no recurrent one."""
    recurrent = 16 * max(tokens - documents, 0) * hidden**2
    return 16 * tokens * hidden * features, recurrent + 4 * tokens * hidden


def attention(q: Tensor, offsets: Tensor) -> int:
    """Two products for each pair of a document's tokens. Unknown lengths count as equal."""
    if is_fake(offsets) or offsets.is_meta:
        pairs = q.shape[0] ** 2 // max(offsets.shape[0] - 1, 1)
    else:
        pairs = int(offsets.diff().square().sum())
    return 4 * pairs * q.shape[1] * q.shape[2]


def _ridge_sizes(x: Shape, y: Shape, query: Shape | None) -> tuple[int, int, int, int]:
    return x[1], x[2], y[2], 0 if query is None else query[1]


def _path(
    system: Shape, rhs: Shape, lams: Shape, probes: Shape | None, forms: bool, *_: Any
) -> int:
    return math.prod(lams) * path(system[1], rhs[2], probes[1] if probes else None, forms)


def _bilstm(x: Shape, offsets: Shape, w_ih: Shape, w_hh: Shape, *_: Any) -> tuple[int, int]:
    return bilstm(x[0], offsets[0] - 1, x[1], w_hh[2])


def _bilstm_backward(grad: Shape, *inputs: Any) -> int:
    direct, others = _bilstm(*inputs)
    return direct * (1 + inputs[-1]) + 2 * others


def _episodes(features: Shape, *rest: Any) -> int:
    count, way, shot, query, head = rest[4:9]
    if head == "ridge":
        return count * ridge(way * shot, features[1], way, way * query)
    return count * 2 * way * query * features[1] * way * (shot if head == "nearest" else 1)


def _product(a: Shape, b: Shape) -> int:
    return 2 * math.prod(torch.broadcast_shapes(a[:-2], b[:-2])) * a[-2] * a[-1] * b[-1]


def logistic(support: Shape, members: Shape, query: Shape, steps: int) -> int:
    """The Gram matrix, a product with it for each step allowed, the weights and the logits."""
    (batch, n, d), way = support, members[2]
    return batch * (n * (n + 1) * d + 2 * steps * way * n**2 + 2 * way * (n + query[1]) * d)


def iterated(support: Shape, members: Shape, query: Shape, moving: int, steps: int) -> int:
    """The class means and the logits. Each step scores `moving` rows, and then adds them up."""
    return 2 * support[0] * members[2] * support[2] * (support[1] + query[1] + 2 * steps * moving)


# From an operator's arguments, with shapes in place of tensors. `draw` and `gather` do none.
_FORMULAS: dict[str, Callable[..., int]] = {
    "ridge": lambda x, *rest: x[0] * ridge(*_ridge_sizes(x, *rest[:2])),
    "ridge_backward": lambda grad, x, *rest: (
        x[0] * ridge_backward(*_ridge_sizes(x, *rest[:2]), *rest[-1][::2])
    ),
    "ridge_head": lambda x, query, *rest: x[0] * ridge(x[1], x[2], rest[4], query[1]),
    "ridge_head_backward": lambda grad, x, *rest: (
        x[0] * ridge_backward(x[1], x[2], grad[2], grad[1], *rest[-1][:2])
    ),
    "distance_head": lambda x, query, *rest: (
        x[0] * distance_head(x[1], x[2], rest[3], query[1], rest[4])
    ),
    "distance_head_backward": lambda grad, x, *_: 4 * math.prod(grad) * x[2],
    "loo": lambda x, y, *rest: x[0] * loo(x[1], x[2], y[2], rest[2]),
    "loo_backward": lambda grad, x, *rest: x[0] * loo_backward(x[1], x[2], grad[2], *rest[3:5]),
    "padded_pool": lambda hidden, *_: 4 * math.prod(hidden),  # shapes do not tell the padding
    "padded_pool_backward": lambda grad, hidden, *rest: (
        (2 + 4 * rest[-1][0] + 2 * rest[-1][1]) * math.prod(hidden)
    ),
    "path": _path,
    "path_backward": lambda grad, grad_forms, *inputs: 2 * _path(*inputs),
    "product": _product,
    "pool": lambda values, scores, *_: 2 * scores[0] * values[1],
    "pool_backward": lambda grad, values, weights, *rest: (
        2 * weights[0] * values[1] * sum(rest[-2:])
    ),
    "attention": lambda q, k, v, offsets: attention(q, offsets),
    "attention_backward": lambda grad, q, k, v, offsets: 2 * attention(q, offsets),
    "bilstm": lambda *inputs: sum(_bilstm(*inputs)),
    "bilstm_backward": _bilstm_backward,
    "signal": lambda table, ids, offsets, probes, _: 2 * ids[0] * probes[1] * probes[2],
    "episodes": _episodes,
    "logistic": lambda support, members, query, *rest: logistic(
        support, members, query, int(rest[2])
    ),
    "soft_kmeans": lambda support, members, query, *rest: iterated(
        support, members, query, query[1], rest[3]
    ),
    "tim": lambda support, members, query, *rest: iterated(
        support, members, query, support[1] + query[1], rest[5]
    ),
}
_TAKING_TENSORS = ("attention", "attention_backward")  # their shapes do not tell the work
_waiting: list[str] = []


def declare(name: str) -> None:
    """Have FlopCounterMode count the operator `name`, if it has a formula."""
    if name in _FORMULAS:
        _waiting.append(name)
    if _COUNTER in sys.modules:
        _register(sys.modules[_COUNTER])


def _register(counter: ModuleType) -> None:
    while _waiting:
        name = _waiting.pop()
        counter.register_flop_formula(getattr(torch.ops.fastfs, name), name in _TAKING_TENSORS)(
            lambda *arguments, _formula=_FORMULAS[name], **_: _formula(*arguments)
        )


class _RegisterOnImport:
    """PyTorch's counter imports Triton, so the formulas wait until something else loads it."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == _COUNTER else None
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            _register(module)

        spec.loader.exec_module = execute_and_register
        return spec


sys.meta_path.insert(0, _RegisterOnImport())
