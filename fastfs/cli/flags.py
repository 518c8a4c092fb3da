"""Rewords the library's messages, which name Python arguments, for the command line."""

import re
from collections.abc import Sequence
from typing import Any

# Arguments whose flag has another name.
_FLAG_NAMES = {
    "use_names": "names",
    "names": "classes",
    "models": "model",
    "ways": "way",
    "shots": "shot",
}
_ARGUMENT = re.compile(r"`(\w+)=([^`]*)`")


def flags_of(command: Any, words: Sequence[str]) -> set[str]:
    """The flags of the subcommand that the command line's `words` start."""
    for word in words:
        command = getattr(command, "commands", {}).get(word, command)
    return {flag for each in command.params for flag in each.opts + each.secondary_opts}


def with_flags(message: str, flags: set[str]) -> str:
    """Write `skip_small=True` as --skip-small, if that is among `flags`."""

    def reworded(argument: re.Match[str]) -> str:
        name, value = _FLAG_NAMES.get(argument[1], argument[1]).replace("_", "-"), argument[2]
        flag = f"--no-{name}" if value == "False" else f"--{name}"
        if flag not in flags:
            return argument[0]
        return flag if value in ("", "True", "False") else flag + " " + value.strip("\"'")

    return _ARGUMENT.sub(reworded, message)
