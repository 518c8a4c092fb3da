"""Checks on the arguments that several of this package's functions take."""

from collections.abc import Callable
from typing import Any

import torch

from fastfs.errors import InputError
from fastfs.text.arguments import check_type

Progress = Callable[[int, str], None]


def check_progress(progress: Any) -> None:
    check_type("progress", progress, Callable | None, "a function")


def as_device(device: torch.device | str) -> torch.device:
    try:
        return torch.device(device)
    except (TypeError, RuntimeError) as error:
        raise InputError(f'`device=` must be such as "cpu" or "cuda", not {device!r}') from error
