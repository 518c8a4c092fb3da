import torch

from bench.plain import draw as plain_draw
from bench.plain import ridge
from bench.plain.compiling import compilable


def targets(way, shot, like):
    return torch.eye(way, device=like.device).repeat_interleave(shot, 0)


@compilable()
def _predictions(features, support, query, y, lam):
    x, z = torch.embedding(features, support), torch.embedding(features, query)
    return ridge.predict(x, y.expand(len(x), -1, -1), z, lam).max(2)[1]


def _in_chunks(values):
    """A form that gathers about so many `values` at a time, to keep them in cache."""

    def form(features, *arguments, draw=plain_draw.vectorised):
        *drawing, _, lam = arguments
        way, shot, query = drawing[-3:]
        most = values * (256 if features.is_cuda else 1)
        size = max(1, most // (way * (shot + query) * features.shape[1]))
        size, y = 2 ** (size.bit_length() - 1), targets(way, shot, features)
        chunks = zip(*(rows.split(size) for rows in draw(*drawing)[1:]), strict=True)
        chosen = torch.cat([_predictions(features, *chunk, y, lam) for chunk in chunks])
        truth = torch.arange(way, device=features.device).repeat_interleave(query)
        return (chosen == truth).sum(1) / len(truth)

    form.__name__ = f"chunks_of_{values}"
    return form


compiled = _in_chunks(2**21)


def forms(shape):
    return [_in_chunks(2**19), compiled]


def loop(shape, features, *arguments, draw=None):
    *drawing, _, lam = arguments
    _, supports, queries = draw(*drawing) if draw else plain_draw.loop(shape, *drawing)
    y = targets(shape.way, shape.shot, features)
    truth = torch.arange(shape.way, device=features.device).repeat_interleave(shape.query)
    accuracies = []
    for support, query in zip(supports, queries, strict=True):
        logits = features[query] @ ridge.one_episode(features[support], y, lam)
        accuracies.append((logits.argmax(1) == truth).float().mean().item())
    return features.new_tensor(accuracies)
