"""BD-CSPN: Liu, Song and Qin, "Prototype Rectification for Few-Shot Learning", ECCV 2020."""

from torch import Tensor

from fastfs.nn.iterative import IterativeHead, above
from fastfs.ops.heads.function import bd_cspn


class BDCSPNHead(IterativeHead):
    """A head whose logits are cosines to class means that the queries have corrected once.

    As in easyfsl, every query joins its nearest class, however unsure it is.
    """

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
        return bd_cspn(*episodes, self.center, self.normalize, self.temperature)
