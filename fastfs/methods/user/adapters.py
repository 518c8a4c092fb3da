"""Turns what a user gives as a model into the registry's Representation and Learner."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fastfs.episodes.features import name_of
from fastfs.errors import InputError, InputTypeError
from fastfs.methods import registry
from fastfs.methods.composed import Composed, Embedder, Fixed
from fastfs.methods.inputs import INPUTS, NAMES
from fastfs.methods.registry import Learner, Method, Parts, Representation
from fastfs.methods.settings import as_setting, keywords, learnable, recorded
from fastfs.methods.user import names
from fastfs.methods.user.anonymous import AnonymousInputs
from fastfs.methods.user.fingerprint import fingerprint_code, mentions
from fastfs.methods.user.guards import (
    GuardedHead,
    GuardedModel,
    GuardedRepresentation,
    checked_vectors,
)
from fastfs.nn.learners import AfterRidge, FineTuner
from fastfs.nn.names import HEADS

_KINDS = ("documents", "episodic", "whole")
# Each input, and what a head that is given alone then classifies. The first that is there wins.
_UNDER_A_HEAD = {"features": "features", "vectors": "avg", "encoder": "sentence"}


class _Given(NamedTuple):
    """A head, a representation or a whole model, as a user gave it."""

    made: Any  # a class, a function or an instance
    name: str
    code: str

    @property
    def origin(self) -> Any:
        return self.made.func if isinstance(self.made, partial) else self.made

    def says(self, trait: str, default: Any) -> Any:
        return getattr(self.made, trait, getattr(self.origin, trait, default))

    @property
    def is_head(self) -> bool:
        call = self.origin
        if isinstance(call, type) or not inspect.isroutine(call):
            call = call.forward if hasattr(call, "forward") else call.__call__
        try:
            return "way" in inspect.signature(call).parameters
        except ValueError:
            return False


def as_method(model: Any, **inputs: Any) -> Method:
    """Make a Method of what a user gave as `model`.

    This runs the files that `model` names, so it must never come from a saved model or result.

    `model` is a name, a user's object, or a pair of a representation and a learner that are each
    one of those. `inputs` are the `vectors`, `encoder` and `features`, or None for each absent.
    """
    if isinstance(model, Method):
        return model
    given = tuple(kind for kind in INPUTS if inputs.get(kind) is not None)
    listed = model if isinstance(model, tuple | list) else [model]
    listed = names.parts_of(model) if isinstance(model, str) else listed
    if named := len(listed) > 1 and isinstance(listed[-1], str) and listed[-1] == NAMES:
        listed = listed[:-1]
    if len(listed) not in (1, 2):
        raise InputError("a model has one or two parts: a representation, and a learner")
    last, settings = _as_ours(listed[-1])
    parts = [_opened(part) for part in (*listed[:-1], last)]
    if len(parts) == 1:
        (only,) = parts
        alone = (
            only.is_head if isinstance(only, _Given) else registry.find_learner(only) is not None
        )
        under = next((each for kind, each in _UNDER_A_HEAD.items() if kind in given), "sentence")
        parts = [under, only] if alone else [only, "ridge"]
    first, second = parts
    called = "+".join(part if isinstance(part, str) else part.name for part in parts)
    method = Method.of(
        _representation(first, given) if isinstance(first, _Given) else first,
        _learner(second) if isinstance(second, _Given) else second,
        model if isinstance(model, str) else called,
        named,
    )
    return method.with_settings(settings) if settings else method


def _as_ours(part: Any) -> tuple[Any, dict[str, Any]]:
    """A head of fastfs.nn as its name and the settings that it was made with; else `part`."""
    for name, kind in HEADS.items():
        if part is kind:
            return name, {}
        if type(part) is kind:
            settings = {}
            for key, default in keywords(kind).items():
                held = getattr(part, key)
                held = as_setting(held) if torch.is_tensor(held) else held
                if key == "lam" or held != default:
                    settings[key] = held
            return name, settings
    return part, {}


def _opened(part: Any) -> str | _Given:
    if isinstance(part, str) and not names.is_code(part):
        return part
    made, name, file = names.load(part) if isinstance(part, str) else (part, name_of(part), None)
    if not callable(made):
        what = name if file else "a model"
        raise InputTypeError(
            f"{what} must be a name, a class or a function, not {type(made).__name__}"
        )
    return _Given(made, name, fingerprint_code(made, file))


def _learner(own: _Given) -> Learner:
    made = own.made
    if not own.is_head:
        raise InputError(f"{own.name} is not a head: it must take (support, labels, query, *, way)")
    if hasattr(own.origin, "training_loss"):
        raise InputError(
            f"{own.name} has a training_loss, but a head sees no batch; move that method to a "
            "representation or a whole model"
        )
    is_class, is_function = isinstance(own.origin, type), inspect.isroutine(own.origin)
    settings = keywords(made, 0 if is_class else 3) if is_class or is_function else {}
    takes = inspect.signature(made).parameters if is_class else ()
    held = {} if is_class or is_function else getattr(made, "__dict__", {})
    built_with = {key: held[key] for key in keywords(type(made)) if key in held} if held else {}

    def build(width: int, way: int, classes: Tensor, **given: Any) -> nn.Module:
        if is_class:
            sizes = {"width": width, "way": way}
            head = made(**{key: sizes[key] for key in sizes if key in takes}, **given)
        else:
            head = partial(made, **given) if is_function else copy.deepcopy(made)
        guarded = GuardedHead(own.name, head)
        return guarded if learnable(guarded) else AfterRidge(guarded)

    return Learner(
        own.name,
        build,
        transductive=bool(own.says("transductive", False)),
        settings=settings,
        built_with=recorded(built_with),
        recipe=_recipe(own),
        fixed_way="way" in takes,
        holder=GuardedHead,
        code=own.code,
    )


def _representation(own: _Given, given: tuple[str, ...]) -> Representation:
    name, kind, reads = own.name, own.says("kind", "documents"), own.says("reads", given)
    reads = (reads,) if isinstance(reads, str) else tuple(reads)
    if own.is_head:
        raise InputError(f"{name} is a head, so it comes after the +, as in avg+{name}")
    if kind not in _KINDS:
        raise InputError(f"the kind of {name} must be one of {', '.join(_KINDS)}; got {kind!r}")
    if not set(reads) <= set(INPUTS):
        raise InputError(f"the `reads` of {name} must be among {', '.join(INPUTS)}; got {reads}")
    if isinstance(own.made, nn.Module):
        raise InputError(
            f"{name} is built anew for each split and seed, so give a class or a function that "
            "takes `parts`, not a module that is already built"
        )
    try:
        takes = inspect.signature(own.made)
        named = {key: 0 for key, each in takes.parameters.items() if each.kind is each.KEYWORD_ONLY}
        (takes.bind_partial if kind == "whole" else takes.bind)(None, **named)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must take `parts`, from which it is built; or if it is a head, "
            "(support, labels, query, *, way)"
        ) from None
    reads_names = bool(own.says("reads_names", mentions(own.made, "class_names")))
    return Representation(
        name,
        partial(_build, own, kind, reads + (NAMES,) * reads_names),
        reads=reads,
        reads_names=reads_names,
        kind=kind,
        transductive=bool(own.says("transductive", False)),
        settings=keywords(own.made, 1),
        recipe=_recipe(own),
        holder=GuardedModel,
        code=own.code,
    )


def _recipe(own: _Given) -> dict[str, Any]:
    recipe = own.says("recipe", {})
    if not isinstance(recipe, Mapping):
        raise InputError(f"the `recipe` of {own.name} must be a dict, not {type(recipe).__name__}")
    return dict(recipe)


def _build(own: _Given, kind: str, reads: tuple[str, ...], parts: Parts) -> nn.Module:
    inputs: Any = AnonymousInputs(parts.inputs, reads)
    places: Tensor = inputs._places
    source = parts.source and parts.source.renumbered(places).to(inputs.corpus.ids.device)
    try:
        built = own.made(replace(parts, inputs=inputs, source=source), **parts.options)
    except InputError as error:
        raise InputError(f"{own.name}: {error}") from error
    if kind == "documents" and isinstance(built, Tensor | np.ndarray):
        table = checked_vectors(own.name, torch.as_tensor(built).detach(), len(places))
        return Composed(Fixed(table[places.to(table.device)].float()), parts.head)
    if not callable(built):
        wanted = "a tensor [documents, d] or a module" if kind == "documents" else "a module"
        raise InputError(f"{own.name} must give {wanted}, not {type(built).__name__}")
    if kind != "documents":
        return GuardedModel(own.name, built, places)
    if isinstance(built, nn.Module):
        built.to(inputs.device)
    head: Callable[..., nn.Module] = parts.head
    if type(built) is Composed:  # as a registered builder gives
        built, head = built.representation, lambda width, own=built.head: own
    model = Composed(GuardedRepresentation(own.name, built, places.to(inputs.device)), head)
    has_loss = hasattr(built, "training_loss") and not isinstance(built, Embedder)
    if has_loss and isinstance(model.head, FineTuner):
        raise InputError(f"{own.name} has a training_loss, but finetune pre-trains by its own")
    return model
