"""Each iterative head as its paper gives it, on one unpadded episode in float64.

They take support [n,d], labels [n] from 0 up, query [q,d] and the module whose settings to use.
"""

import torch
import torch.nn.functional as F


def prepared(support, query, head):
    rows = torch.cat([support, query])
    rows = rows - rows.mean(0) if head.center else rows
    return (F.normalize(rows) if head.normalize else rows).split([len(support), len(query)])


def means(rows, shares):
    return (shares / shares.sum(0)).T @ rows


def distances(rows, points):
    return (rows[:, None] - points).square().sum(2)


def cosines(rows, points):
    return F.normalize(rows) @ F.normalize(points).T


SIMILARITIES = {
    "distance": lambda rows, points: -distances(rows, points),
    "cosine": cosines,
    "dot": lambda rows, points: rows @ points.T,
}


def logistic(support, labels, query, head):
    """By L-BFGS on the weights themselves."""
    way = int(labels.max()) + 1
    weights = support.new_zeros(support.shape[1], way, requires_grad=True)
    bias = support.new_zeros(way, requires_grad=True)
    limits = {"max_iter": 500, "tolerance_grad": 1e-8, "tolerance_change": 1e-14}
    optimizer = torch.optim.LBFGS([weights, bias], line_search_fn="strong_wolfe", **limits)

    def loss():
        optimizer.zero_grad()
        total = F.cross_entropy(support @ weights + bias, labels, reduction="sum")
        (total := total + head.lam / 2 * weights.square().sum()).backward()
        return total

    optimizer.step(loss)
    return (query @ weights + bias).detach()


def soft_kmeans(support, labels, query, head):
    support, query = prepared(support, query, head)
    targets, prior = F.one_hot(labels).double(), 0
    centres = means(support, targets)
    similarity = SIMILARITIES[getattr(head, "similarity", "distance")]
    for _ in range(head.steps):
        shares = (prior + head.temperature * similarity(query, centres)).softmax(1)
        prior = getattr(head, "penalty", 0) * (shares.mean(0) + 1e-6).log()
        centres = means(torch.cat([support, query]), torch.cat([targets, shares]))
    return prior + head.temperature * similarity(query, centres)


def rectified(support, labels, query, temperature):
    centres = means(support, F.one_hot(labels).double())
    shifted = query + support.mean(0) - query.mean(0)
    rows = torch.cat([support, shifted])
    chosen = F.one_hot(torch.cat([labels, cosines(shifted, centres).argmax(1)]))
    return means(rows, chosen * (temperature * cosines(rows, centres)).exp())


def bd_cspn(support, labels, query, head):
    support, query = prepared(support, query, head)
    return cosines(query, rectified(support, labels, query, head.temperature))


def laplacian_shot(support, labels, query, head):
    support, query = prepared(support, query, head)
    centres = means(support, F.one_hot(labels).double())
    centres = rectified(support, labels, query, 1) if head.rectify else centres
    neighbours = distances(query, query).argsort(1)[:, 1 : head.neighbors]
    logits = -distances(query, centres)
    for _ in range(head.steps):
        logits = head.weight * logits.softmax(1)[neighbours].sum(1) - distances(query, centres)
    return logits


def tim(support, labels, query, head):
    """By autograd and torch's Adam."""
    support, query = prepared(support, query, head)
    weights = means(support, F.one_hot(labels).double()).requires_grad_()
    optimizer = torch.optim.Adam([weights], head.learning_rate)
    alpha = getattr(head, "alpha", 1) or (7 if len(support) >= 5 * len(weights) else 2)

    def logits(rows):
        near = cosines(rows, weights) if head.cosine else -distances(rows, weights) / 2
        return head.temperature * near

    def entropy(chances):
        if alpha == 1:
            return -(chances * chances.log()).sum(-1)
        return (1 - chances.pow(alpha).sum(-1)) / (alpha - 1)

    for _ in range(head.steps):
        chances = logits(query).softmax(1)
        loss = head.support_weight * F.cross_entropy(logits(support), labels)
        loss = loss - head.marginal_weight * entropy(chances.mean(0))
        optimizer.zero_grad()
        (loss + head.conditional_weight * entropy(chances).mean()).backward()
        optimizer.step()
    return logits(query).detach()


def pt_map(support, labels, query, head):
    def transformed(rows):
        rows = rows.sign() * (rows.abs() + 1e-6) ** head.power
        rows = F.normalize(rows) if head.normalize else rows
        rows = rows - rows.mean(0) if head.center else rows
        return F.normalize(rows) if head.normalize else rows

    def transport(centres):
        plan = (-head.temperature * distances(query, centres)).softmax(1)
        while ((sizes := plan.sum(0)) - sizes.mean()).abs().max() > 1e-5:
            plan = F.normalize(plan / sizes, p=1)
        return plan

    support, query, targets = transformed(support), transformed(query), F.one_hot(labels).double()
    centres = means(support, targets)
    for _ in range(head.steps):
        goal = means(torch.cat([support, query]), torch.cat([targets, transport(centres)]))
        centres = centres + head.learning_rate * (goal - centres)
    return transport(centres).log()


ORACLES = {
    "logistic": logistic,
    "soft-kmeans": soft_kmeans,
    "bd-cspn": bd_cspn,
    "laplacian-shot": laplacian_shot,
    "tim": tim,
    "alpha-tim": tim,
    "paddle": soft_kmeans,
    "pt-map": pt_map,
}
