"""Every command's --help has an example, which the command accepts."""

import shlex
from itertools import takewhile

import pytest
import typer

from fastfs.cli import app

PROGRAM = typer.main.get_command(app)


def find(words):
    """The command that `words` start, and its arguments."""
    command, words = PROGRAM, words[1:]
    while words and words[0] in getattr(command, "commands", {}):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def names(command, name="fastfs"):
    yield name
    for word, child in getattr(command, "commands", {}).items():
        yield from names(child, f"{name} {word}")


@pytest.mark.parametrize("name", list(names(PROGRAM)))
def test_the_help_has_examples_that_parse(name):
    command, _ = find(name.split())
    shown = command.get_help(command.context_class(command, info_name=name, terminal_width=80))
    lines = [line.strip() for line in shown.splitlines()]
    examples = [line for line in lines if f"{line} ".startswith(f"{name} ")]
    assert examples
    for example in examples:
        assert example in map(str.strip, command.help.splitlines()), "it was wrapped"
        words = takewhile(lambda word: word not in (">", "|"), shlex.split(example, comments=True))
        called, arguments = find(list(words))
        called.make_context(name, arguments)


@pytest.mark.parametrize("name", ["fastfs", "fastfs oov"])
def test_the_list_of_commands_cuts_no_summary_short(name):
    group, _ = find(name.split())
    shown = group.get_help(group.context_class(group, info_name=name, terminal_width=78))
    summaries = shown.partition("Commands:")[2]
    assert summaries and "..." not in summaries
