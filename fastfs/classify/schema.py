"""What a saved classifier's config.json may hold. The head's ranges are beside the head."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from fastfs.classify.examples import Label
from fastfs.classify.records import PoolReport

_Count = Annotated[int, Meta(ge=1, le=2**31)]
_Name = Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")]
_Commit = Annotated[str, Meta(pattern=r"\A[0-9a-f]{40}\Z")]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the user chose, kept for predicting and for adding examples."""

    oov_model: _Name | None
    use_names: bool | None
    threshold: Annotated[float, Meta(ge=0, le=1)] | None  # None only with several labels per text
    declined: Label | None = None  # from version 2
    false_alarms: Annotated[float, Meta(ge=0, le=0.5)] = 0.0  # from version 3, as is the next
    self_training: bool | None = None


class _Source(Struct):
    name: _Name
    fingerprint: str
    commit: _Commit | None = None  # from version 2, for a hub model


class _Sentences(_Source, tag_field="kind", tag="sentences"):
    max_tokens: _Count | None = None  # from version 2, as are the rest
    precision: Literal["float32", "int8"] = "float32"
    prompt: str | None = None
    long: Literal["truncate", "mean"] = "truncate"
    files: str | None = None  # their fingerprint, where those three settings change the encoder's


class _Own(Struct, tag_field="kind", tag="own", forbid_unknown_fields=True):
    name: str
    fingerprint: str


class _Words(Struct, tag_field="kind", tag="words"):
    version: int
    lowercase: bool


class _Pieces(Struct, tag_field="kind", tag="pieces"):
    version: int
    model: str


class _Static(Struct, tag_field="kind", tag="static"):
    folder: _Name
    options: dict[str, Any]  # checked by building the signature model
    focus: Annotated[float, Meta(gt=0, le=1)]
    max_tokens: _Count | None  # None, from version 4, reads a text whole
    vectors: _Source
    tokenizer: _Words | _Pieces


class _Pool(Struct):
    inherited_words: Annotated[int, Meta(ge=0)]
    report: PoolReport | None
    head: dict[str, Any] | None


class Config(Struct):
    settings: Settings
    encoder: _Sentences | _Own | _Static
    head: dict[str, Any]
    classes: list[Label]
    names: list[tuple[Label, str]]
    declared: tuple[Label, ...] = ()  # from version 2
    multi_label: bool = False  # from version 3, as are the rest
    columns: tuple[Label, ...] | None = None
    pool: _Pool | None = None
