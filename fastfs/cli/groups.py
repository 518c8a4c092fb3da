"""Groups of options that several commands share.

A group is a dataclass whose fields are annotated as Typer's parameters are. The first line of its
docstring is the group's title in --help.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import Annotated, Any, Literal

import typer

from fastfs.cli.common import Encoding, Precision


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


def titles_of(command: Callable[..., None]) -> dict[str, str]:
    """The title of each option that `command` takes through a group, by the option's name."""
    kinds = (
        each.annotation for each in inspect.signature(inspect.unwrap(command)).parameters.values()
    )
    return {
        field.name: (group.__doc__ or "").splitlines()[0]
        for group in filter(is_dataclass, kinds)
        for field in fields(group)
    }


@dataclass(frozen=True)
class TextFile:
    """Reading the file"""

    encoding: Encoding = "utf-8"
    text_column: Annotated[
        str | None, typer.Option(help="The column or field that holds the text.")
    ] = None


@dataclass(frozen=True)
class LabelledFile(TextFile):
    """Reading the file"""

    label_column: Annotated[
        str | None, typer.Option(help="The column or field that holds the label.")
    ] = None


@dataclass(frozen=True)
class EncoderOptions:
    """Running the encoder"""

    precision: Precision = None
    long: Annotated[
        Literal["truncate", "mean"] | None,
        typer.Option(
            help="Cut a text that is too long for the encoder, or average its windows. "
            "Default: mean, but truncate for embed."
        ),
    ] = None
