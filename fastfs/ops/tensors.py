"""Checks and conversions of dtype and device that the ops share."""

from numbers import Integral

import torch
from torch import Tensor

_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def common_dtype(**tensors: Tensor | None) -> torch.dtype:
    """The dtype that floating-point arguments promote to."""
    found = None
    for name, tensor in tensors.items():
        if tensor is None:
            continue
        if not isinstance(tensor, Tensor) or tensor.dtype not in _FLOATS:
            raise TypeError(f"{name} must be a floating-point tensor, not {_describe(tensor)}")
        if found != tensor.dtype:
            found = tensor.dtype if found is None else torch.promote_types(found, tensor.dtype)
    assert found is not None
    return found


def check_tensors(**values: object) -> None:
    """For arguments that cannot be left out, which `common_dtype` would let be None."""
    for name, value in values.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"{name} must be a tensor, not {_describe(value)}")


def check_real(**values: Tensor) -> None:
    for name, value in values.items():
        if not isinstance(value, Tensor) or value.is_complex():
            raise TypeError(f"{name} must be a tensor of real numbers, not {_describe(value)}")


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """Sums, factors and an operator's outputs are float32 unless the inputs are float64."""
    return dtype if dtype == torch.float64 else torch.float32


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor.to(dtype)`, without the microsecond that it takes to do nothing."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def widen(tensor: Tensor) -> Tensor:
    """For operators: a graph exported in float32 gives them half tensors under autocast."""
    return cast(tensor, compute_dtype(tensor.dtype))


def as_stored(tensor: Tensor, compute: torch.dtype) -> Tensor:
    """A large input: half precision stays as it is, for the kernel to widen as it reads."""
    return cast(tensor, compute) if compute == torch.float64 else tensor


def as_result(out: Tensor, dtype: torch.dtype) -> Tensor:
    """Half inputs give a half result, except under autocast, where it stays float32."""
    if out.dtype == dtype or torch.is_autocast_enabled(_autocast_device(out)):
        return out
    return out.to(dtype)


def no_autocast(tensor: Tensor) -> torch.autocast:
    """A context in which products on this tensor's device keep their dtype."""
    return torch.autocast(_autocast_device(tensor), enabled=False)


def _autocast_device(tensor: Tensor) -> str:
    return "cpu" if tensor.is_meta else tensor.device.type


def as_indices(name: str, tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor) or tensor.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"{name} must be an int64 or int32 tensor, not {_describe(tensor)}")
    return cast(tensor, torch.int64)


def as_int64(name: str, value: int) -> int:
    """A signed or unsigned 64-bit number as the signed one with the same bits."""
    if not isinstance(value, (int, Integral, torch.SymInt)):
        raise TypeError(f"{name} must be a whole number, not {_describe(value)}")
    if not -(2**63) <= value < 2**64:
        raise ValueError(f"{name} must fit in 64 bits; got {value}")
    return value - 2**64 if value >= 2**63 else value


def check_mask(mask: Tensor) -> None:
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
        raise TypeError(f"mask must be a bool tensor, not {_describe(mask)}")


def check_device(first: Tensor, *others: Tensor | None) -> None:
    device = first.device
    for other in others:
        if other is not None and other.device != device:
            raise ValueError(f"all tensors must be on one device; got {device} and {other.device}")


def upload(device: torch.device, *indices: Tensor) -> list[Tensor]:
    """Tensors of one dtype on `device`. The host's travel in one copy, which nothing waits for."""
    if device.type == "cpu" or not all(each.is_cpu for each in indices):
        return [each.to(device) for each in indices]
    flat = torch.cat([each.flatten() for each in indices])
    flat = (flat.pin_memory() if device.type == "cuda" else flat).to(device, non_blocking=True)
    parts = flat.split([each.numel() for each in indices])
    return [part.view(each.shape) for part, each in zip(parts, indices, strict=True)]


def _describe(value: object) -> str:
    return str(value.dtype) if isinstance(value, Tensor) else type(value).__name__
