"""What every head does with its labels and masks, in plain PyTorch.

labels [B,n] are int64, and negative for padding. real [B,q] is false for padded queries, or None.
"""

import torch
from torch import Tensor

from fastfs.ops.ragged import any_on_cpu


def class_members(labels: Tensor, way: int) -> Tensor:
    """Bool [B,n,way]. On a CPU, a label of `way` or more raises."""
    if any_on_cpu(labels >= way):
        raise ValueError(f"labels must be under way, which is {way}")
    return labels[..., None] == torch.arange(way, device=labels.device)


def without_padding(query: Tensor, real: Tensor | None) -> Tensor:
    return query if real is None else torch.where(real[..., None], query, 0.0)


def to_logits(
    scores: Tensor, log_scale: Tensor, labels: Tensor, members: Tensor, real: Tensor | None
) -> Tensor:
    """Scaled scores [B,q,way]: zero for a padded query, and -inf for a class with no rows.

    Where it could not raise, a label of `way` or more makes its episode NaN.
    """
    present = members.any(1, keepdim=True)
    unknown = (labels >= members.shape[2]).any(1)[:, None, None]
    gaps = torch.where(present, 0.0, -torch.inf).masked_fill(unknown, torch.nan)
    scores = torch.where(present if real is None else present & real[..., None], scores, 0.0)
    return torch.addcmul(gaps.to(scores.dtype), scores, 10**log_scale)
