"""A meta-trained classifier apart from any corpus: training, saving, and use on new text."""

import logging
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from fastfs import storage
from fastfs.classify.corpus import EmbeddedCorpus
from fastfs.classify.signatures import Signatures
from fastfs.classify.source import SourcePool
from fastfs.classify.task import Task
from fastfs.episodes import Schedule, train
from fastfs.episodes.training import TrainingReport
from fastfs.errors import InputError
from fastfs.text import ClassSplit, Documents, Tokenizer, VectorSource, open_vectors

KIND, FORMAT_VERSION = "episodic-classifier", 1
MODELS: dict[str, Callable[..., nn.Module]] = {"signatures": Signatures}

_log = logging.getLogger("fastfs")


@dataclass(kw_only=True, eq=False)
class TrainedModel:
    """Learned weights, with all that is needed to apply them to text that training never saw."""

    name: str
    options: dict[str, Any]  # keyword arguments of the model
    text: dict[str, int]  # max_tokens and min_count
    task: Task
    split: ClassSplit
    data: dict[str, str]  # the training data's name and fingerprint
    vectors: dict[str, Any]  # the source's name, fingerprint and tokenizer
    training: dict[str, Any]  # the seed, the schedule and how it went
    weights: dict[str, Tensor] = field(repr=False)
    counts: dict[str, int] = field(repr=False)  # of the source pool's words

    @classmethod
    def train(
        cls,
        documents: Documents,
        split: ClassSplit,
        vectors: VectorSource,
        *,
        model: str = "signatures",
        options: dict[str, Any] | None = None,
        task: Task | None = None,
        schedule: Schedule | None = None,
        max_tokens: int = 500,
        min_count: int = 1,
        seed: int = 0,
        device: torch.device | str = "cpu",
        progress: Callable[[TrainingReport], None] | None = None,
    ) -> tuple["TrainedModel", nn.Module]:
        """Meta-train on the split's training classes. Also gives the module for `documents`."""
        task, schedule, options = task or Task(), schedule or Schedule(), options or {}
        samplers = [
            task.sampler(documents, split, part, seed).to(device) for part in ("train", "val")
        ]
        text = {"max_tokens": max_tokens, "min_count": min_count}
        corpus = EmbeddedCorpus.from_documents(documents, vectors, **text)
        source = SourcePool.count(corpus, documents.labels, split.indices(documents, "train"))
        with torch.random.fork_rng([device] if torch.device(device).type == "cuda" else []):
            torch.manual_seed(seed)
            module = _build(model, corpus, source, options).to(device)
            report = train(module, *samplers, schedule=schedule, progress=progress)
        trained = cls(
            name=model,
            options=options,
            text=text,
            task=task,
            split=split,
            data={"name": documents.name, "fingerprint": documents.fingerprint},
            vectors={
                "name": vectors.name,
                "fingerprint": vectors.fingerprint,
                "tokenizer": vectors.tokenizer.settings(),
            },
            training={"seed": seed, **asdict(schedule), **asdict(report)},
            weights={name: value.cpu().clone() for name, value in module.state_dict().items()},
            counts=source.by_word,
        )
        return trained, module

    def open_vectors(self, source: str | os.PathLike[str] | None = None) -> VectorSource:
        """The vectors that it was trained with, from `source` if they have moved."""
        name = self.vectors["name"] if source is None else source
        vectors = open_vectors(name, fingerprint=self.vectors["fingerprint"])
        if vectors.tokenizer.keeps_tokens:
            vectors.tokenizer = Tokenizer.from_settings(self.vectors["tokenizer"])
        return vectors

    def bind(
        self, documents: Documents, *, vectors: str | os.PathLike[str] | None = None
    ) -> nn.Module:
        """The model for episodes of `documents`, in eval mode."""
        corpus = EmbeddedCorpus.from_documents(documents, self.open_vectors(vectors), **self.text)
        with torch.random.fork_rng([]):
            module = _build(self.name, corpus, SourcePool(corpus, self.counts), self.options)
        module.load_state_dict(self.weights)
        return module.eval()

    def warn_of_seen_classes(self, documents: Documents, classes: list[int]) -> None:
        if documents.fingerprint != self.data["fingerprint"]:
            return
        if seen := set(classes) & set(self.split.indices(documents, "train")):
            _log.warning(
                "%d of these %d classes trained the model, so this is not few-shot accuracy",
                len(seen),
                len(classes),
            )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Atomically: a failed save leaves the folder's earlier model whole."""
        config = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        config |= {"task": asdict(self.task), "split": self.split.to_dict()}
        tensors = {f"weights.{name}": value for name, value in self.weights.items()}
        tensors["source.words"] = storage.pack_words(list(self.counts))
        tensors["source.counts"] = torch.tensor(list(self.counts.values()), dtype=torch.int64)
        storage.save_folder(
            folder, kind=KIND, version=FORMAT_VERSION, config=config, tensors=tensors
        )

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "TrainedModel":
        config, tensors = storage.load_folder(folder, kind=KIND, version=FORMAT_VERSION)
        try:
            words = storage.unpack_words(tensors.pop("source.words"))
            counts = dict(zip(words, tensors.pop("source.counts").tolist(), strict=True))
            return cls(
                **{name: config[name] for name in _PLAIN_FIELDS},
                task=Task(**config["task"]),
                split=ClassSplit.from_dict(config["split"]),
                weights={name.removeprefix("weights."): value for name, value in tensors.items()},
                counts=counts,
            )
        except (KeyError, TypeError) as error:
            raise InputError(f"{folder} is damaged: config.json is wrong at {error}") from error


_PLAIN_FIELDS = ("name", "options", "text", "data", "vectors", "training")


def _build(
    name: str, corpus: EmbeddedCorpus, source: SourcePool, options: dict[str, Any]
) -> nn.Module:
    if name not in MODELS:
        raise InputError(f"unknown model {name!r}; choose from {', '.join(MODELS)}")
    return MODELS[name](corpus, source, **options)
