"""Soft k-means: Ren et al., "Meta-Learning for Semi-Supervised Few-Shot Classification", ICLR
2018."""

from torch import Tensor

from fastfs.arguments import at_least
from fastfs.nn.iterative import IterativeHead, above
from fastfs.ops.heads.function import soft_kmeans


class SoftKMeansHead(IterativeHead):
    """Shares the queries among the class means and recomputes those, `steps` times.

    A logit is minus `temperature` times the squared distance to a mean.
    """

    def __init__(
        self,
        *,
        steps: int = 10,
        temperature: float = 10.0,
        center: bool = True,
        normalize: bool = True,
        scale: float = 1.0,
    ) -> None:
        super().__init__(scale=scale)
        self.steps = at_least("steps", steps, 0)
        self.temperature = above("temperature", temperature)
        self.center, self.normalize = bool(center), bool(normalize)

    def _logits(self, *episodes: Tensor) -> Tensor:
        return soft_kmeans(*episodes, self.center, self.normalize, self.steps, self.temperature, 0)
