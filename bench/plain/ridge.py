import torch

from bench.plain.compiling import compilable

_LARGEST_LU = 128  # above it, Cholesky's half of the arithmetic tells


def _system(x, lam):
    return (x @ x.mT).add_(torch.eye(x.shape[1], device=x.device) * lam)


def _by_lu(system, y):
    return torch.linalg.solve_ex(system, y)[0]


def _by_cholesky(system, y):
    factor = torch.linalg.cholesky_ex(system)[0]
    y = torch.linalg.solve_triangular(factor, y, upper=False)
    return torch.linalg.solve_triangular(factor.mT, y, upper=True)


def weights(x, y, lam, solve=None):
    """[B,c,d], through the smaller of the two systems."""
    n, d = x.shape[1:]
    solve = solve or (_by_lu if min(n, d) <= _LARGEST_LU else _by_cholesky)
    if n <= d:
        return solve(_system(x, lam), y).mT @ x
    return solve(_system(x.mT, lam), x.mT @ y).mT


@compilable()
def predict(x, y, query, lam):
    # With the few classes as rows, BLAS is faster than on query @ W.
    return (weights(x, y, lam) @ query.mT).mT


def cholesky(x, y, query, lam):
    return (weights(x, y, lam, _by_cholesky) @ query.mT).mT


def query_first(x, y, query, lam):
    return query @ weights(x, y, lam).mT


def forms(shape):
    return [predict, query_first] + [cholesky] * (shape.way * shape.shot <= _LARGEST_LU)


compiled = predict


def one_episode(x, y, lam):
    """[d,c]"""
    return x.T @ torch.inverse(x @ x.T + lam * torch.eye(len(x), device=x.device)) @ y


def loop(shape, x, y, query, lam):
    episodes = zip(x, y, query, strict=True)
    return torch.stack([query @ one_episode(x, y, lam) for x, y, query in episodes])
