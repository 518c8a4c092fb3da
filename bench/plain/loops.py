"""Each op one episode at a time, as research code does. Most take a shape, then the inputs."""

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from fastfs.profiling.plain.attention import fused
from fastfs.profiling.plain.bilstm import lstm_settings, parameters_of
from fastfs.profiling.plain.episodes import targets
from fastfs.profiling.plain.gather import shifted
from fastfs.profiling.plain.pool import pad


def by_episode(shape, offsets):
    size = shape.episode_documents
    return offsets.unfold(0, size + 1, size)


def ridge_weights(x, y, lam):
    """[d,c]"""
    return x.T @ torch.inverse(x @ x.T + lam * torch.eye(len(x), device=x.device)) @ y


def ridge(shape, x, y, query, lam):
    each = zip(x, y, query, strict=True)
    return torch.stack([query @ ridge_weights(x, y, lam) for x, y, query in each])


def attend(vectors, scores, real):
    return (scores.masked_fill(~real, -torch.inf).softmax(1)[..., None] * vectors).sum(1)


def pool(shape, table, scores, offsets, ids):
    grids = map(pad, by_episode(shape, offsets))
    return torch.cat([attend(F.embedding(ids[at], table), scores[at], real) for at, real in grids])


def attention(shape, q, k, v, offsets):
    return torch.cat([fused(q, k, v, bounds) for bounds in by_episode(shape, offsets)])


def lstm_scores(x, real, w_ih, w_hh, bias, v):
    """Padded x [docs,longest,f] as a packed sequence; gives the real tokens' scores, padded."""
    packed = pack_padded_sequence(x, real.sum(1).cpu(), batch_first=True, enforce_sorted=False)
    state = x.new_zeros(2, len(x), w_hh.shape[2])
    parameters = parameters_of(0, w_ih, w_hh, bias) + parameters_of(1, w_ih, w_hh, bias)
    settings = (*lstm_settings(w_ih), True)
    states = torch.lstm(packed.data, packed.batch_sizes, (state, state), parameters, *settings)[0]
    return pad_packed_sequence(packed._replace(data=states), batch_first=True)[0] @ v


def bilstm(shape, x, offsets, *weights):
    grids = map(pad, by_episode(shape, offsets))
    return torch.cat([lstm_scores(x[at], real, *weights)[real] for at, real in grids])


def signal(shape, table, ids, bounds, probes):
    each = zip(ids.split(bounds.diff().tolist()), probes, strict=True)
    return torch.cat([(table[tokens] @ probe.T).abs().max(1)[0] for tokens, probe in each])


def draw(rows, bounds, start, seed, count, way, shot, query):
    """With numpy's generator, from classes of one size."""
    random, by_class = np.random.default_rng(seed), rows.cpu().numpy().reshape(len(bounds) - 1, -1)
    drawn = []
    for _ in range(count):
        chosen = random.permutation(len(by_class))[:way]
        picks = np.stack([random.permutation(by_class[k])[: shot + query] for k in chosen])
        parts = (chosen, picks[:, :shot].flatten(), picks[:, shot:].flatten())
        drawn.append([torch.from_numpy(part).to(rows.device) for part in parts])
    return tuple(map(torch.stack, zip(*drawn, strict=True)))


def gather(shape, ids, offsets, documents, longest):
    parts = [shifted(ids, offsets, each, longest) for each in documents.view(shape.batch, -1)]
    lengths = torch.cat([ends.diff() for _, ends in parts])
    return torch.cat([tokens for tokens, _ in parts]), F.pad(lengths.cumsum(0), (1, 0))


def episodes(shape, features, *arguments, draw=draw):
    *drawing, _, lam = arguments
    _, supports, queries = draw(*drawing)
    y = targets(shape.way, shape.shot, features)
    truth = torch.arange(shape.way, device=features.device).repeat_interleave(shape.query)
    accuracies = []
    for support, query in zip(supports, queries, strict=True):
        logits = features[query] @ ridge_weights(features[support], y, lam)
        accuracies.append((logits.argmax(1) == truth).float().mean().item())
    return features.new_tensor(accuracies)
