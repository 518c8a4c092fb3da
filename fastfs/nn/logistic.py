"""Logistic regression on frozen features: Tian et al., "Rethinking Few-Shot Image Classification:
a Good Embedding Is All You Need?", ECCV 2020."""

from torch import Tensor

from fastfs.arguments import at_least
from fastfs.nn.iterative import IterativeHead, above
from fastfs.ops.heads.function import logistic


class LogisticHead(IterativeHead):
    """Minimises the support's summed cross-entropy plus `lam` |W|^2 / 2, with a free intercept.

    That is scikit-learn's multinomial model at C = 1 / `lam`, or 2 / `lam` with two classes. An
    episode stops when its weights are within a share `tolerance` of the best, or after `steps`.
    """

    transductive = False

    def __init__(
        self, *, lam: float = 1.0, steps: int = 500, tolerance: float = 1e-3, scale: float = 1.0
    ) -> None:
        super().__init__(scale=scale)
        self.lam = above("lam", lam)
        self.steps = at_least("steps", steps, 0)
        self.tolerance = above("tolerance", tolerance)

    def _logits(self, *episodes: Tensor) -> Tensor:
        return logistic(*episodes, self.lam, self.steps, self.tolerance)
