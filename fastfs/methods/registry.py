"""Methods by name, as in "idf+ridge": a representation of documents, then a learner.

Each file of `baselines` and `signatures` registers its own, when `fastfs.methods` is imported.
A user's own parts get the same two records from `user.adapters`, and are not registered.
"""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import product
from typing import Any, Literal

import torch
from torch import Tensor, nn

from fastfs.episodes.names import WithNames
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json
from fastfs.methods.inputs import NAMES, Inputs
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


@dataclass(frozen=True)
class Parts:
    """What a method is built from."""

    inputs: Inputs
    source: SourcePool  # of the training classes; None for a method that reads no word vectors
    options: dict[str, Any]
    head: Callable[[int], nn.Module]  # makes the chosen learner, for documents of this width
    classes: Tensor  # the labels of the training classes


Builder = Callable[[Parts], nn.Module]  # the module maps an EpisodeBatch to its queries' logits


@dataclass(frozen=True)
class _Component:
    """What a method's representation and its learner both say of themselves."""

    name: str
    build: Callable[..., nn.Module]
    _: KW_ONLY
    transductive: bool = False  # a query's logits depend on the episode's other queries
    settings: dict[str, Any] = field(default_factory=dict)  # the keywords of `build`, by default
    holder: type[nn.Module] | None = None  # the module in which training can move those settings
    code: str | None = None  # the fingerprint of a user's own
    recipe: dict[str, Any] = field(default_factory=dict)  # the fields of a Schedule that it changes

    @property
    def short_name(self) -> str:
        """Its name without any file's."""
        return self.name.rpartition(":")[2]


@dataclass(frozen=True, kw_only=True)
class Representation(_Component):
    """The part of a method before the +. Its `build` is a Builder."""

    reads: tuple[str, ...] = ("vectors",)  # of "vectors", "encoder" and "features"
    reads_names: bool = False  # it takes `Inputs.class_names` for itself
    fixed: bool = False  # it has no weights to train
    # "episodic" needs each episode's support, and "whole" also has a head of its own.
    kind: Literal["documents", "episodic", "whole"] = "documents"
    takes_positions: bool = False  # of relation data's spans, as the option `positions`
    variants: tuple[str, ...] = ()  # the choices of the option `variant`
    options: dict[str, Any] = field(default_factory=dict)  # those that the name stands for
    native: bool = False  # under ridge, a C++ kernel takes its training steps
    chosen: Callable[[nn.Module], dict[str, Any]] = lambda model: {}  # in it, by validation


@dataclass(frozen=True, kw_only=True)
class Learner(_Component):
    """The part after the +. Its `build` takes the width, way, training classes and `settings`."""

    trains: bool = True  # training can change its answers
    pretrains: bool = False  # on ordinary batches, rather than on episodes
    fixed_way: bool = False  # it takes only episodes of the way that it was built for
    built_with: dict[str, Any] = field(default_factory=dict)  # settings of a head given ready-made


REPRESENTATIONS: dict[str, Representation] = {}
LEARNERS: dict[str, Learner] = {}


def register(name: str, **traits: Any) -> Callable[[Builder], Builder]:
    """Register the decorated builder. `traits` are the other fields of Representation."""

    def add(build: Builder) -> Builder:
        REPRESENTATIONS[name] = Representation(name, build, **traits)
        return build

    return add


def register_learner(name: str, build: Callable[..., nn.Module], **traits: Any) -> None:
    """Register a learner. `traits` are the other fields of Learner."""
    LEARNERS[name] = Learner(name, build, **traits)


def find_learner(name: str) -> Learner | None:
    """The registered learner of this name, or of this abbreviation in the signatures paper."""
    name = name.strip().lower()
    return LEARNERS.get({"rr": "ridge", "nn": "nearest", "ft": "finetune"}.get(name, name))


def without_names(name: str) -> tuple[str, bool]:
    """A method's name less any last part +names, and whether it had that."""
    rest, _, last = name.rpartition("+")
    return (rest, True) if rest and last.strip().lower() == NAMES else (name, False)


@dataclass(frozen=True)
class Method:
    """A representation and a learner, with the settings that were given for them."""

    representation: Representation
    learner: Learner
    # The head's by their names, and the representation's as "Rep.name". A list is to choose from.
    settings: dict[str, Any] = field(default_factory=dict)
    learns: bool | None = None  # whether training changes its answers, once a built one has shown
    names: bool = False  # each class's name is one more of its support rows

    @classmethod
    def parse(cls, name: str) -> "Method":
        """A registered method, whose learner is ridge unless one is named. It runs no file."""
        rest, names = without_names(name)
        first, plus, second = rest.partition("+")
        return cls.of(first, second if plus else "ridge", name, names)

    @classmethod
    def of(
        cls, first: str | Representation, second: str | Learner, name: str, names: bool = False
    ) -> "Method":
        """Make one from its parts, or their registered names. `name` is what the user called it."""
        known = REPRESENTATIONS
        representation = known.get(first.strip().lower()) if isinstance(first, str) else first
        learner = find_learner(second) if isinstance(second, str) else second
        if representation is None or learner is None:
            raise InputError(
                f"unknown model {name!r}; give a representation ({', '.join(REPRESENTATIONS)}), "
                f"and after a + a learner ({', '.join(LEARNERS)}); either may be file.py:Name; "
                f"a last +{NAMES} adds the class names to the support"
            )
        if representation.kind == "whole" and (learner.name != "ridge" or learner.code):
            raise InputError(f"{representation.name} has a head of its own, and takes no learner")
        if representation.kind == "episodic" and learner.pretrains:
            raise InputError(
                f"{name}: {learner.name} pre-trains outside episodes, "
                f"and {representation.name} needs a support set"
            )
        if names and "features" in representation.reads:
            raise InputError(f"{name}: stored features have no rows for the class names")
        return cls(representation, learner, names=names)

    @property
    def name(self) -> str:
        implied = self.representation.kind != "documents" and self.learner.name == "ridge"
        learner = "" if implied else f"+{self.learner.name}"
        return self.representation.name + learner + (f"+{NAMES}" if self.names else "")

    @property
    def reads(self) -> tuple[str, ...]:
        return self.representation.reads + ((NAMES,) if self.reads_names else ())

    @property
    def reads_names(self) -> bool:
        return self.names or self.representation.reads_names

    @property
    def needs_text(self) -> bool:
        return set(self.representation.reads) != {"features"}

    @property
    def trains(self) -> bool:
        declared = self.learner.trains or not self.representation.fixed
        return declared if self.learns is None else self.learns

    @property
    def recipe(self) -> dict[str, Any]:
        """How it is trained, where the user does not say. A user's own head outranks our parts."""
        first, head = self.representation, self.learner
        own_head = head.code and not first.code
        return first.recipe | head.recipe if own_head else head.recipe | first.recipe

    @property
    def transductive(self) -> bool:
        return self.representation.transductive or self.learner.transductive

    @property
    def code(self) -> str | None:
        """A fingerprint of the user's code in it, if there is any."""
        parts = [self.representation.code, self.learner.code]
        return fingerprint_json(parts) if any(parts) else None

    @property
    def native(self) -> bool:
        """Whether a C++ kernel takes its training steps, on even episodes of plain text."""
        return self.representation.native and self.learner.name == "ridge" and not self.names

    def reached_by(self, key: str) -> bool:
        """Whether "steps", "tim.steps" or "*.steps" is one of its settings."""
        return bool(self._reached(key))

    def with_settings(self, given: Mapping[str, Any]) -> "Method":
        """Add `given` settings. A bare name must be its own; a scoped one may be another's."""
        found, defaults = dict(self.settings), self._defaults
        try:
            for key, value in flattened(given).items():
                for name in (reached := self._reached(key)):
                    found[name] = checked(name, value, defaults[name])
                if not reached and "." not in key:
                    has = ", ".join(defaults) or "none"
                    raise InputError(f"its head has no setting {key!r}; it has {has}")
            needed = [name for name, each in defaults.items() if each is REQUIRED]
            if missing := [name for name in needed if name not in found]:
                raise InputError(f"its {missing[0]} has no default, so set it with `head=`")
            method = replace(self, settings=dict(sorted(found.items())))
            if found and not self._owner.code:
                for each in method.candidates():  # our heads check their own values
                    with torch.random.fork_rng([]):
                        self.learner.build(1, 2, torch.arange(2), **each._of_head)
        except ValueError as error:
            raise InputError(f"{self.name}: {error}") from None
        return method

    def with_only(self, given: Mapping[str, Any]) -> "Method":
        """Add `given` settings, all of which must be this head's."""
        for key in flattened(given):
            if "." in key and not self.reached_by(key):
                raise InputError(f"{self.name}: its head has no setting {key!r}")
        return self.with_settings(given)

    def candidates(self) -> list["Method"]:
        """A method for each combination of the settings that are lists."""
        choices = (each if isinstance(each, list) else [each] for each in self.settings.values())
        return [
            replace(self, settings=dict(zip(self.settings, values, strict=True)))
            for values in product(*choices)
        ]

    def tested_head(self, model: nn.Module) -> dict[str, Any]:
        """All the settings of a `model` that `build` gave, with any values that it has learned."""
        settings = self.learner.built_with | self._defaults | self.settings
        settings |= self.representation.chosen(model)
        if self._owner.holder is None:
            return recorded(settings)
        head = head_of(model, self._owner.holder)
        if self._owner.code:
            return recorded(as_held(head and head.own, settings))
        return {} if head is None else recorded(as_held(head, settings))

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

    def inputs_of(self, inputs: Inputs) -> Inputs:
        """What its model is built on, and its source pool counted in."""
        return inputs.named if self.names else inputs

    def build(
        self, inputs: Inputs, source: Any, options: dict[str, Any], *, way: int, classes: list[int]
    ) -> nn.Module:
        """Build the untrained model. `classes` are those of training."""
        labels = torch.tensor(classes, dtype=torch.int64)
        of_head = self._of_head if self._owner is self.learner else {}
        own = {key.rpartition(".")[2]: v for key, v in self.settings.items() if key not in of_head}

        def head(width: int) -> nn.Module:
            return self.learner.build(width, way, labels, **of_head)

        parts = Parts(self.inputs_of(inputs), source, options | own, head, labels)
        model: Any = self.representation.build(parts)
        if self.names:
            model = WithNames(model, len(inputs.documents))
        self.fix_settings(model)
        return model

    def fix_settings(self, model: nn.Module) -> None:
        """Keep the settings that were given from being trained, where they are weights."""
        if self._owner.holder and not self._owner.code:
            fix_head(head_of(model, self._owner.holder), self._of_head)

    def _reached(self, key: str) -> list[str]:
        """The names in `settings` that a user's `key` stands for."""
        scope, _, name = key.rpartition(".")
        return [
            prefix + name
            for prefix, part in self._parts.items()
            if name in part.settings and scope in ("", "*", part.name, part.short_name)
        ]

    @property
    def _parts(self) -> dict[str, _Component]:
        """Those that can have settings, by the prefix of their names in `settings`."""
        first, found = self.representation, {"": self._owner}
        return found if first is self._owner else found | {f"{first.short_name}.": first}

    @property
    def _defaults(self) -> dict[str, Any]:
        parts = self._parts.items()
        return {prefix + name: v for prefix, part in parts for name, v in part.settings.items()}

    @property
    def _of_head(self) -> dict[str, Any]:
        return {key: value for key, value in self.settings.items() if "." not in key}

    @property
    def _owner(self) -> _Component:
        """The part that gives the logits: a user's whole model, or else the learner."""
        first = self.representation
        return first if first.kind == "whole" and first.code else self.learner
