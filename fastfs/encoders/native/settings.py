"""Reading a model's JSON files, and refusing the settings that the native encoder lacks."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from fastfs.errors import InputError
from fastfs.text.streams import read_json

Size = Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
Settings = TypeVar("Settings")


class Unsupported(Exception):
    """The model may be sound, but the native encoder does not cover it. The message says why."""


def read_settings(path: Path, *, needed: bool = False) -> dict[str, Any]:
    if needed:
        need(path)
    return convert(read_json(path), dict[str, Any], path) if path.is_file() else {}


def need(path: Path) -> Path:
    if not path.is_file():
        raise Unsupported(f"it has no {path.name}")
    return path


def convert(settings: Any, kind: type[Settings], path: Path) -> Settings:
    try:
        return msgspec.convert(settings, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"cannot read {path}: {error}") from error


def refuse_unless(settings: dict[str, Any], **usual: Any) -> None:
    for key, value in usual.items():
        if settings.get(key) not in (None, value):
            raise Unsupported(f"its {key} is {settings[key]}")


def refuse_unusual(settings: dict[str, Any], read: tuple[str, ...], usual: dict[str, Any]) -> None:
    """So that a setting from a later version of a library is never ignored."""
    others = {key: value for key, value in settings.items() if value and key not in read}
    refuse_unless(others, **dict.fromkeys(others) | usual)
