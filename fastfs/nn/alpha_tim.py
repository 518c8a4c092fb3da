"""Alpha-TIM: Veilleux et al., "Realistic Evaluation of Transductive Few-Shot Learning", NeurIPS
2021."""

import torch
from torch import Tensor

from fastfs.nn.iterative import above
from fastfs.nn.tim import TIMHead


class AlphaTIMHead(TIMHead):
    """TIM with Tsallis's entropies of order `alpha`, which forgive uneven classes.

    By default `alpha` is 7 in an episode with five or more rows per class on average, and else 2.
    The defaults are the authors'.
    """

    def __init__(
        self,
        *,
        alpha: float | None = None,
        steps: int = 1000,
        learning_rate: float = 1e-4,
        temperature: float = 15.0,
        support_weight: float = 1.0,
        marginal_weight: float = 1.0,
        conditional_weight: float = 1.0,
        cosine: bool = False,
        center: bool = False,
        normalize: bool = True,
        scale: float = 1.0,
    ) -> None:
        super().__init__(
            steps=steps,
            learning_rate=learning_rate,
            temperature=temperature,
            support_weight=support_weight,
            marginal_weight=marginal_weight,
            conditional_weight=conditional_weight,
            cosine=cosine,
            center=center,
            normalize=normalize,
            scale=scale,
        )
        self.alpha = None if alpha is None else above("alpha", alpha, 1)

    def _alpha(self, members: Tensor, like: Tensor) -> Tensor:
        if self.alpha is not None:
            return like.new_full(members.shape[:1], self.alpha)
        many = members.sum((1, 2)) >= 5 * members.any(1).sum(1)
        return torch.where(many, 7.0, 2.0).to(like.dtype)
