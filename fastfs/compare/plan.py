"""Plans, which say what to compare, and how they are read from a TOML file."""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import msgspec.toml
import numpy as np
import torch

from fastfs.encoders.contextual import PREFIX
from fastfs.episodes import Schedule
from fastfs.errors import InputError
from fastfs.experiments.settings import (
    FILE_KEYS,
    RECIPE_KEYS,
    DataEntry,
    DataSettings,
    ModelEntry,
    ModelSettings,
    given,
    recipe_of,
)
from fastfs.methods.settings import flattened
from fastfs.methods.user.names import with_files
from fastfs.storage import PathLike
from fastfs.text import ClassSplit, read_lines
from fastfs.text.splits import file_and_fold

FORMAT_VERSION = 2  # which only adds keys and kinds of value, so a plan need not say which it is

_NEVER_FOLDERS = ("splits", "groups", "episode_list")
_ARRAYS = ("path", "features", "groups")  # in Python, these may hold a value for each row
_DEEPEST = 32
_TOO_DEEP = "the plan's lists or tables are nested too deeply"
_Settings = TypeVar("_Settings", bound=ModelSettings)


class Plan(DataSettings, kw_only=True):
    """What to compare, and on which data. See docs/comparing.md#plans for its keys.

    Get one from `Plan.of`, `Plan.from_dict` or `read_plan`. A model's setting wins over its data
    set's, and that over the plan's.
    """

    data: Annotated[list[DataEntry], msgspec.Meta(min_length=1)]
    format_version: Annotated[int, msgspec.Meta(ge=1, le=FORMAT_VERSION)] = 1

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> "Plan":
        """The plan with these keys, whose values may also be arrays and objects."""
        try:
            return msgspec.convert(_as_written(settings), cls)
        except msgspec.ValidationError as error:
            raise InputError(_plain(error)) from None
        except RecursionError:
            raise InputError(_TOO_DEEP) from None

    @classmethod
    def of(cls, data: Any, *, name: str | None = None, **settings: Any) -> "Plan":
        """A plan for one data set: a file, Documents, or each row's label for `features` [rows, d].

        `settings` are a plan's keys. Each of `models` is a name, your own class or function, a
        pair of a representation and a head, or a dict with such a `model` and its own settings.
        """
        return cls.from_dict({**settings, "data": [{"path": data, "name": name}]})

    def overridden(self, settings: Mapping[str, Any]) -> "Plan":
        """Internal: this plan with `settings` in place of its own, at every level."""
        plain, head = _as_written(self), _for_any_head(settings.get("head"))
        others = {key: value for key, value in settings.items() if key not in ("head", "recipe")}
        recipe = {key: others[key] for key in RECIPE_KEYS if key in others}
        recipe |= settings.get("recipe") or {}
        for level in [plain, *plain["data"]]:
            for entry in [level, *(level["models"] or [])]:
                if isinstance(entry, dict):
                    entry.update({key: others[key] for key in others if key in entry})
                    if recipe:
                        entry["recipe"] = (entry.get("recipe") or {}) | recipe
                    if head:
                        entry["head"] = _merged(flattened(entry.get("head") or {}), head)
        return Plan.from_dict(plain)

    def studies(self) -> list[tuple[DataEntry, list[ModelEntry]]]:
        """Internal: each DataEntry with its ModelEntries, filled in from the levels above them."""
        studies = []
        for entry in self.data:
            data = _filled(entry, DataSettings, self)
            if data.models is None:
                raise InputError("there is nothing to compare: name some with `models=`")
            models = [
                each if isinstance(each, ModelEntry) else ModelEntry(model=each)
                for each in data.models
            ]
            heads = [each.head or {} for each in models]
            shared = _merged(_for_any_head(self.head), _for_any_head(entry.head))
            models = [_filled(each, ModelSettings, data) for each in models]
            for each, own in zip(models, heads, strict=True):
                each.head = _merged(shared, flattened(own))
            studies.append((data, models))
        return studies


def read_plan(path: PathLike) -> Plan:
    """Read a plan from a TOML file. Its paths may hold $VARIABLES, and are relative to it.

    Reading it runs none of the code that it names; `run` does.
    """
    return plan_from(path, Path(path).parent)


def plan_from(path: PathLike, folder: Path) -> Plan:
    """Read the plan in a TOML file whose paths are relative to `folder`."""
    try:
        settings = msgspec.toml.decode("\n".join(read_lines(path)))
        plan = msgspec.convert(settings, Plan)
        _check_depth(settings)
    except msgspec.MsgspecError as error:
        raise InputError(f"{os.fspath(path)}: {_plain(error)}") from None
    except RecursionError:
        raise InputError(f"{os.fspath(path)}: {_TOO_DEEP}") from None
    beside = partial(_located, folder=folder, exists=os.path.isfile)
    for level in [plan, *plan.data]:
        level.baseline = level.baseline and with_files(level.baseline, beside)
        for place, each in enumerate(models := level.models or []):
            if isinstance(each, str):
                models[place] = with_files(each, beside)
            elif isinstance(each.model, str):
                each.model = with_files(each.model, beside)
            else:
                raise InputError(f"{os.fspath(path)}: a `model` is a string, not {each.model!r}")
        for entry in [level, *(each for each in models if isinstance(each, ModelEntry))]:
            for key, value in given(entry, *FILE_KEYS).items():
                # A split is never a folder, but may be named like its data's folder.
                exists = os.path.isfile if key in _NEVER_FOLDERS else os.path.exists
                if isinstance(value, list):
                    setattr(entry, key, [beside(each, exists=exists) for each in value])
                else:
                    setattr(entry, key, beside(value, exists=exists))
    return plan


def _check_depth(settings: Any) -> None:
    """Refuse deep nesting, which dotted keys allow and our recursive readers cannot take."""
    level = [settings]
    for _ in range(_DEEPEST):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for each in chain(*inner) if isinstance(each, dict | list)]
    if level:
        raise RecursionError


def _as_written(value: Any, key: str = "") -> Any:
    """The `value` of `key` in the types that TOML has, but for the data's arrays and for code."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if key in (*_ARRAYS, "model", "head"):
        return value
    if isinstance(value, ModelSettings):
        value = msgspec.structs.asdict(value)
    if isinstance(value, Schedule):
        value = asdict(value)
    if isinstance(value, Mapping):
        return {name: _as_written(each, name) for name, each in value.items()}
    if isinstance(value, list | tuple) and key == "models":
        entries = str | Mapping | ModelEntry | os.PathLike
        value = [each if isinstance(each, entries) else {"model": each} for each in value]
    if isinstance(value, list | tuple | range):
        return [_as_written(each) for each in value]
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return value.tolist()
    return value.to_dict() if isinstance(value, ClassSplit) else value


def _for_any_head(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Scope settings to whichever heads have them. One that names its head wins."""
    found = flattened(settings or {})
    unnamed = {f"*.{key}": value for key, value in found.items() if "." not in key}
    return _merged(unnamed, {key: value for key, value in found.items() if "." in key})


def _merged(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Join two levels' settings. A head takes them in order, so the `later` come last."""
    return {key: value for key, value in earlier.items() if key not in later} | later


def _filled(entry: _Settings, kind: type[ModelSettings], above: ModelSettings) -> _Settings:
    """The entry, with the settings of this `kind` that it leaves to the level `above`."""
    keys = kind.__struct_fields__
    found = given(above, *keys) | given(entry, *keys)
    found["recipe"] = recipe_of(above) | recipe_of(entry)  # field by field
    return msgspec.structs.replace(entry, **found)


def _located(value: Any, folder: Path, exists: Callable[[Path], bool]) -> Any:
    """A path beside the plan if there is one; otherwise the value may be a name."""
    if not isinstance(value, str):
        return value
    if value.startswith(PREFIX):
        return PREFIX + _located(value.removeprefix(PREFIX), folder, exists)
    value, fold = file_and_fold(os.path.expanduser(os.path.expandvars(value)))
    return (os.fspath(folder / value) if exists(folder / value) else value) + fold


def _plain(error: Exception) -> str:
    return str(error).replace("`$.", "`").replace(" | null", "")
