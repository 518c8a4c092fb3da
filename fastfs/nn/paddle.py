"""PADDLE: Martin et al., "Towards Practical Few-Shot Query Sets: Transductive Minimum Description
Length Inference", NeurIPS 2022."""

from torch import Tensor

from fastfs.arguments import at_least
from fastfs.nn.iterative import IterativeHead, above, not_negative
from fastfs.ops.heads.function import soft_kmeans


class PaddleHead(IterativeHead):
    """Soft k-means that prefers to use few classes.

    A logit gains `penalty` times the logarithm of its class's share of the queries. `penalty` is
    the paper's lambda over the number of queries. The authors do not normalise the rows, but scale
    each feature by its range, at a `temperature` of 0.5.
    """

    def __init__(
        self,
        *,
        steps: int = 100,
        temperature: float = 20.0,
        penalty: float = 1.0,
        center: bool = True,
        normalize: bool = True,
        scale: float = 1.0,
    ) -> None:
        super().__init__(scale=scale)
        self.steps = at_least("steps", steps, 0)
        self.temperature = above("temperature", temperature)
        self.penalty = not_negative("penalty", penalty)
        self.center, self.normalize = bool(center), bool(normalize)

    def _logits(self, *episodes: Tensor) -> Tensor:
        settings = (self.steps, self.temperature, self.penalty)
        return soft_kmeans(*episodes, self.center, self.normalize, *settings)
