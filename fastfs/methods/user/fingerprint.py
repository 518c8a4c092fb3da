"""A hash of what a user's object would run, so that editing it invalidates its stored results.

It reads the objects in memory, not their files: a notebook has no file, a closure's or a global's
value is in no source, and a file that was edited after its import is not what runs.
"""

import dis
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor

_ATOMS = (type(None), bool, int, float, complex, str, bytes)
# Python's own library and fastfs, wherever they lie.
_LIBRARIES = (
    "<frozen",
    f"{Path(os.__file__).parent}{os.sep}",
    f"{Path(__file__).parents[2]}{os.sep}",
)


def fingerprint_code(*roots: Any) -> str:
    """Hash the code and state of `roots`, and the functions, classes and values they refer to.

    What an installed package defines counts by its name and that package's version.
    """
    digest = hashlib.sha256()
    for atom in _atoms(*roots):
        digest.update(
            hashlib.sha256(atom).digest() if type(atom) is bytes else f"{atom!a},".encode()
        )
    return digest.hexdigest()[:16]


def mentions(root: Any, name: str) -> bool:
    """Whether the user's code that `root` would run has this name anywhere."""
    return any(
        name.encode() in atom if type(atom) is bytes else atom == name for atom in _atoms(root)
    )


class _Repeat(int):
    """The place of an object that was met before. Saved fingerprints depend on its spelling."""

    def __repr__(self) -> str:
        return f"#{int(self)}"


def _atoms(*roots: Any) -> Iterator[Any]:
    """All that `roots` hold or refer to, as bytes, strings and numbers."""
    waiting = list(roots)
    seen: dict[int, tuple[int, Any]] = {}  # holding each object keeps its id from being reused
    while waiting:
        value = waiting.pop()
        if type(value) in _ATOMS:
            yield value
        elif id(value) in seen:
            yield _Repeat(seen[id(value)][0])
        else:
            if not isinstance(value, tuple | frozenset | CodeType):  # Python shares these at will
                seen[id(value)] = len(seen), value
            parts = list(_parts(value))
            waiting += [*parts, len(parts)]


def _parts(value: Any) -> Iterable[Any]:
    if type(value) in (list, tuple):
        return value
    if type(value) is dict:
        return value.items()
    if type(value) in (set, frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Tensor) and not torch.nn.parameter.is_lazy(value):
        numbers = value.detach().cpu().to_dense().contiguous().flatten().view(torch.uint8)
        held = hashlib.sha256(numbers.numpy().data).digest()
        return [str(value.dtype), *value.shape, value.requires_grad, held]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, FunctionType):
        return _of_function(value)
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, ModuleType):
        return _named(value.__name__) if _is_library(value) else _members(value)
    if isinstance(value, type):
        home, name = sys.modules.get(value.__module__), value.__name__
        if home is not None and _is_library(home) and vars(home).get(name) is value:
            return _named(value.__module__, name)
        return [name, value.__bases__, *_members(value)]
    with suppress(Exception):  # what pickle would keep of it, if it can be pickled
        kept = value.__reduce_ex__(4)
        if not isinstance(kept, str):
            return [list(each) if isinstance(each, Iterator) else each for each in kept]
    return [type(value), getattr(value, "__name__", None), getattr(value, "__dict__", None)]


def _of_function(function: FunctionType) -> Iterator[Any]:
    if _is_installed(function.__code__.co_filename):
        yield from _named(function.__globals__.get("__name__", ""), function.__qualname__)
        yield vars(function).get("__wrapped__")  # a library may decorate the user's function
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__, vars(function))
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is still empty
            yield cell.cell_contents
    for step in _instructions(function.__code__):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield function.__globals__.get(step.argval)
        elif step.opname == "IMPORT_NAME" and step.argval:
            yield from _files_of(step.argval.partition(".")[0])


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _files_of(name: str) -> list[bytes]:
    """The source of a module of the user's that a function imports only when it is called."""
    with suppress(ValueError, OSError):
        spec = importlib.util.find_spec(name)
        if spec is not None and spec.has_location and not _is_installed(str(spec.origin)):
            file = Path(str(spec.origin))
            files = sorted(file.parent.rglob("*.py")) if spec.submodule_search_locations else [file]
            return [each.read_bytes() for each in files]
    return []


def _members(owner: Any) -> list[tuple[str, Any]]:
    """A class's or module's members, but not Python's own, which hold paths and line numbers."""
    return [
        (name, value)
        for name, value in vars(owner).items()
        if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_"))
    ]


def _named(module: str, name: str = "") -> list[str]:
    package = sys.modules.get(module.partition(".")[0])
    return [module, name, str(vars(package).get("__version__")) if package else ""]


def _is_library(module: ModuleType) -> bool:
    held = vars(module)
    place = held.get("__file__") or next(iter(held.get("__path__") or ()), None)
    return module.__name__ != "__main__" if place is None else _is_installed(place)


def _is_installed(file: str) -> bool:
    packaged = {"site-packages", "dist-packages"}.intersection(Path(file).parts)
    return bool(packaged) or file.startswith(_LIBRARIES)
