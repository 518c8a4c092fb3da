"""TIM: Boudiaf et al., "Transductive Information Maximization for Few-Shot Learning", NeurIPS
2020."""

from torch import Tensor

from fastfs.arguments import at_least
from fastfs.nn.iterative import IterativeHead, above, not_negative
from fastfs.ops.heads.function import tim


class TIMHead(IterativeHead):
    """Adam moves the class means down a loss of three terms, each with its weight.

    They are the support's cross-entropy, minus the entropy of the queries' mean prediction, and
    the mean entropy of their predictions. A logit is `temperature` times a cosine, or without
    `cosine` times minus half a squared distance, as in the paper.

    The defaults are easyfsl's. The authors' code has `cosine=False`, `temperature=15`,
    `support_weight=0.1` and more steps.
    """

    def __init__(
        self,
        *,
        steps: int = 50,
        learning_rate: float = 1e-4,
        temperature: float = 10.0,
        support_weight: float = 1.0,
        marginal_weight: float = 1.0,
        conditional_weight: float = 0.1,
        cosine: bool = True,
        center: bool = False,
        normalize: bool = True,
        scale: float = 1.0,
    ) -> None:
        super().__init__(scale=scale)
        self.steps = at_least("steps", steps, 0)
        self.temperature = above("temperature", temperature)
        self.learning_rate = above("learning_rate", learning_rate)
        self.support_weight = not_negative("support_weight", support_weight)
        self.marginal_weight = not_negative("marginal_weight", marginal_weight)
        self.conditional_weight = not_negative("conditional_weight", conditional_weight)
        self.cosine, self.center, self.normalize = bool(cosine), bool(center), bool(normalize)

    def _logits(self, support: Tensor, members: Tensor, query: Tensor, real: Tensor) -> Tensor:
        episodes = (support, members, query, real, self._alpha(members, support))
        descent = (self.cosine, self.steps, self.temperature, self.learning_rate)
        weights = (self.support_weight, self.marginal_weight, self.conditional_weight)
        return tim(*episodes, self.center, self.normalize, *descent, *weights)

    def _alpha(self, members: Tensor, like: Tensor) -> Tensor | None:
        """Each episode's order [B] of Tsallis's entropy, or None for Shannon's."""
        return None
