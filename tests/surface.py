"""Describes public names and commands as plain data, to compare a release's with today's."""

import enum
import inspect
import pkgutil
import typing

import typer

from fastfs.cli import app

REQUIRED = "<required>"


def find(name):
    """The object called "module:attribute.path"."""
    return pkgutil.resolve_name(name)


def parameters(function):
    """[name, kind, default] for each, in order."""
    return [
        [each.name, each.kind.name, REQUIRED if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def commands(command=None, path="fastfs"):
    """Each command's arguments and flags, by the words that start it."""
    command = command or typer.main.get_command(app)
    found = {path: [_option(each) for each in command.params]}
    for name, child in getattr(command, "commands", {}).items():
        found |= commands(child, f"{path} {name}")
    return found


def _option(option):
    return {
        "flags": [each for each in option.opts + option.secondary_opts if each.startswith("-")],
        "default": REQUIRED if option.required else repr(option.default),
        "takes_value": not getattr(option, "is_flag", False),
        "repeats": option.multiple or option.nargs == -1,
        "choices": _choices(option.type_descriptor.annotation),
    }


def _choices(annotation):
    if isinstance(annotation, enum.EnumMeta):
        return sorted(each.value for each in annotation)
    if typing.get_origin(annotation) is typing.Literal:
        return sorted(typing.get_args(annotation))
    return [choice for each in typing.get_args(annotation) for choice in _choices(each)]
