"""A program written against release 0.1.0 keeps working. The snapshots are never edited."""

import json
from pathlib import Path

import pytest
import surface

HERE = Path(__file__).parent
NAMES = json.loads((HERE / "names-0.1.0.json").read_text())
COMMANDS = json.loads((HERE / "commands-0.1.0.json").read_text())


def by_position(parameters):
    return [name for name, kind, _ in parameters if kind.startswith("POSITIONAL")]


@pytest.mark.parametrize("name", NAMES)
def test_a_released_name_takes_its_arguments(name):
    found, released = surface.find(name), NAMES[name]
    assert found is not None
    if released is None:
        return
    today = surface.parameters(found)
    assert by_position(today)[: len(by_position(released))] == by_position(released)
    defaults = {name: default for name, _, default in today}
    for argument, _, default in released:
        assert argument in defaults
        assert default in (surface.REQUIRED, defaults.pop(argument))
    assert surface.REQUIRED not in defaults.values()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_released_command_takes_its_flags(command):
    today = surface.commands()[command]
    for released in COMMANDS[command]:
        # Arguments have no flags, and are matched in their order.
        option = next(each for each in today if each["flags"][:1] == released["flags"][:1])
        today.remove(option)
        assert set(released["flags"]) <= set(option["flags"])
        assert released["default"] in (surface.REQUIRED, option["default"])
        assert option["takes_value"] == released["takes_value"]
        assert option["repeats"] or not released["repeats"]
        assert not option["choices"] or set(option["choices"]) >= set(released["choices"]) != set()
    assert surface.REQUIRED not in [each["default"] for each in today]


def test_subpackages_are_attributes_of_the_package():
    import fastfs

    for name in ("classify", "episodes", "nn", "oov", "ops", "text"):
        assert getattr(fastfs, name).__name__ == f"fastfs.{name}"
    assert issubclass(fastfs.InputError, ValueError)
