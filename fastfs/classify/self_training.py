"""Learning from unlabelled text: the classifier labels it, and is fitted again to those labels."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.classify.head import MAX_CENTRES, KernelHead, Rows, calibrate, gaussian, link

_ROUNDS = 3
_NEIGHBOURS = 10
_EVENNESS = 0.8
_TEMPERATURE = 0.2
_PENALTY = 0.1
_POOL_CENTRES = 1536
_FOLDS = 5
_MOST_SPREAD = 0.5
_LEAST_A_CLASS = 3


def self_train(
    head: KernelHead, examples: Rows, names: Rows, pool: Tensor
) -> tuple[KernelHead | None, int, str | None]:
    """A head that has learned from `pool` [n,d] too, the count of rows used, and a note."""
    pool, way, tested = pool[pool.any(1)], head.coefficients.shape[1], head.tested
    assert tested is not None
    rows = examples.join(names) if head.uses_names else examples
    if len(rows.labels) > MAX_CENTRES or len(pool) < _LEAST_A_CLASS * way:
        return None, 0, "The unlabelled texts were not used: they are too few to add anything."
    sizes = head.probabilities(pool).mean(0)
    if sizes.std(correction=0) * way > _MOST_SPREAD:
        return None, 0, "The unlabelled texts were not used: their classes look uneven."
    nodes, count = torch.cat([rows.features, pool]), len(rows.labels)
    k = min(_NEIGHBOURS + 1, len(nodes))
    near = torch.cat([(part @ nodes.T).topk(k).indices for part in nodes.split(1024)])
    centres = nodes[: count + _POOL_CENTRES].clone()
    kernel = gaussian(nodes, centres, head.gamma)
    eye = torch.eye(len(centres), device=pool.device)
    root = torch.linalg.cholesky(kernel[: len(centres)] + 1e-2 * eye)
    whitened = torch.linalg.solve_triangular(root.T, kernel, upper=True, left=False)
    factor = torch.linalg.cholesky(whitened.T @ whitened + _PENALTY * eye)
    targets = F.one_hot(rows.labels, way).float()

    def learn(kept: Tensor) -> Tensor:
        system = kernel[kept][:, kept] + head.lam * eye[kept][:, kept]
        scores = kernel[:, kept] @ torch.linalg.solve(system, targets[kept])
        for _ in range(_ROUNDS):
            soft = (link(scores) / _TEMPERATURE).softmax(1)
            soft[kept] = targets[kept]
            soft = F.embedding_bag(near, soft, mode="mean")
            scale = soft.new_ones(way)
            for _ in range(10):
                mass = scale * (soft.T @ (1 / (soft @ scale)))
                scale = (scale * mass.mean() / mass) ** _EVENNESS
            soft = F.normalize(soft * scale, p=1)
            soft[kept] = targets[kept]
            weights = torch.cholesky_solve(whitened.T @ soft, factor)
            scores = whitened @ weights
        return weights

    every, scores = torch.arange(count, device=pool.device), tested.scores.clone()
    labels = rows.labels[tested.rows]
    folds = (labels[:, None] == labels).tril(-1).sum(1) % _FOLDS
    for fold in folds.unique():
        held = tested.rows[folds == fold]
        scores[folds == fold] = whitened[held] @ learn(every[~torch.isin(every, held)])
    learned = replace(
        head,
        centres=centres,
        coefficients=torch.linalg.solve_triangular(root.T, learn(every), upper=True).contiguous(),
        lam=_PENALTY,
        temperature=1 / float(calibrate(scores, labels)[0]),
        loo_accuracy=float((scores.argmax(1) == labels).double().mean()) if len(labels) else None,
        tested=tested._replace(scores=scores),
    )
    return learned, len(pool), None
