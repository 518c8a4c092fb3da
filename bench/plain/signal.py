import torch

from bench.plain.compiling import compilable
from bench.plain.pool import pad

_VALUES_A_CHUNK = {"cpu": 2**20, "cuda": 2**28}


@compilable(dynamic=True)
def _sharpest(table, ids, probes):
    return (probes @ torch.embedding(table, ids).mT).abs().amax(-2)


def _episodes(ids, bounds, probes):
    return zip(ids.split(bounds.diff().tolist()), probes, strict=True)


def by_token(table, ids, bounds, probes):
    """An episode at a time, so that its rows stay in cache."""
    return torch.cat([_sharpest(table, *episode) for episode in _episodes(ids, bounds, probes)])


def by_word(table, ids, bounds, probes):
    """Each episode's distinct words only."""
    signals = []
    for tokens, probe in _episodes(ids, bounds, probes):
        words, places = tokens.unique(return_inverse=True)
        signals.append(_sharpest(table, words, probe).index_select(0, places))
    return torch.cat(signals)


def padded(table, ids, bounds, probes):
    tokens, real = pad(bounds)
    size = max(1, _VALUES_A_CHUNK[ids.device.type] // (tokens.shape[1] * table.shape[1]))
    chunks = zip(ids.take(tokens).split(size), probes.split(size), strict=True)
    return torch.cat([_sharpest(table, *chunk) for chunk in chunks])[real]


def whole_table(table, ids, bounds, probes):
    """Every word against every episode, in one product."""
    signals = (probes.flatten(0, 1) @ table.T).abs_().unflatten(0, probes.shape[:2]).amax(1)
    return signals[torch.repeat_interleave(bounds.diff(), output_size=len(ids)), ids]


def forms(shape):
    """The likeliest first."""
    tokens = shape.episode_documents * shape.length
    if tokens < 500:
        return [padded]
    if tokens > shape.words / 4:
        return [whole_table, by_word]
    return [by_token, by_word, padded]


compiled = by_token


def loop(shape, table, ids, bounds, probes):
    episodes = _episodes(ids, bounds, probes)
    return torch.cat([(table[tokens] @ probe.T).abs().max(1)[0] for tokens, probe in episodes])
