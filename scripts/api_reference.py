"""Writes docs/api.md from the docstrings: `make api`.

A name is public if its package lists it in `__all__`. So are such a class's methods and properties,
except those that start with an underscore or whose docstring starts with "Internal". Docstrings are
Markdown, in which docs/PAGE.md#section becomes a link.
"""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
PACKAGES = ("ops", "nn", "episodes", "text", "classify", "labelling", "compare", "oov")
# Public, although they are imported from a module and not from its package.
IN_MODULES = {"episodes": ("resume.Checkpoint", "resume.Journal", "training.training_step")}
# A section starts with the entry on which its others build. Those follow by name.
FIRST = ("ridge_solve", "RidgeHead", "EpisodeSampler", "read_documents", "FewShotClassifier", "run")
WIDTH = 96

INTRODUCTION = """\
# API reference

<!-- `make api` writes this page from the docstrings. Edit those, and not the page. -->

The names on this page are public, and any other may change. Square brackets give a tensor's shape,
in which `...` stands for any batch dimensions. The [glossary](glossary.md) explains terms such as
episode, support and query. `fastfs.__version__` is the version, and the package ships its type
annotations.
"""


class Entry(NamedTuple):
    path: str  # such as fastfs.nn.RidgeHead.forward
    value: Any  # a class, a function or a property's getter
    kind: str  # "class", "function", "method", "class method" or "property"

    @property
    def docstring(self) -> str:
        """Its own: one that comes from a base class, or that a dataclass makes up, is none."""
        text = inspect.cleandoc(self.value.__doc__ or "")
        return "" if text.startswith(f"{self.value.__name__}(") else text


def exported(package: str) -> list[Entry]:
    module = pkgutil.resolve_name(package)
    names = [*module.__all__, *IN_MODULES.get(package.removeprefix("fastfs."), ())]
    found = {path: pkgutil.resolve_name(path) for path in (f"{package}.{name}" for name in names)}
    return [
        Entry(path, value, "class" if inspect.isclass(value) else "function")
        for path, value in sorted(found.items(), key=lambda item: _place(item[0]))
        if callable(value)
    ]


def _place(path: str) -> tuple[bool, str]:
    name = path.split(".")[-1]
    return name not in FIRST, name.lower()


def members(entry: Entry) -> list[Entry]:
    """What fastfs defines on a class or its bases, in the source's order."""
    found: dict[str, Entry] = {}
    internal = set()  # in any base, so that an override need not say so again
    for base in inspect.getmro(entry.value) if entry.kind == "class" else ():
        for name, value in vars(base).items() if base.__module__.startswith("fastfs") else ():
            function, kind = _unwrapped(value)
            # scikit-learn adds methods of its own to each estimator.
            if inspect.isfunction(function) and function.__module__.startswith("fastfs"):
                found.setdefault(name, Entry(f"{entry.path}.{name}", function, kind))
                if (function.__doc__ or "").startswith("Internal"):
                    internal.add(name)
    return [
        member
        for name, member in found.items()
        if not name.startswith(("_", "extra_repr")) and name not in internal
    ]


def _unwrapped(value: Any) -> tuple[Any, str]:
    if isinstance(value, property):
        return value.fget, "property"
    if isinstance(value, cached_property):
        return value.func, "property"
    if isinstance(value, classmethod | staticmethod):
        return value.__func__, "class method"
    return value, "method"


def sections() -> dict[str, list[Entry]]:
    """Each package's own entries. One that two packages export belongs to the lower."""
    found = {f"fastfs.{name}": exported(f"fastfs.{name}") for name in PACKAGES}
    lower = [entry.value for entries in found.values() for entry in entries]
    return {"fastfs": [each for each in exported("fastfs") if each.value not in lower]} | found


def page() -> str:
    packages = sections()
    writer = _Writer([entry for entries in packages.values() for entry in entries])
    index = [
        f"| {_link(name)} | {', '.join(writer.link(entry) for entry in entries)} |"
        for name, entries in packages.items()
    ]
    blocks = [INTRODUCTION.strip(), "\n".join(["| Package | Names |", "|---|---|", *index])]
    for name, entries in packages.items():
        blocks += [f"## {name}", _markdown(inspect.getdoc(pkgutil.resolve_name(name)))]
        blocks += [block for entry in entries for block in writer.describe(entry)]
    return "\n\n".join(blocks) + "\n"


class _Writer:
    def __init__(self, entries: list[Entry]) -> None:
        self.titles: dict[Any, str] = {}
        for entry in entries:
            name = entry.path.split(".")[-1]
            taken = name in self.titles.values()
            self.titles[entry.value] = entry.path.removeprefix("fastfs.") if taken else name
        self.at_top = {entry.value: entry.path for entry in exported("fastfs")}

    def link(self, entry: Entry) -> str:
        return _link(self.titles[entry.value], entry.path.split(".")[-1])

    def describe(self, entry: Entry) -> Iterator[str]:
        """A method that classes share is described once, and linked from the others."""
        yield f"### {self.titles[entry.value]}"
        yield _call(entry.path, entry)
        yield _markdown(entry.docstring)
        if self.at_top.get(entry.value, entry.path) != entry.path:
            yield f"It is also `{self.at_top[entry.value]}`."
        own = [member for member in members(entry) if member.value not in self.titles]
        if shared := [member for member in members(entry) if member not in own]:
            yield f"Shared members: {', '.join(map(self.link, shared))}."
        for member in own:
            name = member.path.split(".")[-1]
            title = self.titles[member.value] = f"{self.titles[entry.value]}.{name}"
            yield f"#### {title}"
            if member.kind != "property":
                yield _call(title if member.kind == "class method" else name, member)
            yield _markdown(member.docstring)


def _call(name: str, entry: Entry) -> str:
    """The call with its defaults, and without the annotations, whose text varies with Python's."""
    if entry.kind == "class" and (
        issubclass(entry.value, Exception) or inspect.isabstract(entry.value)
    ):
        return f"```python\n{name}\n```"
    plain = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(entry.value).parameters.values()
        if each.name not in ("self", "cls")
    ]
    arguments = str(inspect.Signature(plain))[1:].replace("'", '"').replace("<factory>", "...")
    lines = [f"{name}("]
    for argument in re.split(r"(?<=,) (?=[*a-z_])", arguments):
        if len(lines[-1]) + len(argument) >= WIDTH:
            lines.append("   ")
        lines[-1] += argument if lines[-1].endswith("(") else f" {argument}"
    return "\n".join(["```python", *lines, "```"])


def _link(title: str, text: str | None = None) -> str:
    return f"[`{text or title}`](#{title.lower().replace('.', '')})"


def _markdown(docstring: str) -> str:
    return re.sub(r"\bdocs/(([\w-]+\.md)(#[\w-]+)?)", r"[\2](\1)", docstring)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
