"""The settings of models and data sets. Their names are a plan's keys, and the commands' flags.

A setting that is None was not given, and the code that uses it has its default.
"""

from typing import Annotated, Any, Literal

import msgspec
import torch

from fastfs.encoders.contextual import open_word_vectors
from fastfs.methods.inputs import Inputs
from fastfs.methods.registry import Method
from fastfs.methods.user.adapters import as_method
from fastfs.text import Documents
from fastfs.text.splits import file_and_fold

FILE_KEYS = ("path", "vectors", "encoder", "features", "splits", "groups", "episode_list")
# Fields of a recipe that may also stand beside it, as keys and flags of their own.
RECIPE_KEYS = ("max_steps", "batch_size", "learning_rate", "patience")

_Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
_Natural = Annotated[int, msgspec.Meta(ge=0)]
_Way = Annotated[int, msgspec.Meta(ge=2)]
_Split = str | dict[str, Any]  # a file, a name, or the lists of classes themselves
_Filled = msgspec.Meta(min_length=1)
# Low and high. As a tuple in a union with a bounded number, it would crash msgspec 0.23.
_Range = msgspec.Meta(min_length=2, max_length=2)


class ModelSettings(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """What may differ between methods on the same episodes."""

    vectors: str | None = None
    encoder: str | None = None
    precision: Literal["auto", "float32", "int8"] | None = None
    long: Literal["truncate", "mean"] | None = None
    features: Any = None  # a file; in Python also an array [rows, d]
    head: dict[str, Any] | None = None  # its settings; from a list, validation chooses
    variant: Literal["released", "paper"] | None = None
    max_tokens: _Count | None = None
    min_count: _Count | None = None
    recipe: dict[str, Any] | None = None  # a Schedule's fields; from a list, validation chooses
    max_steps: _Natural | None = None
    batch_size: _Count | None = None
    learning_rate: float | list[float] | None = None
    patience: _Count | None = None
    episodes: _Count | None = None  # of the test; two models are paired on those that both have


class ModelEntry(ModelSettings, kw_only=True):
    model: Any  # a name; in Python also an object, or a pair of either
    name: str | None = None


class DataSettings(ModelSettings, kw_only=True):
    """What all the methods on one data set share."""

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


def given(settings: ModelSettings, *keys: str) -> dict[str, Any]:
    """Those of the `keys` that are set, with their values."""
    found = msgspec.structs.asdict(settings)
    return {key: found[key] for key in keys if found.get(key) is not None}


def method_of(model: Any, settings: ModelSettings) -> Method:
    return as_method(model, **given(settings, "vectors", "encoder", "features"))


def recipe_of(settings: ModelSettings) -> dict[str, Any]:
    """The fields of a Schedule that `settings` give, in their `recipe` or beside it."""
    return given(settings, *RECIPE_KEYS) | (settings.recipe or {})


def named_files(data: DataEntry, *models: ModelEntry) -> list[str]:
    """Whatever the settings give as text that may name a file, which is then read."""
    values = [value for each in (data, *models) for value in given(each, *FILE_KEYS).values()]
    listed = data.splits if isinstance(data.splits, list) else []
    return [file_and_fold(each)[0] for each in (*values, *listed) if isinstance(each, str)]


def open_inputs(settings: ModelSettings, documents: Documents, device: torch.device) -> Inputs:
    return Inputs(
        documents,
        open_word_vectors(settings.vectors, device=device) if settings.vectors else None,
        device=device,
        encoder_settings=given(settings, "precision", "long"),
        **given(settings, "encoder", "features", "max_tokens", "min_count"),
    )
