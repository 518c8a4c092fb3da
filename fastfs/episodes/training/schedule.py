"""The settings of a training run, and recipes, which change some of them or list values to try."""

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, fields
from itertools import product
from numbers import Real
from typing import Any

from torch import Tensor

from fastfs.arguments import at_least
from fastfs.errors import InputError

Recipe = Mapping[str, Any]  # some of a Schedule's fields, each with a value or a list to try
SIZES = ("way", "shot", "query")
SIZE_PREFIXES = {"train": "", "val": "validation_"}  # of those fields, for each part of a split

_LEAST = {"max_steps": 0, "way": 2, "validation_way": 2}  # the other counts start at 1
_ALLOCATED = ("batch_size", "validation_episodes")
_CHOICES = {"optimizer": ("adam", "adamw", "sgd"), "decay": ("none", "linear", "cosine")}


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How a model is trained. A plan's `recipe` is a table of the fields that it changes.

    - A step takes `batch_size` episodes. Every `validate_every` steps, the model is scored on
      `validation_episodes` episodes. Training stops after `max_steps`, or after `patience`
      validations in a row with no gain.
    - `optimizer` is `"adam"`, `"adamw"`, or `"sgd"` with a momentum of 0.9. `weight_decay` works as
      in PyTorch's classes of those names, but spares single numbers, such as a head's penalty.
    - `head_learning_rate` replaces `learning_rate` for the model's submodule `head`. With 0, the
      head stays as it is.
    - The rates rise from zero over the first steps, whose share of `max_steps` is `warmup`. They
      then stay, or fall to zero at `max_steps` with a `decay` of `"linear"` or `"cosine"`.
    - `clip` is the largest norm of all the gradients together, or 0 for no limit.
    - `way`, `shot` and `query` size the training episodes, and the three that start with
      `validation_` size those of validation. By default they are the test's. They are for plans
      and `TrainedModel.train`, which make the samplers.
    """

    max_steps: int = 5_000
    batch_size: int = 1
    learning_rate: float = 1e-3
    validate_every: int = 100
    validation_episodes: int = 100
    patience: int = 20
    optimizer: str = "adam"
    weight_decay: float = 0.0
    head_learning_rate: float | None = None
    warmup: float = 0.0
    decay: str = "none"
    clip: float = 0.0
    way: int | None = None
    shot: int | None = None
    query: int | None = None
    validation_way: int | None = None
    validation_shot: int | None = None
    validation_query: int | None = None

    def __post_init__(self) -> None:
        for each in fields(self):
            value = vars(self)[each.name]
            if value is not None or each.default is not None:
                object.__setattr__(self, each.name, _checked(each, value))

    def sizes(self, part: str) -> dict[str, int]:
        """Internal: the way, shot and query that it sets for the "train" or "val" episodes."""
        found = {name: vars(self)[SIZE_PREFIXES[part] + name] for name in SIZES}
        return {name: size for name, size in found.items() if size}

    @property
    def is_plain_adam(self) -> bool:
        """Internal: whether every step is Adam's at one rate, which is all that fused steps do."""
        extras = self.weight_decay or self.warmup or self.clip or self.decay != "none"
        one_rate = self.head_learning_rate in (None, self.learning_rate)
        return self.optimizer != "sgd" and one_rate and not extras

    def rate_factor(self, step: int) -> float:
        """Internal: what the rates are multiplied by at `step`, which counts from 0."""
        rising = round(self.warmup * self.max_steps)
        if step < rising:
            return (step + 1) / rising
        done = (step - rising) / (self.max_steps - rising)
        falls = {"none": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
        return falls[self.decay]


def schedules_of(recipe: Recipe) -> list[Schedule]:
    """A Schedule for each combination of the recipe's lists. None stands for a field's default."""
    known, choices = [each.name for each in fields(Schedule)], {}
    for name, given in recipe.items():
        if name not in known:
            raise InputError(f"a recipe has no setting {name!r}; it has {', '.join(known)}")
        choices[name] = given if isinstance(given, list | tuple) else [given]
        if not choices[name]:
            raise InputError(f"{name} must be one value, or a list of values to choose from")
    chosen = (zip(choices, values, strict=True) for values in product(*choices.values()))
    made = (Schedule(**{name: v for name, v in each if v is not None}) for each in chosen)
    return [*dict.fromkeys(made)]


def check_rate(name: str, rate: Any) -> None:
    if not 0 < _number(rate) < math.inf:
        raise InputError(f"`{name}=` must be a positive number, not {rate!r}")


def _checked(field: Field[Any], value: Any) -> Any:
    """The value of one of a Schedule's fields, in a type that JSON can hold."""
    name = field.name
    if name in _CHOICES:
        if value not in _CHOICES[name]:
            raise InputError(f"{name} must be one of {', '.join(_CHOICES[name])}; got {value!r}")
        return value
    if field.type in (int, int | None):
        value = str(value) if isinstance(value, bool) else value
        count = at_least(name, value, _LEAST.get(name, 1))
        if name in _ALLOCATED and count > 10**9:
            raise InputError(f"{name} must be at most 1,000,000,000; got {value!r}")
        return count
    if name == "learning_rate":
        check_rate(name, value)
    elif name == "warmup" and not 0 <= _number(value) <= 1:
        raise InputError(f"warmup must be a share of max_steps, from 0 to 1; got {value!r}")
    elif not 0 <= _number(value) < math.inf:
        raise InputError(f"{name} must be a number, 0 or more; got {value!r}")
    return float(value)


def _number(value: Any) -> float:
    """`value` as a float, or NaN if it is no number."""
    is_number = isinstance(value, Real | Tensor) and not isinstance(value, bool)
    return float(value) if is_number else math.nan
