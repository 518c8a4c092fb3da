"""Groups of options that several commands share.

A group is a dataclass whose fields are annotated as Typer's parameters are. The first line of its
docstring is the group's title.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from fastfs.cli.common import Encoding, LabelColumnName, Long, Precision, TextColumnName


def spreads_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each parameter that is a group, and give `command` the group."""
    groups: dict[str, Any] = {}
    options: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            options += inspect.signature(groups[name]).parameters.values()
        else:
            options.append(parameter)

    @functools.wraps(command)
    def call(**given: Any) -> None:
        made = {
            name: group(**{each.name: given.pop(each.name) for each in fields(group)})
            for name, group in groups.items()
        }
        command(**given, **made)

    named = [each.replace(kind=each.KEYWORD_ONLY) for each in options]
    call.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in options}
    return call


@dataclass(frozen=True)
class TextFile:
    """Reading the file"""

    text_column: TextColumnName = None
    encoding: Encoding = "utf-8"


@dataclass(frozen=True)
class LabelledFile:
    """Reading the file"""

    text_column: TextColumnName = None
    label_column: LabelColumnName = None
    encoding: Encoding = "utf-8"


@dataclass(frozen=True)
class EncoderOptions:
    """Running the sentence model"""

    precision: Precision = None
    long: Long = None
