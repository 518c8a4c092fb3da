"""A new head beside the standard ones, on the same episodes of scikit-learn's digits.

python examples/new_head.py
"""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits

import fastfs
from fastfs.episodes import Evaluation


def label_spreading(support, labels, query, *, way):
    """Labels flow from the support to the queries, along a graph of similar rows."""
    rows = torch.cat([support, query], 1)  # [episodes, n + q, d]
    rows = F.normalize(rows - rows.mean(1, keepdim=True), dim=2)
    identity = torch.eye(rows.shape[1])
    graph = (10 * rows @ rows.mT - 100 * identity).softmax(2)
    known = F.pad(F.one_hot(labels, way).float(), (0, 0, 0, query.shape[1]))
    spread = torch.linalg.solve(identity - 0.8 * graph, known)
    return (spread / spread.sum(1, keepdim=True))[:, support.shape[1] :]


pixels, digits = load_digits(return_X_y=True)
sampler = fastfs.EpisodeSampler(digits, way=5, shot=1, query=15)
heads = {name: name for name in ("ridge", "logistic", "soft-kmeans", "tim")}
results = {
    name: fastfs.evaluate(pixels.astype("float32") / 16, sampler, episodes=200, head=head)
    for name, head in (heads | {"label spreading": label_spreading}).items()
}
print(f"{'Head':<16}{'Accuracy':>17}{'Against ridge':>18}")
for name, result in results.items():
    gain = Evaluation(result.accuracies - results["ridge"].accuracies)  # episode by episode
    paired = f"{gain.mean:+9.1%} +/- {gain.ci95:.1%}"
    print(f"{name:<16}{result.mean:8.1%} +/- {result.ci95:.1%}{paired}")
