"""Methods by name, as in "idf+ridge": a representation of documents, then a learner.

Each file of `baselines` and `signatures` registers its own, when `fastfs.methods` is imported.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from fastfs.errors import InputError
from fastfs.methods.inputs import Inputs
from fastfs.methods.source import SourcePool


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


@dataclass(frozen=True)
class Learner:
    name: str
    build: Callable[[int, int, Tensor], nn.Module]  # from the width, way and training classes
    trains: bool = True  # training can change its answers
    pretrains: bool = False  # on ordinary batches, rather than on episodes
    transductive: bool = False  # a query's logits depend on the episode's other queries
    batch_size: int = 1  # episodes a step, by default
    paper_name: str | None = None


REPRESENTATIONS: dict[str, Representation] = {}
LEARNERS: dict[str, Learner] = {}


def register(name: str, **traits: Any) -> Callable[[Builder], Builder]:
    """Decorates a builder. `traits` are the other fields of Representation."""

    def add(build: Builder) -> Builder:
        REPRESENTATIONS[name] = Representation(name, build, **traits)
        return build

    return add


def register_learner(name: str, build: Callable[..., nn.Module], **traits: Any) -> None:
    LEARNERS[name] = Learner(name, build, **traits)


@dataclass(frozen=True)
class Method:
    representation: Representation
    learner: Learner

    @classmethod
    def parse(cls, name: str) -> "Method":
        """The learner is ridge unless one is named."""
        first, plus, second = (part.strip() for part in name.lower().partition("+"))
        learners = LEARNERS | {each.paper_name or key: each for key, each in LEARNERS.items()}
        representation = REPRESENTATIONS.get(first)
        learner = learners.get(second if plus else "ridge")
        if representation is None or learner is None:
            raise InputError(
                f"unknown model {name!r}; give a representation ({', '.join(REPRESENTATIONS)}), "
                f"and after a + a learner ({', '.join(LEARNERS)})"
            )
        if representation.kind == "whole" and learner.name != "ridge":
            raise InputError(f"{first} has a head of its own, and takes no learner")
        if representation.kind == "episodic" and learner.pretrains:
            raise InputError(
                f"{name}: {learner.name} pre-trains outside episodes, "
                f"and {first} needs a support set"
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
    def trains(self) -> bool:
        return self.learner.trains or not self.representation.fixed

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
        return self.representation.build(
            Parts(inputs, source, options, lambda width: self.learner.build(width, way, labels))
        )
