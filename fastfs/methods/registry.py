"""Methods by name, as in "idf+ridge": a representation of documents, then a learner.

Each file of `baselines` and `signatures` registers its own, when `fastfs.methods` is imported.
A user's own parts get the same two records from `user.adapters`, and are not registered.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, Literal

import torch
from torch import Tensor, nn

from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json
from fastfs.methods.guards import GuardedHead, GuardedModel
from fastfs.methods.inputs import Inputs
from fastfs.methods.settings import (
    REQUIRED,
    as_held,
    checked,
    fix_head,
    flattened,
    head_of,
    recorded,
)
from fastfs.methods.source import SourcePool
from fastfs.nn.names import HEADS

_LEARNED_HEADS = ("ridge", "prototype", "nearest")  # training moves their `lam` and `scale`


@dataclass(frozen=True)
class Parts:
    """What a method is built from."""

    inputs: Inputs
    source: SourcePool  # of the training classes; None for a method that reads no word vectors
    options: dict[str, Any]
    head: Callable[[int], nn.Module]  # makes the chosen learner, for documents of this width


Builder = Callable[[Parts], nn.Module]  # the module maps an EpisodeBatch to its queries' logits


@dataclass(frozen=True)
class Representation:
    name: str
    build: Builder
    reads: tuple[str, ...] = ("vectors",)  # of "vectors", "encoder" and "features"
    fixed: bool = False  # it has no weights to train
    # "episodic" needs each episode's support, and "whole" also has a head of its own.
    kind: Literal["documents", "episodic", "whole"] = "documents"
    takes_positions: bool = False  # of relation data's spans, as the option `positions`
    variants: tuple[str, ...] = ()  # the choices of the option `variant`
    options: dict[str, Any] = field(default_factory=dict)  # those that the name stands for
    transductive: bool = False
    settings: dict[str, Any] = field(default_factory=dict)  # of a user's whole model, by default
    code: str | None = None  # the fingerprint of a user's own


@dataclass(frozen=True)
class Learner:
    name: str
    build: Callable[..., nn.Module]  # from the width, way, training classes and any `settings`
    trains: bool = True  # training can change its answers
    pretrains: bool = False  # on ordinary batches, rather than on episodes
    transductive: bool = False  # a query's logits depend on the episode's other queries
    batch_size: int = 1  # episodes per step, by default
    paper_name: str | None = None
    fixed_way: bool = False  # it takes only episodes of the way that it was built for
    settings: dict[str, Any] = field(default_factory=dict)  # the keywords of `build`, by default
    built_with: dict[str, Any] = field(default_factory=dict)  # those of a head given ready-made
    code: str | None = None  # the fingerprint of a user's own


REPRESENTATIONS: dict[str, Representation] = {}
LEARNERS: dict[str, Learner] = {}


def register(name: str, **traits: Any) -> Callable[[Builder], Builder]:
    """Decorates a builder. `traits` are the other fields of Representation."""

    def add(build: Builder) -> Builder:
        REPRESENTATIONS[name] = Representation(name, build, **traits)
        return build

    return add


def register_learner(name: str, build: Callable[..., nn.Module], **traits: Any) -> None:
    """`traits` are the other fields of Learner."""
    LEARNERS[name] = Learner(name, build, **traits)


def find_learner(name: str) -> Learner | None:
    known = LEARNERS | {each.paper_name or key: each for key, each in LEARNERS.items()}
    return known.get(name.strip().lower())


@dataclass(frozen=True)
class Method:
    representation: Representation
    learner: Learner
    settings: dict[str, Any] = field(default_factory=dict)  # of its head; a list is to choose from
    learns: bool | None = None  # whether training changes its answers, once a built one has shown

    @classmethod
    def parse(cls, name: str) -> "Method":
        """A registered method, whose learner is ridge unless one is named. It runs no file."""
        first, plus, second = name.partition("+")
        return cls.of(first, second if plus else "ridge", name)

    @classmethod
    def of(cls, first: str | Representation, second: str | Learner, name: str) -> "Method":
        """From its parts, or their registered names. `name` is what the user called it."""
        known = REPRESENTATIONS
        representation = known.get(first.strip().lower()) if isinstance(first, str) else first
        learner = find_learner(second) if isinstance(second, str) else second
        if representation is None or learner is None:
            raise InputError(
                f"unknown model {name!r}; give a representation ({', '.join(REPRESENTATIONS)}), "
                f"and after a + a learner ({', '.join(LEARNERS)}); either may be file.py:Name"
            )
        if representation.kind == "whole" and (learner.name != "ridge" or learner.code):
            raise InputError(f"{representation.name} has a head of its own, and takes no learner")
        if representation.kind == "episodic" and learner.pretrains:
            raise InputError(
                f"{name}: {learner.name} pre-trains outside episodes, "
                f"and {representation.name} needs a support set"
            )
        return cls(representation, learner)

    @property
    def name(self) -> str:
        implied = self.representation.kind != "documents" and self.learner.name == "ridge"
        return self.representation.name + ("" if implied else f"+{self.learner.name}")

    @property
    def reads(self) -> tuple[str, ...]:
        return self.representation.reads

    @property
    def needs_text(self) -> bool:
        return set(self.reads) != {"features"}

    @property
    def trains(self) -> bool:
        declared = self.learner.trains or not self.representation.fixed
        return declared if self.learns is None else self.learns

    @property
    def transductive(self) -> bool:
        return self.representation.transductive or self.learner.transductive

    @property
    def code(self) -> str | None:
        """A fingerprint of the user's code in it, if there is any."""
        parts = [self.representation.code, self.learner.code]
        return fingerprint_json(parts) if any(parts) else None

    @property
    def defaults(self) -> dict[str, Any]:
        """The settings that its head takes."""
        return (self.representation if self._is_users_whole else self.learner).settings

    def reached_by(self, key: str) -> bool:
        """Whether "steps", "tim.steps" or "*.steps" is one of its settings."""
        scope, _, name = key.rpartition(".")
        owner = self.representation if self._is_users_whole else self.learner
        called = ("", "*", owner.name, owner.name.rpartition(":")[2])
        return name in self.defaults and scope in called

    def with_settings(self, given: Mapping[str, Any]) -> "Method":
        """A bare name must be a setting of this head; one with a scope may be meant for others."""
        found = dict(self.settings)
        try:
            for key, value in flattened(given).items():
                name = key.rpartition(".")[2]
                if self.reached_by(key):
                    found[name] = checked(name, value, self.defaults[name])
                elif key == name:
                    has = ", ".join(self.defaults) or "none"
                    raise InputError(f"its head has no setting {key!r}; it has {has}")
            needed = [name for name, each in self.defaults.items() if each is REQUIRED]
            if missing := [name for name in needed if name not in found]:
                raise InputError(f"its {missing[0]} has no default, so set it with `head=`")
            method = replace(self, settings=dict(sorted(found.items())))
            if found and not (self.learner.code or self._is_users_whole):
                for each in method.candidates():  # our heads check their own values
                    with torch.random.fork_rng([]):
                        self.learner.build(1, 2, torch.arange(2), **each.settings)
        except ValueError as error:
            raise InputError(f"{self.name}: {error}") from None
        return method

    def with_only(self, given: Mapping[str, Any]) -> "Method":
        """The same, where no other head could be meant."""
        for key in flattened(given):
            if "." in key and not self.reached_by(key):
                raise InputError(f"{self.name}: its head has no setting {key!r}")
        return self.with_settings(given)

    def candidates(self) -> list["Method"]:
        """One for each combination of the settings that are lists."""
        choices = (each if isinstance(each, list) else [each] for each in self.settings.values())
        return [
            replace(self, settings=dict(zip(self.settings, values, strict=True)))
            for values in product(*choices)
        ]

    def tested_head(self, model: nn.Module) -> dict[str, Any]:
        """All the settings of a `model` that `build` gave, with any values that it has learned."""
        settings = self.learner.built_with | self.defaults | self.settings
        if self._is_users_whole or self.learner.code:
            guard = head_of(model, GuardedModel if self._is_users_whole else GuardedHead)
            return recorded(as_held(guard and guard.own, settings))
        if self._has_learned_head:
            head = head_of(model, HEADS[self.learner.name])
            settings = {} if head is None else as_held(head, settings)
        return recorded(settings)

    def options(self, inputs: Inputs, given: dict[str, Any]) -> dict[str, Any]:
        """The keyword arguments of the representation: `given`, and positions on relation data."""
        variants, variant = self.representation.variants, given.get("variant", "released")
        if variant not in (variants or ["released"]):
            choices = f"choose from {', '.join(variants)}" if variants else "it has only one form"
            raise InputError(f"unknown variant {variant!r} of {self.name}; {choices}")
        options = {key: given[key] for key in given if key != "variant" or variants}
        options |= self.representation.options
        has_spans = self.representation.takes_positions and inputs.documents.spans is not None
        if has_spans and inputs.corpus.spans is not None:
            options.setdefault("positions", True)
        return options

    def build(
        self, inputs: Inputs, source: Any, options: dict[str, Any], *, way: int, classes: list[int]
    ) -> nn.Module:
        """Untrained. `classes` are those of training."""
        labels = torch.tensor(classes, dtype=torch.int64)
        own, of_head = (self.settings, {}) if self._is_users_whole else ({}, self.settings)
        head = partial(self._head, way, labels, of_head)
        model = self.representation.build(Parts(inputs, source, options | own, head))
        self.fix_settings(model)
        return model

    def fix_settings(self, model: nn.Module) -> None:
        """Keep the settings that were given from being trained, where they are weights."""
        if self._has_learned_head:
            fix_head(head_of(model, HEADS[self.learner.name]), self.settings)

    def _head(self, way: int, classes: Tensor, settings: dict[str, Any], width: int) -> nn.Module:
        return self.learner.build(width, way, classes, **settings)

    @property
    def _is_users_whole(self) -> bool:
        return self.representation.kind == "whole" and self.representation.code is not None

    @property
    def _has_learned_head(self) -> bool:
        own = self.learner.code or self._is_users_whole
        return self.learner.name in _LEARNED_HEADS and not own
