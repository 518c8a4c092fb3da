"""A trained HiCE with its vector space: what users embed with, save and load."""

import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from fastfs import storage
from fastfs.arguments import as_device, as_list, at_least, checks_types
from fastfs.errors import InputError
from fastfs.oov import pretrain, saving
from fastfs.oov.contexts import Contexts, TextIndex, offsets_of
from fastfs.oov.files import Texts, index_texts
from fastfs.oov.hice.model import HiCE
from fastfs.oov.hice.objective import Objective
from fastfs.oov.hice.targets import shown_to_ngrams
from fastfs.oov.hice.training import History
from fastfs.oov.saving import KIND, VERSION
from fastfs.oov.space import Space
from fastfs.storage import PathLike, pack_words, unpack_words
from fastfs.text import Tokenizer, Vectors, hub, open_vectors

MAX_CONTEXTS = 64
_Place = tuple[TextIndex, str]  # a text in which a word or phrase is one token, and that token


@dataclass(frozen=True)
class Explanation:
    """A word's neighbours and weighted sentences, as `Embedder.explain` describes them."""

    word: str
    neighbours: list[tuple[str, float]]
    sentences: list[tuple[float, list[tuple[str, float]]]]
    new_neighbours: list[tuple[str, float]]


@dataclass(frozen=True)
class Provenance:
    """How a model was trained: what adaptation continues from, and evaluation must avoid."""

    objective: Objective
    shots: tuple[int, int]
    trained: frozenset[str]  # targets of training or validation, in lower case
    excluded: frozenset[str]
    replay: Contexts  # source episodes, for MAML's inner steps
    history: History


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
        """The fingerprint of the vector source, as `fastfs.text.open_vectors` gives it."""
        if self._fingerprint is None:
            with tempfile.TemporaryDirectory() as folder:
                self.vectors.save(folder)
                self._fingerprint = open_vectors(folder).fingerprint
        return self._fingerprint

    @torch.no_grad()
    @checks_types
    def infer(self, contexts: Contexts, *, morphology: bool = True) -> Tensor:
        """Vectors [words, dim] on the CPU, at the length of real ones."""
        contexts = contexts if morphology else replace(contexts, spellings=[""] * len(contexts))
        size = max(1, 512 * len(contexts) // max(len(contexts.ids), 1))  # a batch stays in cache
        parts = [self.network.finished(self.network(batch)) for batch in contexts.batches(size)]
        return self._space.rescale(torch.cat(parts) if parts else self._space.table[:0])

    def new_words(
        self, texts: Texts, *, min_count: int = 1, numbers: bool = True, compounds: bool = False
    ) -> dict[str, int]:
        """The words of `texts` that have no vector, with their counts, the most frequent first.

        Those that occur fewer than `min_count` times are left out, and without `numbers` so are
        those that hold no letter. With `compounds`, IL-2 is one word and not three tokens.
        """
        text = index_texts(texts, self.tokenizer, compounds=compounds)
        return dict(Counter(self._space.new_words(text, min_count, numbers)).most_common())

    def embed(
        self,
        texts: Texts,
        words: Sequence[str] | None = None,
        *,
        morphology: bool = True,
        max_contexts: int = MAX_CONTEXTS,
        min_count: int = 1,
        numbers: bool = True,
        compounds: bool = False,
    ) -> Vectors:
        """Vectors [words, dim] for `words`, which may be phrases, or else for the `new_words`."""
        if words is not None:
            words = list(dict.fromkeys(as_list("words", words, str, "a string")))
            if min_count != 1 or not numbers:
                raise InputError(
                    "`min_count=` and `numbers=False` choose among all the new words; "
                    "leave them out, or name no words"
                )
        text = index_texts(texts, self.tokenizer, compounds=compounds)
        if words is None:
            words = list(self._space.new_words(text, min_count, numbers))
        places = self._locate(text, words)
        # The text's own tokens are gathered in one pass.
        tokens_in: dict[TextIndex, list[str]] = {text: []}
        for part, token in dict.fromkeys(places):
            tokens_in.setdefault(part, []).append(token)
        contexts = self._contexts(tokens_in, max_contexts, morphology)
        table = self.infer(contexts, morphology=morphology)
        order = ((part, token) for part, tokens in tokens_in.items() for token in tokens)
        row_of = {place: row for row, place in enumerate(order)}
        return Vectors(words, table[[row_of[place] for place in places]])

    @torch.no_grad()
    @checks_types
    def explain(
        self,
        texts: Texts,
        word: str,
        *,
        neighbours: int = 10,
        morphology: bool = True,
        max_contexts: int = MAX_CONTEXTS,
        min_count: int = 1,
        numbers: bool = True,
        compounds: bool = False,
    ) -> Explanation:
        """The known words and the `new_words` nearest to `word`, and where the model looked.

        The result's `neighbours` and `new_neighbours` list (word, cosine). Its `sentences` list
        (weight, tokens), heaviest first, where a token is (text, weight within the sentence).
        """
        radius, neighbours = self.network.config.radius, at_least("neighbours", neighbours, 0)
        whole = index_texts(texts, self.tokenizer, compounds=compounds)
        [(text, token)] = self._locate(whole, [word])
        contexts = self._contexts({text: [token]}, max_contexts, morphology)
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
        # A phrase's own parts share its sentences, so their nearness would tell nothing.
        own = {token, *word.split(), *token.split(), *self.tokenizer.split([word])[0]}
        index, nearest = self._space.index, []
        others = [new for new in self._space.new_words(whole, min_count, numbers) if new not in own]
        if others and neighbours:
            uses = whole.contexts(others, index, radius=radius, limit=max_contexts)
            inferred = Vectors(others, self.infer(uses, morphology=morphology))
            nearest = Space.counted(inferred, whole).neighbours(vector, neighbours)
        return Explanation(word, self._space.neighbours(vector, neighbours), sentences, nearest)

    @checks_types
    def to_keyed_vectors(self, inferred: Vectors | None = None) -> Any:
        """gensim's KeyedVectors of the known words, and of `inferred` ones that are new."""
        keyed = pretrain.import_gensim().KeyedVectors(self.vectors.table.shape[1])
        for part in (self.vectors, inferred):
            if part and (new := {w: row for w, row in part.index.items() if w not in keyed}):
                keyed.add_vectors(list(new), part.table[list(new.values())].numpy())
        return keyed

    def _locate(self, text: TextIndex, words: Sequence[str]) -> list[_Place]:
        places = [self._place(text, word) for word in words]
        if absent := [word for word, place in zip(words, places, strict=True) if not place]:
            raise InputError(f"not in the text: {listed(absent)}")
        return [place for place in places if place]

    def _place(self, text: TextIndex, word: str) -> _Place | None:
        """Find `word`. A run of tokens, like XJ-9, gets its own excerpt, so runs may overlap."""
        if text.count(word):
            return text, word
        lower = word.lower()
        joined = " ".join(lower.split())
        for pieces in ([lower], word.split(), lower.split(), *self.tokenizer.split([word])):
            if len(pieces) == 1 and text.count(pieces[0]):
                return text, pieces[0]
            if len(pieces) > 1 and (part := text.excerpt(pieces, joined)).count(joined):
                return part, joined
        return None

    def _contexts(self, groups: dict[TextIndex, list[str]], limit: int, spelled: bool) -> Contexts:
        radius, limit = self.network.config.radius, at_least("max_contexts", limit, 1)
        index = self._space.index
        parts = [text.contexts(groups[text], index, radius=radius, limit=limit) for text in groups]
        offsets = offsets_of(torch.cat([part.shots for part in parts]))
        words = [word for part in parts for word in part.spellings]
        contexts = Contexts(words, torch.cat([part.ids for part in parts]), offsets)
        shots = contexts.crop(radius).shots.tolist()
        if lone := [word for word, k in zip(words, shots, strict=True) if not k]:
            spelled = spelled and self.network.spells
            result = "comes from its spelling alone" if spelled else "is a blind guess"
            message = f"no known word stands near {listed(lone)}: the vector {result}"
            warnings.warn(message, stacklevel=3)
        return contexts

    def save(self, folder: PathLike) -> None:
        """Writes the model to `folder`.

        Vectors from a file are saved by name and fingerprint, and others go in `folder/vectors`.
        """
        own, past = self._source is None, self.provenance
        saving.check_destination(folder, own)
        origin, tokenizer = saving.Origin(self._source, self.fingerprint), self.tokenizer.settings()
        config = saving.Config(
            self.network.config, past.objective, past.shots, tokenizer, origin, past.history
        )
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
        with saving.with_vectors(folder, self.vectors, self.fingerprint) if own else nullcontext():
            storage.save_folder(
                folder, kind=KIND, version=VERSION, config=asdict(config), tensors=tensors
            )

    @classmethod
    @checks_types
    def load(
        cls,
        folder: PathLike,
        *,
        vectors: PathLike | None = None,
        device: torch.device | str = "cpu",
    ) -> "Embedder":
        """The model saved in `folder`. `vectors` says where its vectors are, if they have moved."""
        device, (config, tensors) = as_device(device), saving.read_folder(folder)
        named, fingerprint = vectors or config.vectors.name, config.vectors.fingerprint
        source = open_vectors(
            named or saving.own_vectors(folder, fingerprint), fingerprint=fingerprint
        )
        known = source.load()
        with saving.blamed_on(folder):
            if len(tensors["counts"]) != len(known):
                raise ValueError(f"it was trained with other vectors than {source.name}")
            space = Space(known, tensors["counts"], _with_prefix(tensors, "baselines."))
            excluded = frozenset(unpack_words(tensors["excluded"]))
            words = shown_to_ngrams(known.words, excluded) if config.network.ngrams else None
            network = HiCE(space.table, config.network, words=words)
            network.load_state_dict(_with_prefix(tensors, "network."))
            replay = _with_prefix(tensors, "replay.")
            past = Provenance(
                config.objective,
                config.shots,
                frozenset(unpack_words(tensors["trained"])),
                excluded,
                Contexts(unpack_words(replay["words"]), replay["ids"].long(), replay["offsets"]),
                config.history,
            )
            tokenizer = Tokenizer.from_settings(config.tokenizer)
        home = hub.place_of(source.identity()) if named else None
        model = cls(network.to(device), space, past, source=home, fingerprint=fingerprint)
        model.tokenizer = tokenizer
        return model


def _with_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def listed(words: Sequence[str]) -> str:
    more = f" and {len(words) - 5:,} more" if len(words) > 5 else ""
    return ", ".join(map(repr, words[:5])) + more
