"""A meta-trained classifier apart from any corpus: training, saving, and use on new text."""

import logging
import operator
import os
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from fastfs import storage
from fastfs.arguments import as_device, checks_types
from fastfs.encoders.contextual import PREFIX, ContextualVectors, open_word_vectors
from fastfs.encoders.sentence import settings_of
from fastfs.episodes import Schedule
from fastfs.episodes.stock import UsersCode
from fastfs.episodes.training.episodic import TrainingReport
from fastfs.errors import InputError
from fastfs.experiments.fitting import BoundModel, Fitting
from fastfs.experiments.task import Groups, Task
from fastfs.fingerprints import fingerprint_json
from fastfs.methods.inputs import Inputs
from fastfs.methods.registry import REPRESENTATIONS, Method
from fastfs.methods.source import SourcePool
from fastfs.methods.user.adapters import as_method
from fastfs.storage import PathLike
from fastfs.text import ClassSplit, Documents, Tokenizer, VectorSource, hub

# Version 2 adds uneven tasks, heads' settings and users' code. In 3, `max_tokens` may be null.
KIND, FORMAT_VERSION = "episodic-classifier", 3

_log = logging.getLogger("fastfs")


class _Source(msgspec.Struct, kw_only=True):
    name: str
    fingerprint: str
    commit: str | None = None  # of a hub model


class _Vectors(_Source, kw_only=True):
    tokenizer: dict[str, Any]
    oov: _Source | msgspec.UnsetType = msgspec.UNSET  # the model that filled in missing words


class _Text(msgspec.Struct, forbid_unknown_fields=True):
    max_tokens: int | None
    min_count: int


class _Config(msgspec.Struct):
    """The types that a saved config.json must have."""

    name: str
    options: dict[str, Any]
    text: _Text
    data: _Source
    vectors: _Vectors | None
    training: dict[str, Any]
    encoder: _Source | None = None
    features: _Source | None = None
    head: dict[str, bool | int | float | str | None] = {}
    code: str | None = None
    groups: str | None = None


@dataclass(kw_only=True, eq=False)
class TrainedModel:
    """Learned weights, with all that is needed to apply them to text that training never saw.

    Get one from `TrainedModel.train` or `TrainedModel.load`.
    """

    name: str
    options: dict[str, Any]  # keyword arguments of the model
    text: dict[str, Any]  # max_tokens and min_count
    task: Task
    split: ClassSplit
    data: dict[str, str]  # the training data's name and fingerprint
    vectors: dict[str, Any] | None  # the source's name, fingerprint and tokenizer
    training: dict[str, Any]  # the seed, the schedule and how it went
    weights: dict[str, Tensor] = field(repr=False)
    counts: dict[str, int] = field(repr=False)  # of the source pool's words
    summaries: dict[str, Tensor] = field(default_factory=dict, repr=False)  # of the source pool
    encoder: dict[str, Any] | None = None  # the sentence model's name and fingerprint
    features: dict[str, Any] | None = None  # the feature file's name, fingerprint and width
    head: dict[str, Any] = field(default_factory=dict)  # the settings that were given, or chosen
    code: str | None = None  # a fingerprint of the user's own code, which is not saved

    @classmethod
    @checks_types
    def train(
        cls,
        documents: Documents,
        split: ClassSplit,
        vectors: VectorSource | ContextualVectors | None = None,
        *,
        model: Any = "signatures",
        head: dict[str, Any] | None = None,
        options: dict[str, Any] | None = None,
        encoder: Any = None,
        features: Any = None,
        task: Task | None = None,
        schedule: Schedule | None = None,
        recipe: dict[str, Any] | None = None,
        max_tokens: int | None = None,
        min_count: int = 1,
        seed: int = 0,
        device: torch.device | str = "cpu",
        progress: Callable[[TrainingReport], None] | None = None,
        checkpoint: PathLike | None = None,
        sharded: bool = False,
    ) -> tuple["TrainedModel", nn.Module]:
        """Meta-train on the split's training classes. Also gives the module for `documents`.

        `model` is a name such as "idf+ridge" or "mine.py:Rep+ridge", your own class or function,
        or a pair of a representation and a head. It reads `vectors`, a sentence `encoder`, or
        `features` [docs, d] as a file or an array. `head` has its head's settings; from a list,
        the value that validates best is chosen. For `checkpoint`, a file, and `sharded`, see
        fastfs.episodes.train.

        `recipe` changes some fields of the method's own `Schedule`, and may give lists to choose
        from, as in `{"learning_rate": [1e-3, 1e-2]}`. A `schedule` replaces all of them.

        Texts are read whole, unless `max_tokens` cuts them for word vectors, or `encoder` is an
        object that cuts them.
        """
        method = as_method(model, vectors=vectors, encoder=encoder, features=features)
        method, task, seed = method.with_only(head or {}), task or Task(), operator.index(seed)
        recipe = (asdict(schedule) if schedule else {}) | dict(recipe or {})
        refuse_unread(method, encoder, features)
        limits = (max_tokens, min_count)
        inputs = Inputs(documents, vectors, encoder, features, *limits, as_device(device))
        options = method.options(inputs, options or {})
        fitting = Fitting(method, options, inputs, split, task, recipe, seed).examined()
        path = None if checkpoint is None else Path(checkpoint)
        bound = fitting.fit(checkpoint=path, sharded=sharded, progress=progress)
        return cls.of(bound, split, task), bound.module

    @classmethod
    def of(cls, model: BoundModel, split: ClassSplit, task: Task) -> "TrainedModel":
        """Internal: all that is saved of a model that has just been trained."""
        vectors, source, described = model.inputs.vectors, model.source, model.description()
        if vectors is not None and described["vectors"] is not None:
            described["vectors"]["tokenizer"] = vectors.tokenizer.settings()
        return cls(
            name=model.method.name,
            task=task,
            split=split,
            **described,
            training=model.training,
            weights={name: each.cpu().clone() for name, each in model.module.state_dict().items()},
            counts={} if source is None else source.by_word,
            summaries={} if source is None else source.summaries,
        )

    def method(self, model: Any = None, head: dict[str, Any] | None = None) -> Method:
        """Internal: its method. Only the code of `model` runs, never any that was saved."""
        if model is None and self.code is not None:
            raise InputError(
                f"{self.name} was trained with code that is not part of fastfs, and a saved model "
                "never runs code by itself; name that code again with `model=`"
            )
        used = {"vectors": self.vectors, "encoder": self.encoder, "features": self.features}
        method = Method.parse(self.name) if model is None else as_method(model, **used)
        if method.name != self.name:
            raise InputError(f"the saved model is {self.name}, not {method.name}")
        if method.code != self.code:
            _log.warning("the code of %s has changed since it was trained", self.name)
        method = method.with_only(self.head | (head or {}))
        if method.candidates()[1:]:
            raise InputError("settings are chosen in training, so give each one value here")
        return method

    @checks_types
    def open_vectors(
        self, source: PathLike | None = None, *, device: torch.device | str = "cpu"
    ) -> VectorSource | ContextualVectors:
        """The vectors that it was trained with, from `source` if they have moved."""
        if self.vectors is None:
            raise InputError(f"{self.name} reads no word vectors")
        name = hub.place_of(self.vectors, source)
        if str(name).startswith(PREFIX) != self.vectors["name"].startswith(PREFIX):
            raise InputError(f"the model was trained with {self.vectors['name']}, not {name}")
        fingerprint, device = self.vectors["fingerprint"], as_device(device)
        vectors = open_word_vectors(name, fingerprint=fingerprint, device=device)
        if vectors.tokenizer.keeps_tokens:
            vectors.tokenizer = Tokenizer.from_settings(self.vectors["tokenizer"])
        return vectors

    @checks_types
    def bind(
        self,
        documents: Documents,
        *,
        vectors: PathLike | VectorSource | ContextualVectors | None = None,
        encoder: Any = None,
        features: Any = None,
        device: torch.device | str = "cpu",
        model: Any = None,
        head: dict[str, Any] | None = None,
    ) -> nn.Module:
        """The model for episodes of `documents`, in eval mode.

        `vectors` and `encoder` say where those of training are now; others are refused.
        A model of users' features needs the `features` of any documents but those of training.
        One of a user's code needs that `model` again. `head` replaces some of its head's settings.
        """
        device, method = as_device(device), self.method(model, head)
        return self.bound(documents, method, vectors, encoder, features, device).module

    def bound(
        self,
        documents: Documents,
        method: Method,
        vectors: Any,
        encoder: Any,
        features: Any,
        device: torch.device,
    ) -> BoundModel:
        """Internal: the module that `bind` gives, with what it reads."""
        if isinstance(vectors, str | os.PathLike | None):
            words = self.open_vectors(vectors, device=device) if self.vectors or vectors else None
        elif self.vectors and vectors.fingerprint != self.vectors["fingerprint"]:
            raise InputError(
                f"the model was trained with {self.vectors['name']}, but {vectors.name} has "
                "another fingerprint"
            )
        else:
            words = vectors
        encoder = hub.place_of(self.encoder, encoder) if self.encoder else encoder
        inputs = Inputs(documents, words, encoder, features, **self.text, device=device)
        inputs.encoder_settings = settings_of(self.encoder or {})
        self._check(inputs)
        source = None
        if inputs.vectors is not None:
            source = SourcePool(
                method.inputs_of(inputs).corpus, self.counts, summaries=self.summaries
            )
        way, classes = self.task.most_ways, [*range(len(self.split.train))]
        try:
            with torch.random.fork_rng([]):
                module = method.build(inputs, source, self.options, way=way, classes=classes)
            # Format 2 put "own." before every weight of a model that ends in a user's head.
            prefix = "" if isinstance(module, UsersCode) else "own."
            module.load_state_dict({k.removeprefix(prefix): v for k, v in self.weights.items()})
        except (TypeError, RuntimeError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"the model's options do not fit its weights: {cause}") from error
        method.fix_settings(module)
        module = module.to(inputs.device).eval()
        return BoundModel(method, self.options, inputs, module, source, self.training)

    def _check(self, inputs: Inputs) -> None:
        """Refuse an encoder or features that the weights were not made for."""
        sources = {"encoder": inputs.encoder, "features": inputs.features}
        for kind, trained in (("encoder", self.encoder), ("features", self.features)):
            if trained is None:
                if sources[kind] is not None:
                    raise InputError(f"{self.name} reads no {kind}")
                continue
            compared = "fingerprint"
            if kind == "features" and inputs.features is not None:
                compared = "width"
            elif kind == "features" and inputs.documents.fingerprint == self.data["fingerprint"]:
                inputs.features = trained["name"] if os.path.isabs(trained["name"]) else None
            found = (source := inputs.source(kind)).identity()
            same = compared == "fingerprint" and source.has_fingerprint(trained[compared])
            if not same and found[compared] != trained[compared]:
                raise InputError(
                    f"the model was trained with {kind} of {compared} {trained[compared]}, but "
                    f"{found['name']} has {found[compared]}"
                )

    @property
    def fingerprint(self) -> str:
        """A hash of the weights, and of how they were trained."""
        held = (value.flatten().view(torch.uint8) for _, value in sorted(self.weights.items()))
        weights = [zlib.crc32(value.numpy().tobytes()) for value in held]
        settings = [self.name, self.options, self.text, self.data["fingerprint"]]
        used = [each["fingerprint"] for each in (self.vectors, self.encoder) if each]
        return fingerprint_json([weights, settings, used, self.split.fingerprint])

    @checks_types
    def save(self, folder: PathLike) -> None:
        """Writes the model to `folder`. A failed save leaves the folder's earlier model whole."""
        config = {name: vars(self)[name] for name in _PLAIN_FIELDS}
        config |= {"task": self.task.to_dict(), "split": self.split.to_dict()}
        config["groups"] = self.task.groups and self.task.groups.name
        if self.task.uneven:  # a total that was not given follows a later way
            config["task"]["uneven"]["queries"] = self.task.queries
        tensors = {f"weights.{name}": value for name, value in self.weights.items()}
        tensors |= {f"summaries.{name}": value for name, value in self.summaries.items()}
        tensors["source.words"] = storage.pack_words(list(self.counts))
        tensors["source.counts"] = torch.tensor(list(self.counts.values()), dtype=torch.int64)
        storage.save_folder(
            folder, kind=KIND, version=FORMAT_VERSION, config=config, tensors=tensors
        )

    @classmethod
    @checks_types
    def load(cls, folder: PathLike) -> "TrainedModel":
        """The model saved in `folder`. It reads JSON and tensors, and runs no saved code."""
        config, tensors = storage.load_folder(folder, kind=KIND, version=FORMAT_VERSION)
        try:
            msgspec.convert(config, _Config)
            words = storage.unpack_words(tensors.pop("source.words"))
            counts = dict(zip(words, tensors.pop("source.counts").tolist(), strict=True))
            return cls(
                **{name: config[name] for name in _PLAIN_FIELDS if name in config},
                task=_task(config.get("groups"), **config["task"]),
                split=ClassSplit.from_dict(config["split"]),
                weights=_group(tensors, "weights."),
                summaries=_group(tensors, "summaries."),
                counts=counts,
            )
        except (KeyError, TypeError, msgspec.ValidationError) as error:
            raise InputError(f"{folder} is damaged: config.json is wrong: {error}") from error


_PLAIN_FIELDS = [name for name in _Config.__struct_fields__ if name != "groups"]


def refuse_unread(method: Method, encoder: Any, features: Any) -> None:
    """Refuse an encoder or features that the method would ignore."""
    for kind, given in {"encoder": encoder, "features": features}.items():
        if given is not None and kind not in method.reads:
            readers = [name for name, each in REPRESENTATIONS.items() if kind in each.reads]
            raise InputError(f"{method.name} reads no {kind}; use {' or '.join(readers)}")


def _task(groups_name: str | None, /, uneven: Any = None, **sizes: Any) -> Task:
    sizes = {**sizes, **(uneven or {})}
    if sizes.get("groups") is not None:
        sizes["groups"] = Groups(sizes["groups"], groups_name)
    return Task(**sizes)


def _group(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)}
