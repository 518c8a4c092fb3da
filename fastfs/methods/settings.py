"""A head's settings: which it has, which it is given, and what is left for it to learn."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from fastfs.errors import InputError
from fastfs.nn.heads import RidgeHead, _Head
from fastfs.nn.learners import AfterRidge

REQUIRED = inspect.Parameter.empty
_PLAIN = bool | int | float | str | None  # what a plan can give, and a result can record
_SIZES = ("way", "width")  # these come from the episodes and the features


def keywords(made: Callable[..., Any], skip: int = 0) -> dict[str, Any]:
    """The settings of a class or function, with their defaults, after `skip` arguments."""
    return {
        each.name: each.default
        for each in [*inspect.signature(made).parameters.values()][skip:]
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) and each.name not in _SIZES
    }


def recorded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that JSON can hold. An infinity is written out."""
    return {
        name: str(value) if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in settings.items()
        if isinstance(value, _PLAIN)
    }


def as_setting(weight: torch.Tensor) -> float:
    """Round a learned setting to the six digits that its logarithm keeps in float32."""
    return float(f"{weight.item():.6g}")


def flattened(given: Mapping[str, Any]) -> dict[str, Any]:
    """Turn {"tim": {"steps": 9}}, which is how TOML reads `tim.steps`, into {"tim.steps": 9}."""
    found: dict[str, Any] = {}
    for key, value in given.items():
        if isinstance(value, Mapping):
            found |= {f"{key}.{name}": each for name, each in flattened(value).items()}
        else:
            found[key] = value
    return found


def checked(name: str, given: Any, default: Any) -> Any:
    """Check a setting: one value of the `default`'s kind, or a list of them to choose from."""
    given = given.tolist() if isinstance(given, np.ndarray | np.generic | torch.Tensor) else given
    if isinstance(given, list | tuple | range):
        if not given or any(isinstance(each, list | tuple) for each in given):
            raise InputError(f"{name} must be one value, or a list of values to choose from")
        values = list(dict.fromkeys(checked(name, each, default) for each in given))
        return values if values[1:] else values[0]
    if isinstance(default, bool):
        fits, wanted = isinstance(given, bool), "true or false"
    elif isinstance(default, int | float):
        fits, wanted = isinstance(given, int | float) and not isinstance(given, bool), "a number"
    else:
        fits, wanted = isinstance(given, _PLAIN), "a number, a string, true or false"
    if not fits or (isinstance(given, float) and not math.isfinite(given)):
        raise InputError(f"{name} must be {wanted}; got {given!r}")
    return float(given) if isinstance(default, float) else given


def head_of(model: nn.Module, kind: type[nn.Module]) -> Any:
    """The module of this `kind` that gives the model's logits, or None.

    Of several, that is the one called `head`, and of those the nearest to the model's top.
    """
    found = [(name, each) for name, each in model.named_modules() if isinstance(each, kind)]
    found.sort(key=lambda pair: (pair[0].rpartition(".")[2] != "head", pair[0].count(".")))
    return found[0][1] if found else None


def fix_head(head: _Head | None, settings: Mapping[str, Any]) -> None:
    """Give `head` these values of `lam` and `scale`, which training then leaves."""
    for name, value in settings.items():
        if head is None:
            raise InputError(f"this model has none of fastfs's heads, so it has no {name}")
        head.get_parameter(f"log_{name}").requires_grad_(False).fill_(math.log10(value))


def as_held(head: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings`, with the value that `head` now has for each one that training has moved."""
    found = dict(settings)
    for name, given in settings.items():
        held: Any = getattr(head, name, None)
        known = torch.is_tensor(held) and held.numel() == 1 and isinstance(given, int | float)
        if known and not math.isclose(held.item(), given, rel_tol=1e-6):
            found[name] = as_setting(held)
    return found


def is_untrained(model: nn.Module, best_step: int) -> bool:
    """Whether `model` has weights to train, and is tested with those that it started from."""
    return best_step == 0 and "weights" in learnable(model)


def learnable(model: nn.Module) -> set[str]:
    """What training can change of the model's answers: its "lam", and any other "weights"."""
    kinds: dict[int, str | None] = {}
    for each in model.modules():
        if isinstance(each, AfterRidge):  # its ridge is not tested
            kinds |= dict.fromkeys(map(id, each.ridge.parameters()))
        elif isinstance(each, _Head):
            kinds[id(each.log_scale)] = None
            if isinstance(each, RidgeHead):
                kinds.setdefault(id(each.log_lam), "lam")
    found = (kinds.get(id(each), "weights") for each in model.parameters() if each.requires_grad)
    return {kind for kind in found if kind}
