"""Checks on the types that callers give to public functions."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

import numpy as np
import torch

from fastfs.errors import InputError, InputTypeError

_Given = ParamSpec("_Given")
_Returned = TypeVar("_Returned")
# What may stand in for an annotated class, and what a message calls that class.
_STAND_INS: dict[Any, tuple[tuple[Any, ...], str]] = {
    bool: ((Integral, np.bool_), "True or False"),
    int: ((Integral, torch.SymInt), "a whole number"),
    float: ((Real, torch.Tensor), "a number"),
    str: ((str,), "a string"),
    type(None): ((type(None),), "None"),
    Callable: ((Callable,), "a function"),
    torch.Tensor: ((Iterable,), "a tensor"),
    **dict.fromkeys([os.PathLike, Path], ((str, os.PathLike), "a path")),
    **dict.fromkeys([Iterable, Sequence, list, tuple], ((Iterable,), "a list")),
    **dict.fromkeys([Mapping, dict], ((Mapping,), "a dict")),
}


def checks_types(function: Callable[_Given, _Returned]) -> Callable[_Given, _Returned]:
    """Refuse, by its name, an argument that is not of its annotated class.

    An annotation that is a string, a protocol or a `Literal` is not checked, nor what a list holds.
    """
    parameters = inspect.signature(function).parameters
    places = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    allowed = {name: _allowed(each.annotation) for name, each in parameters.items()}

    @functools.wraps(function)
    def call(*given: _Given.args, **named: _Given.kwargs) -> _Returned:
        for name, value in (*zip(places, given, strict=False), *named.items()):
            if rule := allowed.get(name):
                _check_type(name, value, *rule)
        return function(*given, **named)

    return call


def _allowed(hint: Any) -> tuple[tuple[Any, ...], str] | None:
    """The classes that an annotation allows and their wording, or None if isinstance can't tell."""
    parts = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    kinds = [get_origin(part) or part for part in parts]
    for kind in kinds:
        unknown = kind in (Any, inspect.Parameter.empty) or not isinstance(kind, type)
        if unknown or vars(kind).get("_is_protocol"):
            return None
    rules = [_STAND_INS.get(kind, ((kind,), kind.__name__)) for kind in kinds]
    wanted = " or ".join(dict.fromkeys(wording for _, wording in rules))
    return tuple(each for classes, _ in rules for each in classes), wanted


def _check_type(name: str, value: Any, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise InputTypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def at_least(name: str, value: int, least: int) -> int:
    if not isinstance(value, int | np.integer | torch.SymInt) or value < least:
        raise InputError(f"{name} must be a whole number, {least} or more; got {value!r}")
    return int(value) if isinstance(value, np.integer) else value


def check_iterable(name: str, values: Any) -> None:
    """Refuse what is no list: a string would give its letters, and a data frame its headers."""
    if isinstance(values, str | bytes):
        raise InputError(f"{name} must be a list, not one string")
    if hasattr(values, "columns"):
        raise InputError(f"{name} must be a list, not {type(values).__name__}")
    _check_type(name, values, Iterable, "a list")


def as_list(name: str, values: Any, kind: Any = object, wanted: str = "") -> list[Any]:
    """`values` as a list, each of which is a `kind`."""
    check_iterable(name, values)
    found = list(values)
    for place, value in enumerate(found):
        if not isinstance(value, kind):
            _check_type(f"{name}[{place}]", value, kind, wanted)
    return found


def as_device(device: torch.device | str) -> torch.device:
    """Check that this machine has `device`, and give it as torch would name it."""
    try:
        return torch.empty(0, device=torch.device(device)).device
    except (TypeError, RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"`device=` cannot be {device!r}: {str(error).splitlines()[0]}") from error
