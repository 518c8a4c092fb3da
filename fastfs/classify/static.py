"""The fast encoder: word vectors, weighted by a meta-trained signature model."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs import ops, storage
from fastfs.classify.examples import Examples
from fastfs.classify.head import MAX_CENTRES
from fastfs.classify.missing_words import FilledVectors
from fastfs.encoders.sentence import CHARS_A_TOKEN
from fastfs.errors import InputError
from fastfs.methods.corpus import EmbeddedCorpus
from fastfs.methods.signatures.model import Signatures
from fastfs.methods.source import SourcePool
from fastfs.methods.trained import TrainedModel
from fastfs.text import Corpus, Vectors, VectorSource, open_vectors

State = tuple[dict[str, Any], dict[str, Tensor]]

# Attention that was learned on a few distinct classes can be too narrow for many close ones, so
# its scores are also tried at half strength.
_FOCUSES = (1.0, 0.5)
_FOLDS = 5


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
    focus: float = 1.0
    chunk = 32_768  # large, since a vector file is read through once a call

    @classmethod
    def open(
        cls, folder: storage.PathLike, vectors: storage.PathLike | None, device: torch.device
    ) -> "StaticWords":
        model = TrainedModel.load(folder)
        if model.name not in ("signatures", "signatures-paper"):
            raise InputError(
                f"{folder} holds the model {model.name}; an encoder must be signatures"
            )
        opened = model.open_vectors(vectors)
        if not isinstance(opened, VectorSource) or model.options.get("positions"):
            raise InputError(f"{folder} reads contextual vectors or spans, which an encoder cannot")
        source = FilledVectors(opened)
        max_tokens = model.text["max_tokens"]
        folder = os.path.abspath(folder)
        return cls(folder, model.options, max_tokens, model.weights, model.counts, source, device)

    @property
    def sources(self) -> dict[str, Any]:
        return {"encoder": self.folder, "vectors": self.vectors.name}

    def filled(self, oov_model: storage.PathLike, texts: list[str]) -> "StaticWords":
        return replace(self, vectors=self.vectors.fill(oov_model, texts, device=self.device))

    @torch.no_grad()
    def tuned_to(self, examples: Examples, names: list[str]) -> list[tuple["StaticWords", Tensor]]:
        """Encoders to choose from, each with its features of the examples, then of `names`.

        An example is read as a new text would be, by probes that were fitted without it.
        Otherwise its own label would stress its words, and leave-one-out would be too hopeful.
        """
        module = self._bind(examples.texts + names)
        labels = torch.tensor(examples.codes[:MAX_CENTRES], device=self.device)
        folds = torch.tensor(_folds(examples.codes) + [-1] * len(names), device=self.device)

        def probes_of(kept: Tensor) -> Tensor:
            rows = kept[: len(labels)].nonzero().T  # [1,n]
            return module.probes(module.means[rows], labels[rows], len(examples.classes))

        probes = probes_of(folds >= -1).contiguous()
        scores = _score(module, probes)
        token_folds = folds.repeat_interleave(module.corpus.offsets.diff())
        for fold in range(int(folds.max()) + 1):
            scores = scores.where(token_folds != fold, _score(module, probes_of(folds != fold)))
        return [
            (replace(self, probes=probes, focus=focus), _pool(module.corpus, focus * scores))
            for focus in _FOCUSES
        ]

    def encode(self, texts: list[str]) -> Tensor:
        return _pool(*self._attend(texts))

    def word_weights(self, texts: list[str]) -> list[list[tuple[str, float]]]:
        """Each token's share of its text's vector; a token with no vector has none."""
        corpus, scores = self._attend(texts)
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
    def _attend(self, texts: list[str]) -> tuple[EmbeddedCorpus, Tensor]:
        assert self.probes is not None
        module = self._bind(texts)
        return module.corpus, self.focus * _score(module, self.probes)

    def state(self) -> State:
        """All of the signature model, so that its own folder may change or go."""
        assert self.probes is not None
        vectors = self.vectors
        config = {
            "kind": "static",
            "folder": self.folder,
            "options": self.options,
            "focus": self.focus,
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
            config["focus"],
        )


def _folds(codes: list[int]) -> list[int]:
    """Each example's fold; -1 for a class's only example, which cannot be left out."""
    sizes, seen = Counter(codes), Counter[int]()
    folds = []
    for code in codes:
        folds.append(seen[code] % _FOLDS if sizes[code] > 1 else -1)
        seen[code] += 1
    return folds


def _score(module: Signatures, probes: Tensor) -> Tensor:
    """The attention scores [T] of the module's whole corpus, as one episode."""
    ids, offsets = module.corpus.ids, module.corpus.offsets
    statistics = module.statistics(ids, offsets[[0, -1]], probes, ids.new_empty(1, 0))
    return module.scorer(statistics, offsets)


def _pool(corpus: EmbeddedCorpus, scores: Tensor) -> Tensor:
    return F.normalize(ops.attention_pool(corpus.table, scores, corpus.offsets, ids=corpus.ids))
