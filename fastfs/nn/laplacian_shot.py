"""LaplacianShot: Ziko et al., "Laplacian Regularized Few-Shot Learning", ICML 2020."""

from torch import Tensor

from fastfs.arguments import at_least
from fastfs.nn.iterative import IterativeHead, not_negative
from fastfs.ops.heads.function import laplacian_shot


class LaplacianShotHead(IterativeHead):
    """Minus the squared distance to each prototype, plus `weight` times the neighbours' shares.

    As in easyfsl, `neighbors` counts the query itself, which has no vote. With `rectify`
    the prototypes are BD-CSPN's.
    """

    def __init__(
        self,
        *,
        neighbors: int = 3,
        weight: float = 0.7,
        steps: int = 20,
        rectify: bool = True,
        center: bool = False,
        normalize: bool = True,
        scale: float = 1.0,
    ) -> None:
        super().__init__(scale=scale)
        self.neighbors = at_least("neighbors", neighbors, 2)
        self.steps = at_least("steps", steps, 0)
        self.weight, self.rectify = not_negative("weight", weight), bool(rectify)
        self.center, self.normalize = bool(center), bool(normalize)

    def _logits(self, *episodes: Tensor) -> Tensor:
        settings = (self.rectify, self.neighbors - 1, self.steps, self.weight)
        return laplacian_shot(*episodes, self.center, self.normalize, *settings)
