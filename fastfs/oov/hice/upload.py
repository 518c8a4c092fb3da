"""Indices go from the host, where they are worked out, to the model's device."""

import torch
from torch import Tensor


def upload(device: torch.device, *indices: Tensor) -> list[Tensor]:
    """Tensors of one dtype on `device`. The host's travel in one copy, which nothing waits for."""
    if device.type == "cpu" or not all(each.is_cpu for each in indices):
        return [each.to(device) for each in indices]
    flat = torch.cat([each.flatten() for each in indices])
    flat = (flat.pin_memory() if device.type == "cuda" else flat).to(device, non_blocking=True)
    parts = flat.split([each.numel() for each in indices])
    return [part.view(each.shape) for part, each in zip(parts, indices, strict=True)]
