"""Lays out a command's --help: its common options first, and the others in titled sections."""

from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand

from fastfs.cli.groups import titles_of

_COMMON, _MORE = "Common options", "More options"
# These come last, and hold the same flags in every command, whichever group declares them.
_LAST = {
    "Output": "--out --format --details --html --export-episodes --export-predictions "
    "--roofline --trace --nvtx --overwrite --json",
    "Running": "--checkpoint --seed --device --threads --help",
}
_LAST_TITLES = {flag: title for title, flags in _LAST.items() for flag in flags.split()}


def add_command(app: typer.Typer, name: str, command: Callable[..., None], common: str) -> None:
    """Add `command` to `app`. Its --help starts with the flags in `common`, in that order.

    Another option goes under the title of its group, or under "More options" if it is in none.
    """
    group_titles = titles_of(command)

    class Sectioned(TyperCommand):
        def format_options(self, ctx: Any, formatter: Any) -> None:
            given = self.get_params(ctx)
            options = {each.opts[0]: each for each in given if each.param_type_name == "option"}
            sections: dict[str, list[Any]] = {
                "Arguments": [each for each in given if each.param_type_name == "argument"],
                _COMMON: [options.pop(flag) for flag in common.split()],
                **{title: [] for title in (*group_titles.values(), _MORE, *_LAST)},
            }
            for flag, option in options.items():
                title = _LAST_TITLES.get(flag) or group_titles.get(option.name or "", _MORE)
                sections[title].append(option)
            for title, members in sections.items():
                if rows := [row for each in members if (row := each.get_help_record(ctx))]:
                    with formatter.section(title):
                        formatter.write_dl(rows)

    app.command(name, cls=Sectioned)(command)
