"""Checks on the types that callers give to public functions."""

import os
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any

import torch

from fastfs.errors import InputError


def check_type(name: str, value: Any, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} must be {wanted}, not {type(value).__name__}")


def check_path(name: str, value: Any) -> None:
    check_type(name, value, str | os.PathLike, "a path or a name")


def check_count(name: str, value: Any) -> None:
    check_type(name, value, Integral, "a whole number")
    if value < 1:
        raise InputError(f"{name} must be at least 1, not {value}")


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
    try:
        return torch.device(device)
    except (TypeError, RuntimeError) as error:
        raise InputError(f'`device=` must be such as "cpu" or "cuda", not {device!r}') from error
