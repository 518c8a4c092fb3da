"""The fused heads as lean batched PyTorch: no padding, no autograd, and classes before rows.

Each takes support [B,n,d] and its one-hot targets [way,n], which are even, query [B,q,d] and the
module whose default settings it follows, and gives logits [B,q,way].
"""

import torch
import torch.nn.functional as F

_LOGISTIC_STEPS = 12  # enough for rows of unit length; the kernel checks convergence instead


def logistic(support, targets, query, head):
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


def _centred(support, targets, query):
    """Each class's sum [B,way,d] and the queries, from rows centred and of unit length."""
    mean = (support.sum(1, True) + query.sum(1, True)) / (support.shape[1] + query.shape[1])
    support, query = support - mean, query - mean
    for rows in (support, query):
        rows.mul_(torch.linalg.vector_norm(rows, dim=2, keepdim=True).reciprocal_())
    return targets @ support, query


def soft_kmeans_on_features(support, targets, query, head):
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


def soft_kmeans_on_gram(support, targets, query, head):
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


def tim(support, targets, query, head):
    """With the gradient by hand, and torch's fused Adam."""
    rows, n, q = F.normalize(torch.cat([support, query], 1), dim=2), len(targets.T), query.shape[1]
    weights, columns = targets @ rows[:, :n] / targets[0].sum(), rows.mT.contiguous()
    optimizer = torch.optim.Adam([weights], head.learning_rate, fused=True)
    for step in range(head.steps + 1):
        inverse = torch.linalg.vector_norm(weights, dim=2, keepdim=True).reciprocal_()
        logits = (weights @ columns).mul_(head.temperature * inverse)
        if step == head.steps:
            return logits[..., n:].mT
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


FORMS = {
    "logistic": [logistic],
    "soft-kmeans": [soft_kmeans_on_features, soft_kmeans_on_gram],
    "tim": [tim],
}
