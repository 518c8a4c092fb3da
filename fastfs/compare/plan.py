"""What to compare. The fields are the keys of the TOML file."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import msgspec.toml

from fastfs.encoders.contextual import PREFIX
from fastfs.errors import InputError
from fastfs.storage import PathLike
from fastfs.text import read_lines

FORMAT_VERSION = 1

_Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
_Natural = Annotated[int, msgspec.Meta(ge=0)]
_Way = Annotated[int, msgspec.Meta(ge=2)]
_Filled = msgspec.Meta(min_length=1)
_Settings = TypeVar("_Settings", bound="ModelSettings")


class ModelSettings(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """What may differ between methods on the same episodes. None leaves it to the level above."""

    vectors: str | None = None
    encoder: str | None = None
    precision: Literal["auto", "float32", "int8"] | None = None
    long: Literal["truncate", "mean"] | None = None
    features: str | None = None
    variant: Literal["released", "paper"] | None = None
    max_tokens: _Count | None = None
    min_count: _Count | None = None
    max_steps: _Natural | None = None
    batch_size: _Count | None = None
    learning_rate: float | None = None
    patience: _Count | None = None


class ModelEntry(ModelSettings, kw_only=True):
    model: str
    name: str | None = None


class DataSettings(ModelSettings, kw_only=True):
    models: Annotated[list[str | ModelEntry], _Filled] | None = None
    baseline: str | None = None
    splits: str | _Count | Annotated[list[str], _Filled] | None = None  # a number: drawn at random
    ways: Annotated[list[_Way], _Filled] | None = None
    shots: Annotated[list[_Count], _Filled] | None = None
    query: _Count | None = None
    skip_small: bool | None = None
    episodes: _Count | None = None
    seeds: _Count | None = None
    seed: _Natural | None = None
    text_column: str | None = None
    label_column: str | None = None
    encoding: str | None = None


class DataEntry(DataSettings, kw_only=True):
    path: str
    name: str | None = None


_DEFAULTS = DataSettings(
    precision="auto",
    long="truncate",
    variant="released",
    max_tokens=500,
    min_count=1,
    splits=1,
    ways=[5],
    shots=[5],
    query=25,
    skip_small=False,
    episodes=1000,
    seeds=1,
    seed=0,
    encoding="utf-8",
)


class Plan(DataSettings, kw_only=True):
    """A model's setting wins over its data set's, and that over the plan's."""

    data: Annotated[list[DataEntry], _Filled]
    format_version: Annotated[int, msgspec.Meta(ge=1, le=FORMAT_VERSION)] = FORMAT_VERSION

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> "Plan":
        try:
            return msgspec.convert(settings, cls)
        except msgspec.ValidationError as error:
            raise InputError(_plain(error)) from None

    def overridden(self, settings: Mapping[str, Any]) -> "Plan":
        """This plan with `settings` in place of its own, at every level."""
        plain = msgspec.to_builtins(self)
        for level in [plain, *plain["data"]]:
            for entry in [level, *(level["models"] or [])]:
                if isinstance(entry, dict):
                    entry.update({key: settings[key] for key in settings if key in entry})
        return Plan.from_dict(plain)

    def studies(self) -> list[tuple[Any, list[Any]]]:
        """Each DataEntry with its ModelEntries, all filled in from the levels above them."""
        studies = []
        for entry in self.data:
            data = _filled(entry, DataSettings, self, _DEFAULTS)
            if data.models is None:
                raise InputError("there is nothing to compare: name some with `models=`")
            models = [
                ModelEntry(model=each) if isinstance(each, str) else each for each in data.models
            ]
            studies.append((data, [_filled(each, ModelSettings, data) for each in models]))
        return studies


def read_plan(path: PathLike) -> Plan:
    """From a TOML file. Its paths may hold $VARIABLES, and are relative to it."""
    try:
        settings = msgspec.toml.decode("\n".join(read_lines(path)))
        plan = msgspec.convert(settings, Plan)
    except msgspec.MsgspecError as error:
        raise InputError(f"{os.fspath(path)}: {_plain(error)}") from None
    for level in [plan, *plan.data]:
        for entry in [level, *(level.models or [])]:
            for key in ("path", "splits", "vectors", "encoder", "features"):
                value = getattr(entry, key, None)
                # A split is never a folder, but may be named like its data's folder.
                where = (Path(path).parent, os.path.isfile if key == "splits" else os.path.exists)
                if isinstance(value, list):
                    setattr(entry, key, [_located(each, *where) for each in value])
                elif isinstance(value, str):
                    setattr(entry, key, _located(value, *where))
    return plan


def _filled(entry: _Settings, kind: type[ModelSettings], *levels: ModelSettings) -> _Settings:
    found = {}
    for key in kind.__struct_fields__:
        values = (getattr(level, key) for level in (entry, *levels))
        found[key] = next((value for value in values if value is not None), None)
    return msgspec.structs.replace(entry, **found)


def _located(value: str, folder: Path, exists: Callable[[Path], bool]) -> str:
    """A path beside the plan if there is one; otherwise the value may be a name."""
    if value.startswith(PREFIX):
        return PREFIX + _located(value.removeprefix(PREFIX), folder, exists)
    value = os.path.expanduser(os.path.expandvars(value))
    return os.fspath(folder / value) if exists(folder / value) else value


def _plain(error: Exception) -> str:
    return str(error).replace("`$.", "`").replace(" | null", "")
