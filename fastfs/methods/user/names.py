"""Names that hold code, as in "mine.py:Rep+ridge". Only `load` runs any of it."""

import ast
import importlib.util
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_files
from fastfs.methods.inputs import NAMES
from fastfs.methods.registry import without_names

_CODE = re.compile(r"(.+\.py)(?::(\w*))?")
_PAIR = re.compile(r"([\w-]+|.+?\.py:\w+)\s*\+(.*)")  # a folder's name may hold a + too


def parts_of(name: str) -> list[str]:
    """The representation and the learner, or the one part that `name` has; then any "names"."""
    name, named = without_names(name)
    pair = _PAIR.fullmatch(name.strip())
    whole = is_code(name) and os.path.isfile(name.rpartition(":")[0])
    return [part.strip() for part in (pair.groups() if pair and not whole else [name])] + [
        NAMES
    ] * named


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
    _check_imports(path, path.parent, set())
    if name not in vars(module):
        defined = (key for key, each in vars(module).items() if inspect.getmodule(each) is module)
        own = [key for key in defined if callable(vars(module)[key])]
        raise InputError(f"{path} has no {name}; it defines {', '.join(own) or 'nothing to call'}")
    return vars(module)[name], f"{path.name}:{name}", fingerprint


def _run(path: Path) -> ModuleType:
    """Run a file from its source: cached bytecode can miss an edit made within a second."""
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


def _check_imports(file: Path, folder: Path, checked: set[Path]) -> None:
    """Refuse a clash of module names: two methods' utils.py would silently be one module."""
    checked.add(file)
    for name in _imported(file):
        stem = folder.joinpath(*name.split("."))
        for beside in filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")):
            origin = None
            with suppress(ImportError, ValueError):
                origin = spec.origin if (spec := importlib.util.find_spec(name)) else None
            if beside in checked or origin is None:
                continue
            if os.path.realpath(origin) != os.path.realpath(beside):
                raise InputError(
                    f"{file} imports {name}, but that is {origin} here, and not {beside}; "
                    "give yours another name"
                )
            _check_imports(beside, folder, checked)


def _imported(file: Path) -> Iterator[str]:
    """The names in its absolute imports that may be modules."""
    with suppress(SyntaxError):  # Python reports it, if the import ever runs
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield from (node.module, *(f"{node.module}.{each.name}" for each in node.names))
