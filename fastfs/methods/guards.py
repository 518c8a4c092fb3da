"""Former name."""

from fastfs.methods.user.guards import GuardedModel

__all__ = ["GuardedModel"]
