"""Soft k-means: Ren et al., "Meta-Learning for Semi-Supervised Few-Shot Classification", ICLR
2018."""

from torch import Tensor

from fastfs.arguments import at_least
from fastfs.errors import InputError
from fastfs.nn.iterative import IterativeHead, above
from fastfs.ops.heads.function import soft_kmeans
from fastfs.ops.heads.padded import Padded, unit

_SIMILARITIES = ("distance", "cosine", "dot")


class SoftKMeansHead(IterativeHead):
    """Shares the queries among the class means and recomputes those, `steps` times.

    A logit is `temperature` times a query's `similarity` to a mean: minus their squared
    "distance", their "cosine", or their "dot" product. Only the first has a native kernel.
    """

    def __init__(
        self,
        *,
        steps: int = 10,
        temperature: float = 10.0,
        similarity: str = "distance",
        center: bool = True,
        normalize: bool = True,
        scale: float = 1.0,
    ) -> None:
        super().__init__(scale=scale)
        self.steps = at_least("steps", steps, 0)
        self.temperature = above("temperature", temperature)
        if similarity not in _SIMILARITIES:
            choices = ", ".join(_SIMILARITIES)
            raise InputError(f"similarity must be one of {choices}; got {similarity!r}")
        self.similarity, self.center, self.normalize = similarity, bool(center), bool(normalize)

    def _logits(self, *episodes: Tensor) -> Tensor:
        if self.similarity == "distance":
            settings = (self.center, self.normalize, self.steps, self.temperature)
            return soft_kmeans(*episodes, *settings, 0)
        episode = Padded.of(*episodes).prepared(self.center, self.normalize)
        scaled = unit if self.similarity == "cosine" else lambda rows: rows
        columns = self.temperature * scaled(episode.query).mT
        logits = scaled(episode.class_means()) @ columns
        for _ in range(self.steps):
            logits = scaled(episode.class_means(episode.assign(logits))) @ columns
        return logits.mT
