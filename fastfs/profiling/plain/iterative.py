"""The iterative heads as lean batched PyTorch: no padding, no autograd, and classes before rows.

Each takes support [B,n,d] and its one-hot targets [way,n], which are even, query [B,q,d] and the
module whose default settings it follows. It gives logits [B,q,way], but for a constant per query.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.profiling.plain import Form

_LOGISTIC_STEPS = 12  # enough for rows of unit length; the kernel checks convergence instead


def logistic(support: Tensor, targets: Tensor, query: Tensor, head: Any) -> Tensor:
    """Nesterov's method on the Gram matrix, with the step that unit rows allow."""
    mean = support.mean(1, keepdim=True)
    support = support - mean
    gram = support @ support.mT + 1 / support.shape[1]  # the constant is a slow intercept
    current = ahead = support.new_zeros(len(support), *targets.shape)
    for _ in range(_LOGISTIC_STEPS):
        errors = (ahead @ gram).softmax(1).sub_(targets)
        gradient = errors.add_(ahead - ahead.mean(2, keepdim=True), alpha=head.lam)
        previous, current = current, ahead.sub(gradient, alpha=1 / (head.lam + 0.75))
        ahead = previous.lerp(current, 1.15)
    weights = current @ support
    return torch.baddbmm(current.mean(2, keepdim=True) - weights @ mean.mT, weights, query.mT).mT


def _centred(support: Tensor, targets: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's sum [B,way,d] and the queries, from rows centred and of unit length."""
    mean = (support.sum(1, True) + query.sum(1, True)) / (support.shape[1] + query.shape[1])
    support, query = support - mean, query - mean
    for rows in (support, query):
        rows.mul_(torch.linalg.vector_norm(rows, dim=2, keepdim=True).reciprocal_())
    return targets @ support, query


def soft_kmeans_on_features(support: Tensor, targets: Tensor, query: Tensor, head: Any) -> Tensor:
    (known, query), shot = _centred(support, targets, query), targets[0].sum()
    means = known / shot
    for step in range(head.steps + 1):
        bias = means.square().sum(2, keepdim=True)
        logits = torch.baddbmm(
            bias, means, query.mT, beta=-head.temperature, alpha=2 * head.temperature
        )
        if step < head.steps:
            shares = logits.softmax(1)
            means = torch.baddbmm(known, shares, query) / (shot + shares.sum(2, keepdim=True))
    return logits.mT


def soft_kmeans_on_gram(support: Tensor, targets: Tensor, query: Tensor, head: Any) -> Tensor:
    (known, query), shot = _centred(support, targets, query), targets[0].sum()
    gram, cross, own = query @ query.mT, known @ query.mT, known.square().sum(2, keepdim=True)
    shares = torch.zeros_like(cross)
    for step in range(head.steps + 1):
        products = torch.baddbmm(cross, shares, gram) if step else cross
        sizes = shot + shares.sum(2, keepdim=True)
        squares = own + (shares * (products + cross)).sum(2, keepdim=True)
        slope = 2 * head.temperature / sizes
        logits = torch.addcmul(squares * slope / (-2 * sizes), products, slope)
        shares = logits.softmax(1)
    return logits.mT


def tim(support: Tensor, targets: Tensor, query: Tensor, head: Any) -> Tensor:
    """With the gradient by hand, and torch's fused Adam."""
    rows, n, q = F.normalize(torch.cat([support, query], 1), dim=2), len(targets.T), query.shape[1]
    weights, columns = targets @ rows[:, :n] / targets[0].sum(), rows.mT.contiguous()
    optimizer = torch.optim.Adam([weights], head.learning_rate, fused=True)
    for step in range(head.steps + 1):
        inverse = torch.linalg.vector_norm(weights, dim=2, keepdim=True).reciprocal_()
        logits = (weights @ columns).mul_(head.temperature * inverse)
        if step == head.steps:
            break
        by_logit = logits.softmax(1)
        shares = by_logit[..., n:]
        costs = head.marginal_weight * shares.mean(2, keepdim=True).log()
        costs = costs.sub(logits[..., n:], alpha=head.conditional_weight)
        shares.mul_(costs.sub_((shares * costs).sum(1, keepdim=True))).div_(q)
        by_logit[..., :n].sub_(targets).mul_(head.support_weight / n)
        pull = (by_logit * logits).sum(2, keepdim=True) * inverse.square()
        weights.grad = (by_logit.mul_(head.temperature * inverse) @ rows).addcmul_(
            weights, pull, value=-1
        )
        optimizer.step()
    return logits[..., n:].mT


def paddle(support: Tensor, targets: Tensor, query: Tensor, head: Any) -> Tensor:
    (known, query), shot = _centred(support, targets, query), targets[0].sum()
    means, bias = known / shot, known.new_zeros(())
    for step in range(head.steps + 1):
        bias = bias - head.temperature * means.square().sum(2, keepdim=True)
        logits = torch.baddbmm(bias, means, query.mT, alpha=2 * head.temperature)
        if step < head.steps:
            shares = logits.softmax(1)
            sizes = shares.sum(2, keepdim=True)
            means = torch.baddbmm(known, shares, query) / (shot + sizes)
            bias = head.penalty * (sizes / query.shape[1] + 1e-6).log()
    return logits.mT


def alpha_tim(support: Tensor, targets: Tensor, query: Tensor, head: Any) -> Tensor:
    """As `tim`, with distances for logits, and Tsallis's entropies."""
    rows, n, q = F.normalize(torch.cat([support, query], 1), dim=2), len(targets.T), query.shape[1]
    weights, columns = targets @ rows[:, :n] / targets[0].sum(), rows.mT.contiguous()
    optimizer = torch.optim.Adam([weights], head.learning_rate, fused=True)
    alpha, heat = 7 if targets[0].sum() >= 5 else 2, head.temperature
    for _ in range(head.steps + 1):
        squares = weights.square().sum(2, keepdim=True)
        logits = torch.baddbmm(squares, weights, columns, beta=-heat / 2, alpha=heat)
        by_logit = logits.softmax(1)
        shares = by_logit[..., n:]
        costs = shares.mean(2, keepdim=True).pow_(alpha - 1) - shares.pow(alpha - 1)
        shares.mul_(costs.sub_((shares * costs).sum(1, keepdim=True))).mul_(alpha / (alpha - 1) / q)
        by_logit[..., :n].sub_(targets).div_(n)
        pull = by_logit.sum(2, keepdim=True) * weights
        weights.grad = pull.baddbmm_(by_logit, rows, beta=-heat, alpha=heat)
        optimizer.step()
    return logits[..., n:].mT


def _unit(rows: Tensor) -> Tensor:
    return rows * torch.linalg.vector_norm(rows, dim=2, keepdim=True).reciprocal_()


def _rectified(support: Tensor, targets: Tensor, query: Tensor) -> Tensor:
    """BD-CSPN's prototypes [B,way,d], from rows of unit length."""
    shifted = query + (support.mean(1, keepdim=True) - query.mean(1, keepdim=True))
    means = _unit(targets @ support)
    own = (means @ support.mT).exp_().mul_(targets)
    cosines = (means @ shifted.mT).div_(torch.linalg.vector_norm(shifted, dim=2)[:, None])
    joined = (cosines == cosines.amax(1, keepdim=True)) * cosines.exp()
    sums = (own @ support).baddbmm_(joined, shifted)
    return sums.div_(own.sum(2, keepdim=True) + joined.sum(2, keepdim=True))


def bd_cspn(support: Tensor, targets: Tensor, query: Tensor, head: Any) -> Tensor:
    query = _unit(query)
    return (_unit(_rectified(_unit(support), targets, query)) @ query.mT).mT


def laplacian_shot(support: Tensor, targets: Tensor, query: Tensor, head: Any) -> Tensor:
    query = _unit(query)
    means = _rectified(_unit(support), targets, query)
    squares = means.square().sum(2, keepdim=True)
    logits = alone = torch.baddbmm(squares, means, query.mT, beta=-1, alpha=2)
    near = query @ query.mT
    nearest = near.topk(min(head.neighbors, query.shape[1]), 2).indices[..., 1:]
    votes = near.zero_().scatter_(2, nearest, head.weight).mT
    for _ in range(head.steps):
        logits = torch.baddbmm(alone, logits.softmax(1), votes)
    return logits.mT


def pt_map(support: Tensor, targets: Tensor, query: Tensor, head: Any) -> Tensor:
    """Sinkhorn's scaling starts from the last step's factors, and is checked every ten rounds."""
    parts = (_unit(rows.abs().add_(1e-6).sqrt_().copysign_(rows)) for rows in (support, query))
    support, query = (_unit(rows.sub_(rows.mean(1, keepdim=True))) for rows in parts)
    known, shot, even = targets @ support, targets[0].sum(), query.shape[1] / len(targets)
    means, factors, heat = known / shot, torch.ones_like(known[..., :1]).mT, head.temperature
    for _ in range(head.steps + 1):
        squares = means.square().sum(2, keepdim=True)
        chances = torch.baddbmm(squares, means, query.mT, beta=-heat, alpha=2 * heat).softmax(1)
        for turn in range(1000):
            inverse = (factors @ chances).reciprocal_()
            sizes = inverse @ chances.mT
            if turn % 10 == 0 and (sizes * factors - even).abs().max() <= 1e-4 * even:
                break
            factors = even / sizes
        shares = chances * inverse * factors.mT
        goal = torch.baddbmm(known, shares, query) / (shot + shares.sum(2, keepdim=True))
        means = means.lerp(goal, head.learning_rate)
    return shares.log().mT


FORMS: dict[str, list[Form]] = {
    "logistic": [logistic],
    "soft-kmeans": [soft_kmeans_on_features, soft_kmeans_on_gram],
    "bd-cspn": [bd_cspn],
    "laplacian-shot": [laplacian_shot],
    "tim": [tim],
    "alpha-tim": [alpha_tim],
    "paddle": [paddle],
    "pt-map": [pt_map],
}
