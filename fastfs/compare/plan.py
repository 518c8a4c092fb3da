"""What to compare. The fields are the keys of the TOML file."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import msgspec.toml
import numpy as np
import torch

from fastfs.encoders.contextual import PREFIX
from fastfs.errors import InputError
from fastfs.methods.settings import flattened
from fastfs.methods.user.names import with_files
from fastfs.storage import PathLike
from fastfs.text import ClassSplit, read_lines

FORMAT_VERSION = 2  # which only adds keys and kinds of value, so a plan need not say which it is

_Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
_Natural = Annotated[int, msgspec.Meta(ge=0)]
_Way = Annotated[int, msgspec.Meta(ge=2)]
_Split = str | dict[str, Any]  # a file, a name, or the lists of classes themselves
_Filled = msgspec.Meta(min_length=1)
# Low and high. As a tuple in a union with a bounded number, it would crash msgspec 0.23.
_Range = msgspec.Meta(min_length=2, max_length=2)
_FILES = ("splits", "groups", "episode_list")
_ARRAYS = ("path", "features", "groups")  # in Python, these may hold a value for each row
_SIZES = ("ways", "shots", "query", "queries", "dirichlet", "unseen", "groups")
_DEEPEST = 32
_TOO_DEEP = "the plan's lists or tables are nested too deeply"
_Settings = TypeVar("_Settings", bound="ModelSettings")


class ModelSettings(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """What may differ between methods on the same episodes. None leaves it to the level above."""

    vectors: str | None = None
    encoder: str | None = None
    precision: Literal["auto", "float32", "int8"] | None = None
    long: Literal["truncate", "mean"] | None = None
    features: Any = None  # a file; in Python also an array [rows, d]
    head: dict[str, Any] | None = None  # its settings; from a list, validation chooses
    variant: Literal["released", "paper"] | None = None
    max_tokens: _Count | None = None
    min_count: _Count | None = None
    max_steps: _Natural | None = None
    batch_size: _Count | None = None
    learning_rate: float | None = None
    patience: _Count | None = None


class ModelEntry(ModelSettings, kw_only=True):
    model: Any  # a name; in Python also an object, or a pair of either
    name: str | None = None


class DataSettings(ModelSettings, kw_only=True):
    models: Annotated[list[str | ModelEntry], _Filled] | None = None
    baseline: str | None = None
    splits: _Split | _Count | Annotated[list[_Split], _Filled] | None = None  # a number is drawn
    ways: Annotated[list[_Way | Annotated[list[_Way], _Range]], _Filled] | None = None
    shots: Annotated[list[_Count | Annotated[list[_Count], _Range]], _Filled] | None = None
    query: _Count | None = None
    queries: _Count | None = None
    dirichlet: Annotated[float, msgspec.Meta(gt=0)] | None = None
    unseen: _Natural | None = None
    groups: Any = None  # a column or a file; in Python also an array [rows]
    skip_small: bool | None = None
    episodes: _Count | None = None
    episode_list: str | None = None  # a file of test episodes, which then sets their sizes
    resamples: _Natural | None = None
    seeds: _Count | None = None
    seed: _Natural | None = None
    text_column: str | None = None
    label_column: str | None = None
    encoding: str | None = None


class DataEntry(DataSettings, kw_only=True):
    path: Any  # a file; in Python also Documents, or labels [rows]
    name: str | None = None


_DEFAULTS = DataSettings(
    precision="auto",
    long="mean",
    variant="released",
    min_count=1,
    splits=1,
    ways=[5],
    shots=[5],
    query=25,
    unseen=0,
    skip_small=False,
    episodes=1000,
    resamples=0,
    seeds=1,
    seed=0,
    encoding="utf-8",
)


class Plan(DataSettings, kw_only=True):
    """What to compare, and on which data. See docs/compare.md#plans for its keys.

    Get one from `Plan.of`, `Plan.from_dict` or `read_plan`. A model's setting wins over its data
    set's, and that over the plan's.
    """

    data: Annotated[list[DataEntry], _Filled]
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
        """For one data set: a file, Documents, or a label for each row of `features` [rows, d].

        `settings` are a plan's keys. Each of `models` is a name, your own class or function, a
        pair of a representation and a learner, or a dict with such a `model` and its own settings.
        """
        return cls.from_dict({**settings, "data": [{"path": data, "name": name}]})

    def overridden(self, settings: Mapping[str, Any]) -> "Plan":
        """Internal: this plan with `settings` in place of its own, at every level."""
        plain, head = _as_written(self), _for_any_head(settings.get("head"))
        others = {key: value for key, value in settings.items() if key != "head"}
        for level in [plain, *plain["data"]]:
            for entry in [level, *(level["models"] or [])]:
                if isinstance(entry, dict):
                    entry.update({key: others[key] for key in others if key in entry})
                    if head:
                        entry["head"] = _merged(flattened(entry.get("head") or {}), head)
        return Plan.from_dict(plain)

    def studies(self) -> list[tuple[Any, list[Any]]]:
        """Internal: each DataEntry with its ModelEntries, filled in from the levels above them."""
        studies = []
        for entry in self.data:
            data = _filled(entry, DataSettings, self, _DEFAULTS)
            if data.episode_list is not None:
                given = _filled(entry, DataSettings, self)
                data.episodes = given.episodes  # by default, all
                for key in (key for key in _SIZES if getattr(given, key) is not None):
                    raise InputError(f"`episode_list=` sets the sizes, so leave out `{key}=`")
            if data.models is None:
                raise InputError("there is nothing to compare: name some with `models=`")
            models = [
                each if isinstance(each, ModelEntry) else ModelEntry(model=each)
                for each in data.models
            ]
            shared = _merged(_for_any_head(self.head), _for_any_head(entry.head))
            heads = [_merged(shared, flattened(each.head or {})) for each in models]
            models = [_filled(each, ModelSettings, data) for each in models]
            for each, head in zip(models, heads, strict=True):
                each.head = head
            studies.append((data, models))
        return studies


def read_plan(path: PathLike) -> Plan:
    """From a TOML file. Its paths may hold $VARIABLES, and are relative to it.

    Reading it runs none of the code that it names; `run` does.
    """
    try:
        settings = msgspec.toml.decode("\n".join(read_lines(path)))
        plan = msgspec.convert(settings, Plan)
        _check_depth(settings)
    except msgspec.MsgspecError as error:
        raise InputError(f"{os.fspath(path)}: {_plain(error)}") from None
    except RecursionError:
        raise InputError(f"{os.fspath(path)}: {_TOO_DEEP}") from None
    beside = partial(_located, folder=Path(path).parent, exists=os.path.isfile)
    for level in [plan, *plan.data]:
        level.baseline = level.baseline and with_files(level.baseline, beside)
        for place, each in enumerate(models := level.models or []):
            if isinstance(each, str):
                models[place] = with_files(each, beside)
            elif isinstance(each.model, str):
                each.model = with_files(each.model, beside)
            else:
                raise InputError(f"{os.fspath(path)}: a `model` is a string, not {each.model!r}")
        for entry in [level, *models]:
            for key in ("path", *_FILES, "vectors", "encoder", "features"):
                value = getattr(entry, key, None)
                # A split is never a folder, but may be named like its data's folder.
                where = (Path(path).parent, os.path.isfile if key in _FILES else os.path.exists)
                if isinstance(value, list):
                    setattr(entry, key, [_located(each, *where) for each in value])
                elif isinstance(value, str):
                    setattr(entry, key, _located(value, *where))
    return plan


def named_files(data: DataEntry) -> list[str]:
    """Whatever a data set's entry gives as text, and may therefore be a file that is read."""
    values = (getattr(data, key) for key in ("path", *_FILES))
    found = [data.splits] if isinstance(data.splits, list) else []
    return [each for each in chain(values, *found) if isinstance(each, str)]


def _check_depth(settings: Any) -> None:
    """Dotted keys nest tables without limit, and the code that reads those is recursive."""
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
    """Above a model, a setting is for whichever heads have it. One that names its head wins."""
    found = flattened(settings or {})
    unnamed = {f"*.{key}": value for key, value in found.items() if "." not in key}
    return _merged(unnamed, {key: value for key, value in found.items() if "." in key})


def _merged(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """A head takes its settings in order, so the `later` come last."""
    return {key: value for key, value in earlier.items() if key not in later} | later


def _filled(entry: _Settings, kind: type[ModelSettings], *levels: ModelSettings) -> _Settings:
    found = {}
    for key in kind.__struct_fields__:
        values = (getattr(level, key) for level in (entry, *levels))
        found[key] = next((value for value in values if value is not None), None)
    return msgspec.structs.replace(entry, **found)


def _located(value: Any, folder: Path, exists: Callable[[Path], bool]) -> Any:
    """A path beside the plan if there is one; otherwise the value may be a name."""
    if not isinstance(value, str):
        return value
    if value.startswith(PREFIX):
        return PREFIX + _located(value.removeprefix(PREFIX), folder, exists)
    value = os.path.expanduser(os.path.expandvars(value))
    return os.fspath(folder / value) if exists(folder / value) else value


def _plain(error: Exception) -> str:
    return str(error).replace("`$.", "`").replace(" | null", "")
