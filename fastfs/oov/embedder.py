"""A trained HiCE with its vector space: what users embed with, save and load."""

import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastfs import storage
from fastfs.episodes.sampler import at_least
from fastfs.errors import InputError
from fastfs.oov import pretrain
from fastfs.oov.contexts import Contexts, TextIndex
from fastfs.oov.files import Texts, index_texts
from fastfs.oov.hice.model import HiCE, HiCEConfig
from fastfs.oov.hice.objective import Objective
from fastfs.oov.hice.training import History
from fastfs.oov.space import Space
from fastfs.storage import PathLike, pack_words, unpack_words
from fastfs.text import Tokenizer, Vectors, open_vectors

KIND, VERSION = "oov", 1
OWN_VECTORS = "vectors"  # the subfolder for vectors that have no home of their own
MAX_CONTEXTS = 64


@dataclass(frozen=True)
class Explanation:
    """`sentences` holds (weight, tokens), heaviest first; a token is (text, weight in there)."""

    word: str
    neighbours: list[tuple[str, float]]
    sentences: list[tuple[float, list[tuple[str, float]]]]


@dataclass(frozen=True)
class Provenance:
    """How a model was trained: what adaptation continues from, and evaluation must avoid."""

    objective: Objective
    shots: tuple[int, int]
    trained: frozenset[str]  # targets of training or validation, in lower case
    excluded: frozenset[str]
    replay: Contexts  # source episodes, for MAML's inner steps
    history: History


def check_destination(folder: PathLike, own_vectors: bool) -> None:
    storage.check_writable(folder, KIND)
    inside = Path(folder) / OWN_VECTORS
    is_model = (Path(folder) / "config.json").exists() and storage.saved_kind(folder) == KIND
    if own_vectors and inside.exists() and not is_model:
        raise InputError(f"saving in {folder} would replace {inside}; choose another folder")


class Embedder:
    """Infers vectors for unknown words. Get one from `train`, `adapt` or `Embedder.load`.

    Texts are strings, which are tokenised, or lists of tokens, which are taken as they are.
    """

    def __init__(
        self,
        network: HiCE,
        space: Space,
        record: Provenance,
        *,
        source: str | None = None,
        fingerprint: str | None = None,
    ) -> None:
        self.network, self.tokenizer = network.eval(), Tokenizer()
        self._space, self.provenance = space, record
        self._source, self._fingerprint = source, fingerprint

    @property
    def vectors(self) -> Vectors:
        """The known words' vectors."""
        return self._space.vectors

    @property
    def fingerprint(self) -> str:
        """That of the vector source, as `fastfs.text.open_vectors` gives it."""
        if self._fingerprint is None:
            with tempfile.TemporaryDirectory() as folder:
                self.vectors.save(folder)
                self._fingerprint = open_vectors(folder).fingerprint
        return self._fingerprint

    @torch.no_grad()
    def infer(self, contexts: Contexts, *, morphology: bool = True) -> Tensor:
        """Vectors [words, dim] on the CPU, at the length of real ones."""
        contexts = contexts if morphology else replace(contexts, spellings=[""] * len(contexts))
        device = self.network.table.device
        size = max(1, 512 * len(contexts) // max(len(contexts.ids), 1))  # a batch stays in cache
        parts = [self.network(batch.to(device)) for batch in contexts.batches(size)]
        return self._space.rescale(torch.cat(parts) if parts else self._space.table[:0])

    def embed(
        self,
        texts: Texts,
        words: Sequence[str] | None = None,
        *,
        morphology: bool = True,
        max_contexts: int = MAX_CONTEXTS,
    ) -> Vectors:
        """Vectors for `words`, or for every word of the texts that has none."""
        if isinstance(words, str):
            raise InputError("expected a list of words, not one string")
        text = index_texts(texts, self.tokenizer)
        if words is None:
            unknown = (word for word in text.types if word not in self._space.index)
            words = tokens = [word for word in unknown if any(map(str.isalnum, word))]
        else:
            words = list(dict.fromkeys(words))
            tokens = self._locate(text, words)
        place_of = {token: place for place, token in enumerate(dict.fromkeys(tokens))}
        contexts = self._contexts(text, list(place_of), max_contexts, morphology)
        table = self.infer(contexts, morphology=morphology)
        return Vectors(words, table[[place_of[token] for token in tokens]])

    @torch.no_grad()
    def explain(
        self,
        texts: Texts,
        word: str,
        *,
        neighbours: int = 10,
        morphology: bool = True,
        max_contexts: int = MAX_CONTEXTS,
    ) -> Explanation:
        """The known words nearest to `word`'s inferred vector, and where the model looked."""
        text, radius = index_texts(texts, self.tokenizer), self.network.config.radius
        [token] = self._locate(text, [word])
        contexts = self._contexts(text, [token], max_contexts, morphology)
        usable = (contexts.ids >= 0).any(1)
        types = text.around(text.spread([token], max_contexts)[0], radius)[usable.numpy()]
        within, between = self.network.attention(
            contexts.keep(usable).to(self.network.table.device)
        )
        sentences = []
        for row, weights, weight in zip(types, within.tolist(), between.tolist(), strict=True):
            shown = [(text.types[each], share) for each, share in zip(row, weights, strict=True)]
            shown.insert(radius, (token, 0.0))
            sentences.append((weight, [pair for pair in shown if pair[0] != "\n"]))
        vector = self.infer(contexts, morphology=morphology)[0]
        sentences.sort(key=lambda sentence: -sentence[0])
        return Explanation(word, self._space.neighbours(vector, neighbours), sentences)

    def to_keyed_vectors(self, inferred: Vectors | None = None) -> Any:
        """gensim's KeyedVectors of the known words, and of `inferred` ones that are new."""
        keyed = pretrain.import_gensim().KeyedVectors(self.vectors.table.shape[1])
        for part in (self.vectors, inferred):
            if part and (new := {w: row for w, row in part.index.items() if w not in keyed}):
                keyed.add_vectors(list(new), part.table[list(new.values())].numpy())
        return keyed

    def _locate(self, text: TextIndex, words: Sequence[str]) -> list[str]:
        """Each word's token in `text`. One that the tokenizer cuts up, like XJ-9, is joined."""
        tokens = {}
        cut = zip(words, self.tokenizer.split(words), strict=True)
        for word, pieces in sorted(cut, key=lambda pair: -len(pair[1])):
            token = word if text.count(word) else word.lower()
            if not text.count(token) and len(pieces) == 1:
                token = pieces[0]
            elif not text.count(token) and pieces:
                text.join(pieces, token)
            tokens[word] = token
        if absent := [word for word in words if not text.count(tokens[word])]:
            raise InputError(f"not in the text: {_listed(absent)}")
        return [tokens[word] for word in words]

    def _contexts(self, text: TextIndex, tokens: list[str], limit: int, spelled: bool) -> Contexts:
        radius, limit = self.network.config.radius, at_least("max_contexts", limit, 1)
        contexts = text.contexts(tokens, self._space.index, radius=radius, limit=limit)
        shots = contexts.crop(radius).shots.tolist()
        if lone := [word for word, k in zip(contexts.spellings, shots, strict=True) if not k]:
            spelled = spelled and self.network.characters is not None
            result = "comes from its spelling alone" if spelled else "is a blind guess"
            message = f"no known word stands near {_listed(lone)}: the vector {result}"
            warnings.warn(message, stacklevel=3)
        return contexts

    def save(self, folder: PathLike) -> None:
        """Vectors from a file are saved by name and fingerprint; others go in `folder`/vectors."""
        check_destination(folder, self._source is None)
        if self._source is None:
            self.vectors.save(Path(folder) / OWN_VECTORS)
        past = self.provenance
        config = {
            "network": asdict(self.network.config),
            "objective": asdict(past.objective),
            "shots": past.shots,
            "tokenizer": self.tokenizer.settings(),
            "vectors": {"name": self._source, "fingerprint": self.fingerprint},
            "history": vars(past.history),
        }
        tensors = {
            **{f"network.{name}": value for name, value in self.network.state_dict().items()},
            **{f"baselines.{name}": value for name, value in self._space.extras.items()},
            "counts": self._space.counts,
            "trained": pack_words(sorted(past.trained)),
            "excluded": pack_words(sorted(past.excluded)),
            "replay.words": pack_words(past.replay.spellings),
            "replay.ids": past.replay.ids.int(),
            "replay.offsets": past.replay.offsets,
        }
        storage.save_folder(folder, kind=KIND, version=VERSION, config=config, tensors=tensors)

    @classmethod
    def load(
        cls,
        folder: PathLike,
        *,
        vectors: PathLike | None = None,
        device: torch.device | str = "cpu",
    ) -> "Embedder":
        """`vectors` says where the model's vectors are now, if they have moved."""
        import msgspec

        config, tensors = storage.load_folder(folder, kind=KIND, version=VERSION)
        name, fingerprint = config["vectors"]["name"], config["vectors"]["fingerprint"]
        source = open_vectors(
            vectors or name or Path(folder) / OWN_VECTORS, fingerprint=fingerprint
        )
        space = Space(source.load(), tensors["counts"], _with_prefix(tensors, "baselines."))
        network = HiCE(space.table, HiCEConfig(**config["network"]))
        network.load_state_dict(_with_prefix(tensors, "network."))
        replay = _with_prefix(tensors, "replay.")
        past = Provenance(
            Objective(**config["objective"]),
            tuple(config["shots"]),
            frozenset(unpack_words(tensors["trained"])),
            frozenset(unpack_words(tensors["excluded"])),
            Contexts(unpack_words(replay["words"]), replay["ids"].long(), replay["offsets"]),
            msgspec.convert(config["history"], History),
        )
        home = source.name if vectors or name else None
        model = cls(network.to(device), space, past, source=home, fingerprint=fingerprint)
        model.tokenizer = Tokenizer.from_settings(config["tokenizer"])
        return model


def _with_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def _listed(words: Sequence[str]) -> str:
    more = f" and {len(words) - 5:,} more" if len(words) > 5 else ""
    return ", ".join(map(repr, words[:5])) + more
