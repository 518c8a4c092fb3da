"""Names that hold code, as in "mine.py:Rep+ridge". Only `load` runs any of it."""

import os
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_files

_CODE = re.compile(r"(.+\.py)(?::(\w*))?")
_PAIR = re.compile(r"([\w-]+|.+?\.py:\w+)\s*\+(.*)")  # a folder's name may hold a + too


def parts_of(name: str) -> list[str]:
    """The representation and the learner, or the one part that `name` has."""
    pair = _PAIR.fullmatch(name.strip())
    whole = is_code(name) and os.path.isfile(name.rpartition(":")[0])
    return [part.strip() for part in (pair.groups() if pair and not whole else [name])]


def is_code(part: str) -> bool:
    return _CODE.fullmatch(part) is not None


def with_files(name: str, locate: Callable[[str], str]) -> str:
    """`name`, with each of its files where `locate` says it is."""
    parts = [(part, _CODE.fullmatch(part)) for part in parts_of(name)]
    if not any(code for _, code in parts):
        return name
    return "+".join(locate(code[1]) + part[code.end(1) :] if code else part for part, code in parts)


def load(part: str) -> tuple[Any, str, str]:
    """Run the file of "file.py:Name". Gives the object, its short name and the file's hash."""
    found = _CODE.fullmatch(part)
    assert found is not None
    path, name = Path(found[1]).expanduser(), found[2]
    if not name:
        raise InputError(f"say what to take from {path}, as in {path}:Name")
    if not path.is_file():
        raise InputError(f"{part}: there is no file {path}")
    fingerprint, module = fingerprint_files([path]), _run(path)
    if name not in vars(module):
        own = [key for key, each in vars(module).items() if _made_in(module, each)]
        raise InputError(f"{path} has no {name}; it defines {', '.join(own) or 'nothing to call'}")
    return vars(module)[name], f"{path.name}:{name}", fingerprint


def _run(path: Path) -> ModuleType:
    """From its source: cached bytecode can miss an edit that is made within a second."""
    module = ModuleType(f"_fastfs_user_{path.stem}")
    file = module.__file__ = os.path.abspath(path)
    sys.modules[module.__name__] = module  # where dataclasses and pickle look for it
    if os.path.dirname(file) not in sys.path:
        sys.path.append(os.path.dirname(file))  # for the files beside it
    try:
        exec(compile(path.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {each.lineno}" for each in frames if each.filename == file]
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"cannot load {path}{''.join(lines[-1:])}: {cause}") from error
    return module


def _made_in(module: ModuleType, value: Any) -> bool:
    return callable(value) and getattr(value, "__module__", None) == module.__name__
