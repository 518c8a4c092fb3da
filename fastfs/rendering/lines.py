"""Makes a user's text safe to show."""

import re

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]+")


def printable(text: str) -> str:
    """Put a space for each character that breaks a line, reverses it or commands a terminal."""
    return _CONTROL.sub(lambda run: " " * len(run[0]), text)


def one_line(text: str, most: int = 200) -> str:
    """Put one space for each run of those characters, and cut the text after `most`."""
    return _CONTROL.sub(" ", text[:most]) + ("..." if len(text) > most else "")
