"""Every command's --help has sections, and an example that the command accepts."""

import re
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


def sections(name):
    """The first flag of each option that the command's help lists, by section."""
    command, _ = find(name.split())
    shown = command.get_help(command.context_class(command, info_name=name, terminal_width=80))
    found = re.findall(r"^(\w.*):\n((?:  .*\n?)+)", shown, re.M)
    return {title: re.findall(r"^  (?:-\w, )?(--[\w-]+)", rows, re.M) for title, rows in found}


@pytest.mark.parametrize("name", list(names(PROGRAM)))
def test_the_help_lists_each_option_once_in_short_sections(name):
    command, _ = find(name.split())
    flags = [each.opts[0] for each in command.params if each.param_type_name == "option"]
    listed = sections(name).values()
    assert sorted(flag for each in listed for flag in each) == sorted([*flags, "--help"])
    assert max(map(len, listed)) <= 10


def test_common_options_come_first_and_the_others_under_their_groups():
    found = {title: flags for title, flags in sections("fastfs compare").items() if flags}
    assert next(iter(found)) == "Common options" and found["Common options"][0] == "--model"
    assert "--dirichlet" in found["Episodes"] and "--json" in found["Output"]
