"""Rewords the library's messages, which name Python arguments, for the command line."""

import re
from collections.abc import Sequence
from typing import Any

# Arguments whose flag has another name.
_FLAG_NAMES = {"use_names": "names", "models": "model"}
_ARGUMENT = re.compile(r"`(\w+)=([^`]*)`")


def with_flags(message: str, program: Any, words: Sequence[str]) -> str:
    """Write `skip_small=True` as --skip-small, if the command that `words` start has that flag."""
    command = program
    for word in words:
        command = getattr(command, "commands", {}).get(word, command)
    flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}

    def reworded(argument: re.Match[str]) -> str:
        name, value = _FLAG_NAMES.get(argument[1], argument[1]).replace("_", "-"), argument[2]
        flag = f"--no-{name}" if value == "False" else f"--{name}"
        if flag not in flags:
            return argument[0]
        return flag if value in ("", "True", "False") else flag + " " + value.strip("\"'")

    return _ARGUMENT.sub(reworded, message)
