"""Follows a page of the docs as a reader would, and checks the output that it shows.

A `python` block is run, or saved if its first line is a comment that names a file. Each line of
an `sh` block is run, unless it installs. A `text` block is what the block before it printed.
"""

import io
import math
import re
import runpy
import shlex
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

from fastfs.cli import main

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)
INSTALLS = ("make ", "pip ", "python3 -m venv ", "source ")
DECIMAL = re.compile(r"(-?\d+\.\d+)")


def follow(page):
    """Runs the page in the current folder, and gives (shown, printed) for each output on it."""
    names, printed = {"__name__": "__main__"}, None
    for language, code in BLOCK.findall(page):
        if language == "text":
            yield code, printed
        elif named := re.match(r"# (\w+\.\w+)\n", code):
            Path(named[1]).write_text(code)
        else:
            with redirect_stdout(io.StringIO()) as out:
                {"python": lambda code: exec(code, names), "sh": _shell}[language](code)
            printed = out.getvalue()


def _shell(code):
    for line in code.replace("\\\n", "").splitlines():
        if not line.startswith(INSTALLS):
            line, _, file = line.partition(" > ")
            text = ""
            for command in line.split(" | "):
                text = _command(shlex.split(command, comments=True), text)
            Path(file).write_text(text) if file else print(text, end="")


def _command(words, stdin):
    """Python's programs run in this process, since a new one takes seconds to import torch."""
    if words[0] not in ("fastfs", "python"):
        return subprocess.check_output(words, input=stdin, text=True)
    out, given = (io.TextIOWrapper(io.BytesIO(each), "utf-8") for each in (b"", stdin.encode()))
    arguments = words if words[0] == "fastfs" else words[1:]
    with patch.multiple(sys, argv=arguments, stdin=given, stdout=out):
        try:
            main() if words[0] == "fastfs" else runpy.run_path(words[1], run_name="__main__")
        except SystemExit as ended:
            assert not ended.code, f"{shlex.join(words)} ended with status {ended.code}"
    out.seek(0)
    return out.read()


def agrees(shown, printed):
    """`...` stands for any text. Another processor may move a decimal by 1%, or its last digit."""
    parts = DECIMAL.split(" ".join(shown.split()))
    words = (" ?.*?".join(map(re.escape, re.split(r" ?\.\.\.", part))) for part in parts[::2])
    found = re.fullmatch(DECIMAL.pattern.join(words), " ".join(printed.split()))
    return bool(found) and all(map(_close, parts[1::2], found.groups()))


def _close(shown, printed):
    last_digit = 10 ** -len(shown.partition(".")[2])
    return math.isclose(float(shown), float(printed), rel_tol=0.01, abs_tol=1.01 * last_digit)
