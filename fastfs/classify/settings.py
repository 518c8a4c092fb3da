"""The settings that a classifier keeps, and their checks."""

import os
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

from fastfs.arguments import at_least, checks_types
from fastfs.classify.examples import Examples, Label, as_label, is_one_kind
from fastfs.errors import InputError
from fastfs.storage import PathLike

NOTHING_TO_LEAVE_OUT = "`false_alarms=` is set by leave-one-out, so a class must have two examples"
Name = Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the user chose, kept for predicting and for adding examples."""

    oov_model: Name | None
    use_names: bool | None
    threshold: Annotated[float, Meta(ge=0, le=1)] | None  # None only with several labels per text
    declined: Label | None = None  # from format version 2
    false_alarms: Annotated[float, Meta(ge=0, le=0.5)] = 0.0  # from version 3, as is the next
    self_training: bool | None = None
    tune: bool | Literal["auto"] = False  # from version 4, as is the next; earlier ones never tuned
    seed: Annotated[int, Meta(ge=0)] = 0


@checks_types
def settings_for(
    examples: Examples,
    oov_model: PathLike | None = None,
    use_names: Any = None,
    threshold: float | None = None,
    declined: Any = None,
    false_alarms: float = 0.0,
    self_training: Any = None,
    tune: Any = "auto",
    seed: Any = 0,
) -> Settings:
    """Check that a classifier of these examples can have these settings."""
    if examples.multi_label and (false_alarms or self_training):
        name = "false_alarms" if false_alarms else "self_training"
        raise InputError(f"`{name}=` is for a classifier that gives each text one label")
    declined = None if declined is None else as_label(declined, "`declined=`")
    if declined is not None and not is_one_kind([declined, *examples.classes]):
        raise InputError(
            f"`declined=` is {declined!r}, but must be of the same type as the classes, "
            f"such as {examples.classes[0]!r}"
        )
    false_alarms = _as_probability("false_alarms", false_alarms, 0.5)
    if false_alarms and max(examples.sizes.values(), default=0) < 2:
        raise InputError(NOTHING_TO_LEAVE_OUT)
    is_automatic = examples.multi_label and threshold is None
    return Settings(
        oov_model=None if oov_model is None else os.path.abspath(oov_model),
        use_names=_as_choice("use_names", use_names),
        threshold=None if is_automatic else _as_probability("threshold", threshold or 0.0, 1),
        declined=declined,
        false_alarms=false_alarms,
        self_training=None if examples.multi_label else _as_choice("self_training", self_training),
        tune=_as_choice("tune", tune, "auto"),
        seed=at_least("`seed=`", seed, 0),
    )


def _as_choice(name: str, value: Any, automatic: str | None = None) -> Any:
    if not isinstance(value, Hashable) or value not in (automatic, True, False):
        raise InputError(f"`{name}=` must be True, False or {automatic!r}, not {value!r}")
    return automatic if value == automatic else bool(value)


def _as_probability(name: str, value: float, most: float) -> float:
    if not 0 <= value <= most:
        raise InputError(f"`{name}=` is a probability from 0 to {most}, not {value}")
    return float(value)
