"""The fast encoder: word vectors, weighted by a meta-trained signature model."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastfs import ops, storage
from fastfs.cache import cache_folder
from fastfs.classify import digests
from fastfs.classify.heads.kernel import MAX_CENTRES
from fastfs.encoders.base import Encoder, WordWeights
from fastfs.encoders.folders import is_copy
from fastfs.errors import InputError
from fastfs.experiments.trained import TrainedModel
from fastfs.methods.corpus import EmbeddedCorpus
from fastfs.methods.signatures.model import Signatures
from fastfs.methods.source import SourcePool
from fastfs.text import Corpus, Tokenizer, Vectors, VectorSource, hub, open_vectors
from fastfs.text.vectors.filled import FilledVectors
from fastfs.text.vectors.indexed import indexed, source_files

# Attention that was learned on a few distinct classes can be too narrow for many close ones, so
# its scores are also tried at half strength.
_FOCUSES = (1.0, 0.5)
_FOLDS = 5
_MAX_TOKENS = 500  # for `long="truncate"`, where the signature model has no limit of its own
_CHARS_A_TOKEN = 32  # a text with a limit is first cut to this many characters for each token


@dataclass(frozen=True, eq=False)
class StaticWords(Encoder):
    """Word vectors, weighted by a signature model for which the examples are the support set."""

    config: dict[str, Any]  # the signature model's folder, options and max_tokens; the focus
    tensors: dict[str, Tensor]  # all of that model, so that its folder may go; the probes [1,way,d]
    vectors: FilledVectors
    device: torch.device
    adapts = True
    texts_a_call = 32_768  # many, since each call builds the signature model

    @classmethod
    def open(
        cls,
        folder: storage.PathLike,
        vectors: storage.PathLike | None,
        device: torch.device,
        whole: bool = True,
    ) -> "StaticWords":
        """Open the folder of a signature model. With `whole`, no text is cut."""
        model = TrainedModel.load(folder)
        if model.name not in ("signatures", "signatures-paper"):
            raise InputError(
                f"{folder} holds the model {model.name}; an encoder must be signatures"
            )
        opened = model.open_vectors(vectors)
        if not isinstance(opened, VectorSource) or model.options.get("positions"):
            raise InputError(f"{folder} reads contextual vectors or spans, which an encoder cannot")
        config: dict[str, Any] = {"kind": "static", "folder": os.path.abspath(folder)}
        tensors = {f"weights.{name}": value for name, value in model.weights.items()}
        counts = torch.tensor(list(model.counts.values()), dtype=torch.int64)
        tensors |= _hashed_counts(list(model.counts), counts)
        most = None if whole else model.text["max_tokens"] or _MAX_TOKENS
        config |= {"options": model.options, "max_tokens": most}
        config["tokenizer"] = opened.tokenizer.settings()
        return cls(config, tensors, FilledVectors(_indexed(opened)), device).checked(folder)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.config["folder"]

    @property
    def inferred_words(self) -> int:
        return len(self.vectors.inferred) + len(self.tensors.get("hashed.digests", ()))

    def with_inferred_words(self, oov_model: str, texts: list[str], kept: int) -> "StaticWords":
        """Infer all but the first `kept` words afresh, so that one fit and additions agree."""
        from fastfs.oov.filling import fill_missing_words

        vectors = self._with_words(list(range(kept))).vectors
        return replace(self, vectors=fill_missing_words(vectors, oov_model, texts, self.device))

    def without_words_of(
        self, before: list[str], after: list[str], inherited: int
    ) -> tuple["StaticWords", int]:
        if not self.inferred_words:
            return self, inherited
        had, have = (set().union(*self.vectors.tokenizer.split(each)) for each in (before, after))
        words = self.vectors.inferred.words
        rows = [row for row, word in enumerate(words) if word in have or word not in had]
        return self._with_words(rows), sum(row < inherited for row in rows)

    def without_texts(self) -> "StaticWords":
        """Keep the inferred words by their digests, since they come from the user's texts."""
        keys, table = digests.by_digest(self.vectors.inferred.words, self.vectors.inferred.table)
        hashed = {"hashed.digests": keys, "hashed.table": table}
        return replace(self._with_words([]), tensors=self.tensors | hashed)

    def _with_words(self, rows: list[int]) -> "StaticWords":
        inferred = self.vectors.inferred
        kept = Vectors([inferred.words[row] for row in rows], inferred.table[rows])
        return replace(self, vectors=FilledVectors(self.vectors.source, kept))

    @torch.no_grad()
    def tuned_to(
        self, texts: list[str], codes: list[int], others: list[str]
    ) -> list[tuple["StaticWords", Tensor]]:
        """An example is read as a new text would be, by probes that were fitted without it."""
        module = self._bind(texts + others)
        classes, labels = torch.tensor(codes, device=self.device).unique(return_inverse=True)
        labels = labels[:MAX_CENTRES]
        folds = torch.tensor(_folds(codes) + [-1] * len(others), device=self.device)

        def probes_of(kept: Tensor) -> Tensor:
            rows = kept[: len(labels)].nonzero().T  # [1,n]
            return module.probes(module.means[rows], labels[rows], len(classes))

        probes = probes_of(folds >= -1).contiguous()
        scores = _score(module, probes)
        token_folds = folds.repeat_interleave(module.corpus.offsets.diff())
        for fold in range(int(folds.max()) + 1):
            scores = scores.where(token_folds != fold, _score(module, probes_of(folds != fold)))
        tuned = replace(self, tensors=self.tensors | {"probes": probes})
        return [
            (
                replace(tuned, config=self.config | {"focus": focus}),
                _pool(module.corpus, focus * scores),
            )
            for focus in _FOCUSES
        ]

    def encode(self, texts: list[str]) -> Tensor:
        return _pool(*self._attend(texts))

    def word_weights(self, texts: list[str]) -> list[WordWeights]:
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
        most = self.config["max_tokens"]
        cut = [text[: _CHARS_A_TOKEN * most] for text in texts] if most else texts
        tokens = Corpus.from_texts(cut, self.vectors.tokenizer, max_tokens=most)
        table = self.vectors.lookup(tokens.words)[0]
        if "hashed.digests" in self.tensors:
            places, rows = digests.find(self.tensors["hashed.digests"], tokens.words)
            table[places] = self.tensors["hashed.table"][rows]
        return self._module(EmbeddedCorpus(tokens, table))

    def _module(self, corpus: EmbeddedCorpus) -> Signatures:
        saved = self.tensors
        places, rows = digests.find(saved["source.digests"], corpus.words)
        words = [corpus.words[place] for place in places.tolist()]
        counts = dict(zip(words, saved["source.counts"][rows].tolist(), strict=True))
        source = SourcePool(corpus, counts)
        source.total = int(saved["source.counts"].sum())  # with the words that these texts lack
        with torch.random.fork_rng([]):
            module = Signatures(corpus, source, **self.config["options"])
        names = [name for name in saved if name.startswith("weights.")]
        module.load_state_dict({name.removeprefix("weights."): saved[name] for name in names})
        return module.to(self.device).eval()

    @torch.no_grad()
    def _attend(self, texts: list[str]) -> tuple[EmbeddedCorpus, Tensor]:
        module, probes = self._bind(texts), self.tensors["probes"].to(self.device)
        return module.corpus, self.config["focus"] * _score(module, probes)

    def checked(self, folder: storage.PathLike) -> "StaticWords":
        """Refuse the `folder` whose config does not fit the weights or the vectors."""
        damaged = f"{folder} is damaged: config.json is wrong"
        if self.config["tokenizer"]["kind"] != self.vectors.tokenizer.settings()["kind"]:
            raise InputError(f"{damaged}: its tokenizer is not that of the vectors")
        word = Corpus.from_texts([["a"]], Tokenizer())
        try:
            self._module(EmbeddedCorpus(word, torch.ones(1, self.vectors.dim)))
        except (TypeError, ValueError, RuntimeError, AttributeError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"{damaged}: the options do not fit the weights: {cause}") from error
        return self

    def as_options(self) -> dict[str, Any]:
        long = "truncate" if self.config["max_tokens"] else "mean"
        return {"encoder": self.name, "vectors": self.vectors.name, "long": long}

    def saved_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        source, inferred = self.vectors.source, self.vectors.inferred
        config = {"vectors": source.identity(), "tokenizer": source.tokenizer.settings()}
        more = {
            "inferred.words": storage.pack_words(inferred.words),
            "inferred.table": inferred.table,
        }
        return self.config | config, self.tensors | more

    @property
    def bundled_in(self) -> Path | None:  # type: ignore[override]
        folder = source_files(self.vectors.source)[0].parent
        return folder if is_copy(folder) else None

    def files(self) -> dict[str, Path]:
        """The vectors' files. Of a model in shards, only the token table's is needed."""
        files = source_files(self.vectors.source)
        return {hub.WEIGHTS_FILE if f.suffix == ".safetensors" else f.name: f for f in files}

    @classmethod
    def restore(
        cls,
        config: dict[str, Any],
        tensors: dict[str, Tensor],
        moved: Any,
        device: torch.device,
        copy: Path | None = None,
    ) -> "StaticWords":
        """Rebuild a saved one. Its vectors have `moved`, or are in the `copy`, or stayed."""
        saved = config["vectors"]
        if copy and moved is None:
            file = copy / Path(saved["name"]).name
            moved = file if file.is_file() else copy
        source = open_vectors(hub.place_of(saved, moved), fingerprint=saved["fingerprint"])
        source = _indexed(source)
        if source.tokenizer.keeps_tokens and config["tokenizer"]["kind"] == "words":
            source.tokenizer = Tokenizer.from_settings(config["tokenizer"])
        words = storage.unpack_words(tensors["inferred.words"])
        vectors = FilledVectors(source, Vectors(words, tensors["inferred.table"]))
        own = dict(tensors)
        if "source.words" in own:  # before format version 4
            words = storage.unpack_words(own.pop("source.words"))
            own |= _hashed_counts(words, own["source.counts"])
        return cls(config, own, vectors, device)


def _hashed_counts(words: list[str], counts: Tensor) -> dict[str, Tensor]:
    """Key the counts by digests, as the signature model may have read the user's texts."""
    keys, counts = digests.by_digest(words, counts)
    return {"source.digests": keys, "source.counts": counts}


def _indexed(source: VectorSource) -> VectorSource:
    return indexed(source, cache_folder() / "indexes")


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
    return ops.attention_pool(corpus.table, scores, corpus.offsets, ids=corpus.ids)
