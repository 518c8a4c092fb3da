"""docs/api.md is what the docstrings say, and they cover every public name."""

import inspect
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import fastfs

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))


@pytest.fixture(scope="module")
def entries(reference):
    names = [entry for section in reference["sections"]().values() for entry in section]
    return names + [member for entry in names for member in reference["members"](entry)]


def test_the_page_is_current(reference):
    assert reference["PAGE"].read_text("utf-8") == reference["page"](), "run `make api`"


def test_every_public_name_has_a_docstring(entries):
    assert [entry.path for entry in entries if not entry.docstring] == []


def test_whatever_takes_or_gives_a_tensor_says_its_shape(entries):
    def has_tensor(value):
        """A dict of tensors has no one shape."""
        signature = "" if value is fastfs.InputError else str(inspect.signature(value))
        return re.search(r"\b(Tensor|ndarray)\b", re.sub(r"(dict|Mapping)\[.*?\]", "", signature))

    with_tensors = [entry for entry in entries if has_tensor(entry.value)]
    assert "fastfs.ops.ridge_solve" in [entry.path for entry in with_tensors]
    shape = re.compile(r"(?<!\w)\[[^\]]*\]")  # and not an index, as in ids[i]
    assert [entry.path for entry in with_tensors if not shape.search(entry.docstring)] == []


@pytest.mark.parametrize(
    "package",
    ["", ".ops", ".nn", ".episodes", ".text", ".classify", ".labelling", ".compare", ".oov"],
)
def test_the_page_has_every_exported_name(reference, package):
    page = reference["PAGE"].read_text("utf-8")
    paths = [f"fastfs{package}.{name}" for name in pkgutil.resolve_name(f"fastfs{package}").__all__]
    assert [path for path in paths if not re.search(rf"{re.escape(path)}\b", page)] == []
