"""Which texts are most worth labelling next."""

import warnings

import torch
from torch import Tensor

# Chosen on held-out rows of Banking77's training file.
_CANDIDATES_A_PICK = 10


def choose(features: Tensor, margins: Tensor, count: int, seed: int) -> list[int]:
    """The places of `count` rows of `features` [n,d] with small `margins` [n], smallest first.

    The closest calls alone would be near-twins, so more are clustered and each cluster gives one.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    doubtful = margins.argsort(stable=True)[: _CANDIDATES_A_PICK * count]
    if len(doubtful) <= count:
        return doubtful.tolist()
    points = features[doubtful].cpu()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # texts may share a vector
        found = KMeans(count, n_init=1, random_state=seed % 2**32).fit(points.numpy())
    clusters = torch.from_numpy(found.labels_).long()
    distances = (points - torch.from_numpy(found.cluster_centers_)[clusters]).norm(dim=1)
    central: dict[int, int] = {}
    for place in distances.argsort(stable=True).tolist():
        central.setdefault(int(clusters[place]), place)
    picked = dict.fromkeys([*central.values(), *range(len(doubtful))])  # a cluster may be empty
    return doubtful[sorted(list(picked)[:count])].tolist()
