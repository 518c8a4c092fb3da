"""The fused heads in plain PyTorch, step for step as in csrc/cpu/heads.cpp."""

import torch
from torch import Tensor

from fastfs.ops import library
from fastfs.ops.heads.padded import Padded, closeness, count, squared_lengths, unit

_LEAST_SHARE = 1e-6  # added to a class's share of the queries under PADDLE's logarithm
_TINY = 1e-30
_DECAYS, _EPSILON = (0.9, 0.999), 1e-8  # Adam's


def logistic(
    support: Tensor, members: Tensor, query: Tensor, real: Tensor,
    lam: float, steps: int, tolerance: float,
) -> Tensor:  # fmt: skip
    """Conjugate gradients (Polak and Ribiere) on weights that combine the centred support rows."""
    episode = Padded.of(support, members, query, real)
    episode = episode.less(mean := episode.support_mean(), mean)
    gram, rows = episode.support @ episode.support.mT, count(episode.labelled)
    # The intercept moves at a pace that gives it about the weights' curvature.
    pace = (_dot(episode.support, episode.support) / rows + lam * episode.classes()) / rows
    coefficients = fitted = direction = moved = previous = torch.zeros_like(episode.targets)
    bias = shift = previous_bias = torch.zeros_like(episode.absent)
    previous_norm, active = torch.ones_like(rows), torch.ones_like(rows, dtype=torch.bool)
    for _ in range(steps):
        chances = (fitted + bias + episode.absent).softmax(1) * episode.labelled
        errors = chances - episode.targets
        gradient, bias_gradient = errors + lam * coefficients, errors.sum(2, keepdim=True)
        image, bias_image = gradient @ gram, pace * bias_gradient
        norm = _dot(gradient, image) + _dot(bias_gradient, bias_image)
        # The weights are within |gradient| / lam of the best.
        active = active & (norm > (tolerance * lam) ** 2 * _dot(coefficients, fitted) + _TINY)
        if not library.transforming() and not active.any():
            break
        overlap = _dot(previous, image) + _dot(previous_bias, bias_image)
        along = _dot(direction, image) + _dot(shift, bias_gradient)
        kept = ((norm - overlap) / previous_norm).clamp(min=0)
        kept = torch.where(active & (kept * along < norm / 2), kept, 0.0)  # or it barely descends
        direction, moved = kept * direction - gradient, kept * moved - image
        shift = kept * shift - bias_image
        change = (moved + shift) * episode.labelled
        spread = change - (chances * change).sum(1, keepdim=True)
        curvature = _dot(chances * spread, spread) + lam * _dot(direction, moved).clamp(min=0)
        active = active & (curvature > 0)
        newton = (norm - kept * along) / torch.where(active, curvature, 1.0)
        # Newton's step, shortened so that it is sure to descend (Bach 2010).
        reach = 2 * change.abs().amax((1, 2), keepdim=True)
        reach = torch.where(active, reach, 1.0)
        step = torch.where(active, newton * reach, 0.0).log1p() / reach
        coefficients, fitted = coefficients + step * direction, fitted + step * moved
        bias = bias + step * shift
        previous, previous_bias = gradient, bias_gradient
        previous_norm = torch.where(active, norm, 1.0)
    return torch.baddbmm(bias, coefficients @ episode.support, episode.query.mT).mT


def soft_kmeans(
    support: Tensor, members: Tensor, query: Tensor, real: Tensor,
    center: bool, normalize: bool, steps: int, temperature: float, penalty: float,
) -> Tensor:  # fmt: skip
    episode = Padded.of(support, members, query, real).prepared(center, normalize)
    query, lengths = episode.query, squared_lengths(episode.query)
    logits = temperature * closeness(episode.class_means(), query, lengths)
    for _ in range(steps):
        shares = episode.assign(logits)
        prior = penalty * (shares.sum(2, keepdim=True) / count(episode.real) + _LEAST_SHARE).log()
        logits = temperature * closeness(episode.class_means(shares), query, lengths) + prior
    return logits.mT


def tim(
    support: Tensor, members: Tensor, query: Tensor, real: Tensor, alpha: Tensor | None,
    center: bool, normalize: bool, cosine: bool, steps: int, temperature: float, rate: float,
    support_weight: float, marginal_weight: float, conditional_weight: float,
) -> Tensor:  # fmt: skip
    episode = Padded.of(support, members, query, real).prepared(center, normalize)
    rows, n = torch.cat([episode.support, episode.query], 1), support.shape[1]
    rows, weights = unit(rows) if cosine else rows, episode.class_means()
    first = second = torch.zeros_like(weights)  # Adam's moments
    for step in range(1, steps + 2):
        squares = weights.square().sum(2, keepdim=True)
        lengths = squares.clamp(min=1e-12).sqrt()
        slope = temperature / lengths if cosine else temperature
        logits = slope * (weights @ rows.mT if cosine else weights @ rows.mT - squares / 2)
        if step > steps:
            break
        chances = (logits[..., :n] + episode.absent).softmax(1) * episode.labelled
        shares = episode.assign(logits[..., n:])
        marginal = shares.sum(2, keepdim=True) / count(episode.real)
        costs = marginal_weight * _surprise(marginal, alpha)
        costs = costs - conditional_weight * _surprise(shares, alpha)
        costs = costs - (shares * costs).sum(1, keepdim=True)
        by_support = (chances - episode.targets) * (support_weight / count(episode.labelled))
        by_logit = torch.cat([by_support, shares * costs / count(episode.real)], 2)
        pull = by_logit * logits / lengths.square() if cosine else by_logit * temperature
        gradient = slope * by_logit @ rows - pull.sum(2, keepdim=True) * weights
        first = first.lerp(gradient, 1 - _DECAYS[0])
        second = second.lerp(gradient.square(), 1 - _DECAYS[1])
        size = (second / (1 - _DECAYS[1] ** step) + _TINY).sqrt() + _EPSILON
        weights = weights.addcdiv(first, size, value=-rate / (1 - _DECAYS[0] ** step))
    logits = logits[..., n:].mT
    return logits if cosine else logits - temperature / 2 * rows[:, n:].square().sum(2, True)


def bd_cspn(
    support: Tensor, members: Tensor, query: Tensor, real: Tensor,
    center: bool, normalize: bool, temperature: float,
) -> Tensor:  # fmt: skip
    episode = Padded.of(support, members, query, real).prepared(center, normalize)
    return unit(episode.query) @ unit(_rectified(episode, temperature)).mT


def laplacian_shot(
    support: Tensor, members: Tensor, query: Tensor, real: Tensor,
    center: bool, normalize: bool, rectify: bool, places: int, steps: int, weight: float,
) -> Tensor:  # fmt: skip
    episode = Padded.of(support, members, query, real).prepared(center, normalize)
    prototypes = _rectified(episode, 1.0) if rectify else episode.class_means()
    logits = alone = closeness(prototypes, episode.query)
    votes = _graph(episode, places).mT
    for _ in range(steps):
        logits = torch.baddbmm(alone, episode.assign(logits), votes, alpha=weight)
    return logits.mT


def _rectified(episode: Padded, temperature: float) -> Tensor:
    """Prototypes [B,way,d] of the support and the queries, shifted to the support's mean.

    A query joins its nearest class. A class weighs its rows by a softmax of their cosines to its
    plain mean, times `temperature`.
    """
    shifted = episode.query + (episode.support_mean() - episode.query_mean())
    rows, (_, way, n) = torch.cat([episode.support, shifted], 1), episode.targets.shape
    cosines = unit(episode.class_means()) @ unit(rows).mT
    nearest = (cosines[..., n:] + episode.absent).max(1, keepdim=True).indices
    joined = (nearest == torch.arange(way, device=rows.device)[:, None]) * episode.real
    outside = torch.cat([episode.targets, joined], 2) == 0
    weights = (temperature * cosines).masked_fill(outside, torch.finfo(rows.dtype).min).softmax(2)
    return weights @ rows


def _graph(episode: Padded, places: int) -> Tensor:
    """[B,q,q]: row i marks the nearest other queries to i.

    Queries that tie for the last places share them, so their order does not matter.
    """
    query = episode.query.detach()
    queries = query.shape[1]
    barred = torch.eye(queries, dtype=torch.bool, device=query.device) | (episode.real == 0)
    near = closeness(query, query).masked_fill(barred, -torch.inf)
    last = near.topk(min(places, queries), 2).values[..., -1:]
    inside, tied = (near > last).to(query.dtype), ((near == last) & ~barred).to(query.dtype)
    return inside + tied * ((places - inside.sum(2, keepdim=True)) / count(tied))


def _surprise(shares: Tensor, alpha: Tensor | None) -> Tensor:
    """Minus the derivative of Shannon's entropy, or of Tsallis's, but for a constant."""
    if alpha is None:
        return (shares + _TINY).log()
    alpha = alpha[:, None, None]
    return alpha / (alpha - 1) * ((alpha - 1) * (shares + _TINY).log()).exp()


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((1, 2), keepdim=True)
