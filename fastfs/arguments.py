"""Checks on the types that callers give to public functions."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from types import UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
import torch

from fastfs.errors import InputError, InputTypeError

_Given = ParamSpec("_Given")
_Returned = TypeVar("_Returned")
_WIDER: dict[Any, Any] = {int: Integral, float: Real, Sequence: Iterable}  # NumPy's pass too


def explains_types(function: Callable[_Given, _Returned]) -> Callable[_Given, _Returned]:
    """If a call fails, and an argument is not of its annotated type, the error names it.

    Nothing is checked beforehand, so whatever works in place of that type is welcome.
    """

    @functools.wraps(function)
    def call(*given: _Given.args, **named: _Given.kwargs) -> _Returned:
        try:
            return function(*given, **named)
        except InputError:
            raise
        except (TypeError, AttributeError, ValueError) as error:
            hints = get_type_hints(function)
            for name, value in inspect.signature(function).bind(*given, **named).arguments.items():
                kinds = _classes(hints.get(name, Any))
                if kinds and not isinstance(value, tuple(_WIDER.get(each, each) for each in kinds)):
                    wanted = " or ".join(each.__name__ for each in kinds).replace(
                        "NoneType", "None"
                    )
                    found = type(value).__name__
                    raise InputTypeError(f"{name} must be {wanted}, not {found}") from error
            raise

    return call


def _classes(hint: Any) -> list[type]:
    """The classes that an annotation allows, or none if isinstance cannot tell."""
    parts = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    kinds = [get_origin(part) or part for part in parts]
    plain = (isinstance(each, type) and not getattr(each, "_is_protocol", False) for each in kinds)
    return kinds if Any not in kinds and all(plain) else []


def check_type(name: str, value: Any, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise InputTypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def check_path(name: str, value: Any) -> None:
    check_type(name, value, str | os.PathLike, "a path or a name")


def at_least(name: str, value: int, least: int) -> int:
    if not isinstance(value, int | np.integer | torch.SymInt) or value < least:
        raise InputError(f"{name} must be a whole number, {least} or more; got {value!r}")
    return int(value) if isinstance(value, np.integer) else value


def check_iterable(name: str, values: Any) -> None:
    """A string would give its letters, and a data frame the names of its columns."""
    if isinstance(values, str | bytes):
        raise InputError(f"{name} must be a list, not one string")
    if hasattr(values, "columns"):
        raise InputError(f"{name} must be a list, not {type(values).__name__}")
    check_type(name, values, Iterable, "a list")


def as_list(name: str, values: Any, kind: Any = object, wanted: str = "") -> list[Any]:
    """`values` as a list, each of which is a `kind`."""
    check_iterable(name, values)
    found = list(values)
    for place, value in enumerate(found):
        if not isinstance(value, kind):
            check_type(f"{name}[{place}]", value, kind, wanted)
    return found


def check_progress(progress: Any) -> None:
    check_type("progress", progress, Callable | None, "a function")


def as_device(device: torch.device | str) -> torch.device:
    """One that this machine has."""
    try:
        return torch.empty(0, device=torch.device(device)).device
    except (TypeError, RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"`device=` cannot be {device!r}: {str(error).splitlines()[0]}") from error
