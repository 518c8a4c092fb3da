"""Whether a model is all our own code.

A kernel or a graph may then stand in for it, and its queries need no shuffling.
"""

from torch import nn

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def is_ours(model: object) -> bool:
    """Whether calling `model` runs none of a user's code."""
    if not isinstance(model, nn.Module):
        return False
    return all(map(is_stock, model.modules())) and not is_hooked(model)


def is_stock(part: object) -> bool:
    """Whether its methods are all ours or PyTorch's. A user's must run at every call."""
    ours = type(part).__module__.startswith(("fastfs.", "torch.nn.modules."))
    guard = getattr(part, "runs_users_code", False)
    return ours and not guard and not any(map(callable, vars(part).values()))


def is_hooked(model: nn.Module) -> bool:
    """Whether a hook is set on one of its modules or parameters, or on all modules."""
    return (
        any(getattr(each, name) for each in model.modules() for name in _HOOKS)
        or any(getattr(nn.modules.module, f"_global{name}") for name in _HOOKS)
        or any(
            getattr(parameter, name)
            for parameter in model.parameters()
            for name in ("_backward_hooks", "_post_accumulate_grad_hooks")
        )
    )
