"""The biLSTM scorer, through PyTorch's LSTM or a step at a time."""

import torch
from torch import Tensor

from fastfs.profiling.data import Shape
from fastfs.profiling.plain import Form
from fastfs.profiling.plain.compiling import compilable

_TOKENS_A_BUCKET = 8192  # on a CPU, where a bucket's gates should stay in cache
_DOCUMENTS_A_SWEEP = 1024


def parameters_of(side: int, w_ih: Tensor, w_hh: Tensor, bias: Tensor) -> list[Tensor]:
    return [w_ih[side], w_hh[side], bias[side], torch.zeros_like(bias[side])]


def lstm_settings(w_ih: Tensor) -> tuple[bool, int, float, bool]:
    """Biases, one layer, no dropout, and whether to keep what the backward pass needs."""
    return True, 1, 0.0, w_ih.requires_grad and torch.is_grad_enabled()


def buckets(
    x: Tensor, offsets: Tensor, w_ih: Tensor, w_hh: Tensor, bias: Tensor, v: Tensor
) -> Tensor:
    """Documents of like length, padded at the end, through the library's LSTM in each direction."""
    lengths, order = offsets.diff().sort()
    size = len(order) if x.is_cuda else max(32, _TOKENS_A_BUCKET * len(order) // len(x))
    sides = [parameters_of(side, w_ih, w_hh, bias) for side in range(2)]
    cells, scores = [], []
    for length, first in zip(lengths.split(size), offsets[order].split(size), strict=True):
        steps = torch.arange(int(length[-1]), device=x.device)[:, None]
        padding, state = steps >= length, x.new_zeros(1, len(length), w_hh.shape[2])
        for parameters, tokens, weight in zip(
            sides, (first + steps, first + length - 1 - steps), v.view(2, -1), strict=True
        ):
            tokens = tokens.masked_fill(padding, len(x)).flatten()  # one past the last
            inputs = x.index_select(0, tokens.clamp(max=len(x) - 1)).view(*padding.shape, -1)
            settings = (*lstm_settings(w_ih), False, False)
            states = torch.lstm(inputs, (state, state), parameters, *settings)[0]
            cells.append(tokens)
            scores.append(states.flatten(0, 1) @ weight)
    return x.new_zeros(len(x) + 1).scatter_add(0, torch.cat(cells), torch.cat(scores))[:-1]


@compilable(dynamic=True)
def _cell(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """gates [2,4h,docs] and c [2,h,docs]. tanh(z) is 2 sigmoid(2z) - 1, which is faster."""
    i, f, g, o = gates.sigmoid().chunk(4, 1)
    c = torch.addcmul(f * c - i, i, g, value=2)
    return torch.addcmul(-o, o, (2 * c).sigmoid(), value=2), c


def stepwise(
    x: Tensor, offsets: Tensor, w_ih: Tensor, w_hh: Tensor, bias: Tensor, v: Tensor
) -> Tensor:
    """Both directions at once, a step at a time, over the documents that have not ended."""
    hidden, (lengths, order) = w_hh.shape[2], offsets.diff().sort(descending=True)
    doubled = x.new_tensor([1, 1, 2, 1]).repeat_interleave(hidden)[:, None]
    weights = torch.cat([w_ih, bias[..., None], w_hh], 2) * doubled
    with_one = torch.cat([x, torch.ones_like(x[:, :1])], 1)
    size = len(order) if x.is_cuda else _DOCUMENTS_A_SWEEP
    cells, scores = [], []
    for length, first in zip(lengths.split(size), offsets[order].split(size), strict=True):
        real = torch.arange(int(length[0]), device=x.device)[:, None] < length
        step, document = real.nonzero(as_tuple=True)
        tokens = torch.stack([first[document] + step, (first + length - 1)[document] - step])
        h = c = x.new_zeros(2, hidden, len(length))
        inputs = torch.embedding(with_one, tokens).mT.contiguous()
        for now in inputs.split(real.sum(1).tolist(), 2):
            if now.shape[2] < h.shape[2]:
                h, c = h[..., : now.shape[2]], c[..., : now.shape[2]].contiguous()
            h, c = _cell(weights @ torch.cat([now, h], 1), c)
            scores.append(v.view(2, 1, -1) @ h)
        cells.append(tokens)
    places, values = torch.cat(cells, 1).flatten(), torch.cat(scores, 2).flatten()
    return x.new_zeros(len(x)).scatter_add(0, places, values)


def forms(shape: Shape) -> list[Form]:
    # With few documents to a step, Python's loop is all of the time.
    return [buckets] + [stepwise] * (shape.documents >= 10 * shape.length)
