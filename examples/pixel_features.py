"""The ops on features that are not text: the 64 pixels of scikit-learn's digits.

python examples/pixel_features.py
"""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits

import fastfs
from fastfs import ops

pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
pixels = pixels.float() / 16
sampler = fastfs.EpisodeSampler(labels, way=10, shot=5, query=10)
for head in ("ridge", "prototype", "nearest"):
    print(f"{head}:", fastfs.evaluate(pixels, sampler, episodes=200, head=head))

# The same episodes with an RBF kernel. Each picks its lam by leave-one-out on its support.
batch = sampler.sample(0, 200)
support, query = pixels[batch.support], pixels[batch.query]
targets = F.one_hot(labels[batch.support]).float()


def rbf(a, b):
    return torch.exp(-torch.cdist(a, b).square() / 16)


kernel, lams = rbf(support, support), torch.logspace(-3, 1, 9)
left_out = ops.kernel_ridge_loo(kernel, targets, lams[:, None])  # [9,200,50,10]
best = lams[(left_out - targets).square().sum((2, 3)).argmin(0)]  # [200]
logits = rbf(query, support) @ ops.kernel_ridge_solve(kernel, targets, best)
print(f"kernel ridge: {(logits.argmax(2) == labels[batch.query]).float().mean():.4f}")
