import torch
import torch.nn.functional as F

from bench.plain.compiling import compilable


@compilable(dynamic=True)
def _layout(offsets, documents):
    starts = offsets.index_select(0, documents)
    lengths = offsets.index_select(0, documents + 1) - starts
    ends = F.pad(lengths.cumsum(0), (1, 0))
    return starts - ends[:-1], lengths, ends


@compilable(dynamic=True)
def _read(ids, shifts, document):
    places = shifts.index_select(0, document) + torch.arange(len(document), device=ids.device)
    return ids.index_select(0, places)


def shifted(ids, offsets, documents, longest):
    shifts, lengths, ends = _layout(offsets, documents)
    return _read(ids, shifts, torch.repeat_interleave(lengths)), ends


def summed(ids, offsets, documents, longest):
    """A token's place is one past the last one's, but for a jump where a document begins."""
    shifts, _, ends = _layout(offsets, documents)
    jumps = shifts.diff(prepend=shifts.new_ones(1))
    steps = ids.new_ones(int(ends[-1])).scatter_add_(0, ends[:-1], jumps)
    return ids.index_select(0, steps.cumsum_(0)), ends


def forms(shape):
    return [summed, shifted]


compiled = shifted


def loop(shape, ids, offsets, documents, longest):
    parts = [shifted(ids, offsets, each, longest) for each in documents.view(shape.batch, -1)]
    lengths = torch.cat([ends.diff() for _, ends in parts])
    return torch.cat([tokens for tokens, _ in parts]), F.pad(lengths.cumsum(0), (1, 0))
