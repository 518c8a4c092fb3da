"""Whether a model is all our own code.

A kernel or a graph may then stand in for it, and its queries need no shuffling.
"""

from collections.abc import Callable
from typing import Any

from torch import nn

DOCUMENTS_A_BATCH = 4800  # that a module takes at a time, unless it says otherwise
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class UsersCode(nn.Module):
    """The base of every module that wraps `own`, which is a user's module or function."""

    def __init__(self, name: str, own: Callable[..., Any]) -> None:
        super().__init__()
        self.__name__, self.own = name, own

    @property
    def documents_per_batch(self) -> int:
        return getattr(self.own, "documents_per_batch", DOCUMENTS_A_BATCH)


def is_ours(model: object) -> bool:
    """Whether calling `model` runs none of a user's code, in its modules or in a hook."""
    if not isinstance(model, nn.Module):
        return False
    modules, everywhere = list(model.modules()), vars(nn.modules.module)
    return all(map(is_stock, modules)) and not (
        any(everywhere[f"_global{name}"] for name in _HOOKS)
        or any(vars(each)[name] for each in modules for name in _HOOKS)
        or any(p._backward_hooks or p._post_accumulate_grad_hooks for p in model.parameters())
    )


def is_stock(part: object) -> bool:
    """Whether the methods of `part` are all ours or PyTorch's. A user's must always run."""
    ours = type(part).__module__.startswith(("fastfs.", "torch.nn.modules."))
    return ours and not isinstance(part, UsersCode) and not any(map(callable, vars(part).values()))
