"""BD-CSPN: Liu, Song and Qin, "Prototype Rectification for Few-Shot Learning", ECCV 2020."""

import torch
from torch import Tensor

from fastfs.nn.iterative import IterativeHead, above
from fastfs.ops.heads.padded import Padded, unit


class BDCSPNHead(IterativeHead):
    """A head whose logits are cosines to class means that the queries have corrected once."""

    def __init__(
        self,
        *,
        temperature: float = 1.0,
        center: bool = False,
        normalize: bool = True,
        scale: float = 1.0,
    ) -> None:
        super().__init__(scale=scale)
        self.temperature = above("temperature", temperature)
        self.center, self.normalize = bool(center), bool(normalize)

    def _logits(self, *episodes: Tensor) -> Tensor:
        episode = Padded.of(*episodes).prepared(self.center, self.normalize)
        return unit(episode.query) @ unit(rectified(episode, self.temperature)).mT


def rectified(episode: Padded, temperature: float) -> Tensor:
    """Prototypes [B,way,d] of the support and the queries, shifted to the support's mean.

    A query joins its nearest class. A class weighs its rows by a softmax of their cosines to its
    plain mean, times `temperature`.
    """
    shifted = episode.query + (episode.support_mean() - episode.query_mean())
    rows, (_, way, n) = torch.cat([episode.support, shifted], 1), episode.targets.shape
    cosines = unit(episode.class_means()) @ unit(rows).mT
    nearest = (cosines[..., n:] + episode.absent).max(1, keepdim=True).indices
    joined = (nearest == torch.arange(way, device=rows.device)[:, None]) * episode.real
    outside = torch.cat([episode.targets, joined], 2) == 0
    weights = (temperature * cosines).masked_fill(outside, torch.finfo(rows.dtype).min).softmax(2)
    return weights @ rows
