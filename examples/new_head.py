"""A new head beside the standard ones, on the same episodes of scikit-learn's digits.

python examples/new_head.py
"""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits

from fastfs import compare


def label_spreading(support, labels, query, *, way, flow=0.8):
    """Labels flow from the support to the queries, along a graph of similar rows."""
    rows = torch.cat([support, query], 1)  # [episodes, n + q, d]
    rows = F.normalize(rows - rows.mean(1, keepdim=True), dim=2)
    identity = torch.eye(rows.shape[1]).to(rows)
    graph = (10 * rows @ rows.mT - 100 * identity).softmax(2)
    known = F.pad(F.one_hot(labels, way).to(rows), (0, 0, 0, query.shape[1]))
    spread = torch.linalg.solve(identity - flow * graph, known)
    return (spread / spread.sum(1, keepdim=True))[:, support.shape[1] :]


label_spreading.transductive = True  # a query's logits depend on the other queries

pixels, digits = load_digits(return_X_y=True)
plan = compare.Plan.of(
    digits,
    name="digits",
    features=pixels / 16,
    models=["ridge", "logistic", "soft-kmeans", "tim", label_spreading],
    splits="all",  # nothing is trained, so every class is for testing
    shots=[1],
    query=15,
    episodes=200,
)
results = compare.run(plan)
print(compare.table(results))
