import torch
import torch.nn.functional as F

from bench.plain.compiling import compilable


def _sum_rows(table, weights, offsets, ids):
    return F.embedding_bag(
        ids, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


@compilable(dynamic=True)
def _softmax(scores, document, documents):
    peak = scores.new_full((documents,), -torch.inf)
    peak = peak.scatter_reduce(0, document, scores.detach(), "amax")
    raised = torch.exp(scores - peak.gather(0, document))
    return raised / torch.zeros_like(peak).scatter_add(0, document, raised).gather(0, document)


def scattered(table, scores, offsets, ids):
    document = torch.repeat_interleave(offsets.diff(), output_size=len(ids))
    return _sum_rows(table, _softmax(scores, document, len(offsets) - 1), offsets, ids)


def padded(table, scores, offsets, ids):
    """Only the scores are padded."""
    lengths = offsets.diff()
    longest = int(lengths.max())
    shift = torch.arange(len(lengths), device=ids.device) * longest - offsets[:-1]
    cells = shift.repeat_interleave(lengths, output_size=len(ids))
    cells += torch.arange(len(ids), device=ids.device)
    grid = scores.new_full((len(lengths) * longest,), -torch.inf).scatter(0, cells, scores)
    weights = grid.view(-1, longest).softmax(1).view(-1).gather(0, cells)
    return _sum_rows(table, weights, offsets, ids)


def forms(shape):
    return [scattered, padded]


compiled = scattered


def pad(offsets):
    """Each cell's token [docs,longest], and whether it is real."""
    lengths = offsets.diff()
    steps = torch.arange(int(lengths.max()), device=offsets.device)
    real = steps < lengths[:, None]
    return (offsets[:-1, None] + steps) * real, real


def by_episode(shape, offsets):
    size = shape.episode_documents
    return offsets.unfold(0, size + 1, size)


def attend(vectors, scores, real):
    return (scores.masked_fill(~real, -torch.inf).softmax(1)[..., None] * vectors).sum(1)


def loop(shape, table, scores, offsets, ids):
    grids = map(pad, by_episode(shape, offsets))
    return torch.cat([attend(F.embedding(ids[at], table), scores[at], real) for at, real in grids])
