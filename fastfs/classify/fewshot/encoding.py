"""The classifier's two encoders. Each gives unit vectors, or zeros where it reads nothing."""

import os
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs import ops, storage
from fastfs.classify import trained
from fastfs.classify.corpus import EmbeddedCorpus
from fastfs.classify.fewshot.examples import Examples
from fastfs.classify.fewshot.head import MAX_CENTRES
from fastfs.classify.fewshot.missing_words import FilledVectors
from fastfs.classify.signatures import Signatures
from fastfs.classify.source import SourcePool
from fastfs.errors import InputError
from fastfs.text import Corpus, Vectors, open_vectors
from fastfs.text.encoders import CHARS_A_TOKEN, SentenceEncoder
from fastfs.text.vectors import TABLE_FILE

State = tuple[dict[str, Any], dict[str, Tensor]]


@dataclass(frozen=True, eq=False)
class Sentences:
    """A SentenceEncoder, or any other object with `encode(texts)`."""

    model: Any
    device: torch.device
    chunk = 1024  # texts a call

    @property
    def sources(self) -> dict[str, Any]:
        """The arguments with which `open_encoder` finds it again."""
        return {"encoder": self.model.name, "vectors": None}

    def encode(self, texts: list[str]) -> Tensor:
        found = torch.as_tensor(self.model.encode(texts)).detach().to(self.device, torch.float32)
        if found.dim() != 2 or len(found) != len(texts) or not found.isfinite().all():
            raise InputError("the encoder must give one row of finite numbers for each text")
        blank = torch.tensor([not text for text in texts], dtype=torch.bool, device=self.device)
        return F.normalize(found, dim=1).masked_fill(blank[:, None], 0.0)

    def state(self) -> State:
        if not isinstance(self.model, SentenceEncoder):
            raise InputError("to save a classifier, give its encoder as a hub name or a folder")
        return {
            "kind": "sentences",
            "name": self.model.name,
            "fingerprint": self.model.fingerprint,
        }, {}

    @classmethod
    def restore(
        cls, state: State, moved: storage.PathLike | None, device: torch.device
    ) -> "Sentences":
        config = state[0]
        try:
            model = SentenceEncoder(moved or config["name"], device=device)
        except InputError as error:
            raise InputError(f"{error}. If the model has moved, give it with --encoder") from error
        if model.fingerprint != config["fingerprint"]:
            raise InputError(
                f"{model.name} is not the encoder that the classifier was fitted with: its "
                f"fingerprint is {model.fingerprint}, not {config['fingerprint']}; give the "
                "original one with --encoder"
            )
        return cls(model, device)


@dataclass(frozen=True, eq=False)
class StaticWords:
    """Word vectors, weighted by a signature model for which the examples are the support set."""

    folder: str  # where the signature model came from
    options: dict[str, Any]
    max_tokens: int
    weights: dict[str, Tensor]
    counts: dict[str, int]
    vectors: FilledVectors
    device: torch.device
    probes: Tensor | None = None  # [1,classes,d]
    chunk = 32_768  # large, since a vector file is read through once a call

    @classmethod
    def open(
        cls, folder: storage.PathLike, vectors: storage.PathLike | None, device: torch.device
    ) -> "StaticWords":
        model = trained.TrainedModel.load(folder)
        if model.name != "signatures":
            raise InputError(f"{folder} holds a {model.name} model; an encoder must be signatures")
        source = FilledVectors(model.open_vectors(vectors))
        max_tokens = model.text["max_tokens"]
        folder = os.path.abspath(folder)
        return cls(folder, model.options, max_tokens, model.weights, model.counts, source, device)

    @property
    def sources(self) -> dict[str, Any]:
        return {"encoder": self.folder, "vectors": self.vectors.name}

    def filled(self, oov_model: storage.PathLike, texts: list[str]) -> "StaticWords":
        return replace(self, vectors=self.vectors.fill(oov_model, texts, device=self.device))

    @torch.no_grad()
    def tuned_to(self, examples: Examples) -> "StaticWords":
        module = self._bind(examples.texts[:MAX_CENTRES])
        labels = torch.tensor([examples.codes[:MAX_CENTRES]], device=self.device)
        return replace(
            self, probes=module.probes(module.means[None], labels, len(examples.classes))
        )

    def encode(self, texts: list[str]) -> Tensor:
        corpus, scores = self._score(texts)
        return F.normalize(ops.attention_pool(corpus.table, scores, corpus.offsets, ids=corpus.ids))

    def word_weights(self, texts: list[str]) -> list[list[tuple[str, float]]]:
        """Each token's share of its text's vector; a token with no vector has none."""
        corpus, scores = self._score(texts)
        scores = scores.masked_fill(~corpus.table.any(1)[corpus.ids], -torch.inf)
        lengths = corpus.offsets.diff().tolist()
        found = []
        for ids, part in zip(
            corpus.ids.cpu().split(lengths), scores.cpu().split(lengths), strict=True
        ):
            words = map(corpus.words.__getitem__, ids.tolist())
            found.append(list(zip(words, part.softmax(0).nan_to_num().tolist(), strict=True)))
        return found

    def _bind(self, texts: list[str]) -> Signatures:
        cut = [text[: CHARS_A_TOKEN * self.max_tokens] for text in texts]
        tokens = Corpus.from_texts(cut, self.vectors.tokenizer, max_tokens=self.max_tokens)
        corpus = EmbeddedCorpus(tokens, self.vectors.lookup(tokens.words)[0])
        with torch.random.fork_rng([]):
            module = Signatures(corpus, SourcePool(corpus, self.counts), **self.options)
        module.load_state_dict(self.weights)
        return module.to(self.device).eval()

    @torch.no_grad()
    def _score(self, texts: list[str]) -> tuple[EmbeddedCorpus, Tensor]:
        assert self.probes is not None
        module = self._bind(texts)
        ids, offsets = module.corpus.ids, module.corpus.offsets
        statistics = module.statistics(ids, offsets[[0, -1]], self.probes, ids.new_empty(1, 0))
        return module.corpus, module.scorer(statistics, offsets)

    def state(self) -> State:
        """All of the signature model, so that its own folder may change or go."""
        assert self.probes is not None
        vectors = self.vectors
        config = {
            "kind": "static",
            "folder": self.folder,
            "options": self.options,
            "max_tokens": self.max_tokens,
            "vectors": {"name": vectors.name, "fingerprint": vectors.fingerprint},
            "tokenizer": vectors.tokenizer.settings(),
        }
        return config, {
            **{f"weights.{name}": value for name, value in self.weights.items()},
            "source.words": storage.pack_words(list(self.counts)),
            "source.counts": torch.tensor(list(self.counts.values()), dtype=torch.int64),
            "inferred.words": storage.pack_words(vectors.inferred.words),
            "inferred.table": vectors.inferred.table,
            "probes": self.probes,
        }

    @classmethod
    def restore(
        cls, state: State, moved: storage.PathLike | None, device: torch.device
    ) -> "StaticWords":
        config, tensors = state
        saved = config["vectors"]
        source = open_vectors(moved or saved["name"], fingerprint=saved["fingerprint"])
        if source.tokenizer.keeps_tokens:
            source.tokenizer = source.tokenizer.from_settings(config["tokenizer"])
        inferred = Vectors(
            storage.unpack_words(tensors["inferred.words"]), tensors["inferred.table"]
        )
        words = storage.unpack_words(tensors["source.words"])
        return cls(
            config["folder"],
            config["options"],
            config["max_tokens"],
            {k.removeprefix("weights."): v for k, v in tensors.items() if k.startswith("weights.")},
            dict(zip(words, tensors["source.counts"].tolist(), strict=True)),
            FilledVectors(source, inferred),
            device,
            tensors["probes"].to(device),
        )


Encoder = Sentences | StaticWords


def is_saved_model(folder: storage.PathLike) -> bool:
    try:
        return bool(storage.saved_kind(folder))
    except InputError:
        return False


def open_encoder(encoder: Any, vectors: storage.PathLike | None, device: torch.device) -> Encoder:
    """A sentence model by name or folder, a folder from `fastfs train`, or an object."""
    if isinstance(encoder, str | os.PathLike):
        if is_saved_model(encoder):
            return StaticWords.open(encoder, vectors, device)
        if os.path.isfile(encoder) or os.path.isfile(os.path.join(encoder, TABLE_FILE)):
            raise InputError(
                f"{encoder} is not an encoder. For word vectors, give the folder that "
                "`fastfs train --vectors` makes from them"
            )
    elif not hasattr(encoder, "encode"):
        raise InputError("encoder must be a hub name, a folder, or an object with encode(texts)")
    if vectors is not None:
        raise InputError("--vectors is for an --encoder that `fastfs train` made")
    named = isinstance(encoder, str | os.PathLike)
    return Sentences(SentenceEncoder(encoder, device=device) if named else encoder, device)
