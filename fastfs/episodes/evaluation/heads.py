"""Former name."""

from fastfs.episodes.features import as_tensor

__all__ = ["as_tensor"]
