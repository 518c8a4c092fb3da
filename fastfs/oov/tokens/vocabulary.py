"""The tokenizer's side: which words become tokens, and how they are matched and decoded."""

import copy
import inspect
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from fastfs.encoders.windows import uncut
from fastfs.errors import InputError
from fastfs.oov.embedder import listed
from fastfs.oov.tokens.weights import assign

# Ways to match an added token, the least intrusive first. Where pieces carry the space before them,
# the token has to take it too; a normalizer that marks the start of every stretch must not see it.
_MATCHING = (
    {"normalized": True},
    {"normalized": True, "lstrip": True},
    {"normalized": False, "lstrip": True, "rstrip": True},
)
_BARRIER = "\ufdd0"  # a noncharacter, which Unicode keeps for a program's own use


@dataclass(frozen=True)
class Extension:
    """What adding some words to a tokenizer would do, worked out on copies of its backend."""

    before: Any
    after: Any
    tokens: list[Any]  # AddedTokens
    new: dict[str, int]  # each token's spelling and id
    ids: dict[str, int]  # of every word as it was given, new or not
    decoder: Any  # None if the tokenizer's own will do

    def pieces(self, word: str) -> list[int]:
        """The ids that the word has within a sentence, before the change."""
        return _pieces(self.before, word)

    def opening(self) -> list[int]:
        """The special tokens that begin every text."""
        found = self.before.encode("a")
        return found.ids[: found.special_tokens_mask.index(0)]

    def whole_words(self) -> dict[int, str]:
        """The old tokens that begin a word and hold a letter, in the order of their ids.

        A vocabulary that marks no beginnings gives all its ordinary tokens.
        """
        added = self.before.get_added_tokens_decoder()
        ids = sorted(set(self.before.get_vocab().values()) - added.keys())
        spelled = dict(zip(ids, _decoded(self.before, ids), strict=True))
        words = {row: text[1:] for row, text in spelled.items() if text.startswith(" ")}
        return {row: word for row, word in words.items() if any(map(str.isalpha, word))} or spelled


def plan(tokenizer: Any, words: Sequence[str]) -> Extension:
    before = _without_gaps(uncut(tokenizer.backend_tokenizer))
    for matching in _MATCHING:
        spelled = _spellings(before, words, matching["normalized"])
        old = {word: _present(before, spelling) for word, spelling in spelled.items()}
        new = list(dict.fromkeys(spelled[word] for word in words if old[word] is None))
        after, tokens = _with_tokens(before, new, matching)
        if not (failed := [word for word in new if not _stands_alone(before, after, word)]):
            break
    else:
        raise InputError(f"this tokenizer cannot keep {failed[0]!r} as one token")
    new_ids = {word: after.token_to_id(word) for word in new}
    ids = {word: new_ids[spelled[word]] if row is None else row for word, row in old.items()}
    if split := [word for word, row in ids.items() if row not in _pieces(after, word)]:
        raise InputError(
            f"this tokenizer cannot make one token of {listed(split)}, because a piece of longer "
            "words is spelled the same; leave that out of the words"
        )
    return Extension(before, after, tokens, new_ids, ids, _decoder(after, new))


def extend(tokenizer: Any, extension: Extension, undo: ExitStack) -> None:
    """Carry out the plan. `undo` learns how to take it back."""
    backend = _without_gaps(tokenizer.backend_tokenizer)  # a copy, as it cannot forget a token
    backend.encode_special_tokens = tokenizer.backend_tokenizer.encode_special_tokens
    assign(tokenizer, "_tokenizer", backend, undo)
    tokenizer.add_tokens(extension.tokens)
    if extension.decoder is not None:
        backend.decoder = extension.decoder
        if only_builds(tokenizer):
            _keep_line_breaks(backend, extension)
            _generalise(tokenizer, undo)


def check(tokenizer: Any, ids: dict[str, int]) -> None:
    """Raise unless the extended tokenizer gives each word its id."""
    for word, row in ids.items():
        if row not in tokenizer.encode(f"a {word} a", add_special_tokens=False):
            raise InputError(f"this tokenizer cannot keep {word!r} as one token")


def _without_gaps(backend: Any) -> Any:
    """A copy in which every id has a token, since a new token's id is the number of tokens.

    A vocabulary file that repeats a line leaves such a gap. Nothing spells the fillers.
    """
    used = set(backend.get_vocab().values())
    if len(used) > max(used):
        return copy.deepcopy(backend)
    state = json.loads(backend.to_str())
    named = {row: token for token, row in backend.get_vocab().items()}
    state["model"]["vocab"] = {
        named.get(row, f"{_BARRIER}{row}"): row for row in range(max(used) + 1)
    }
    return backend.from_str(json.dumps(state))


def _ids(backend: Any, text: str) -> list[int]:
    return backend.encode(text, add_special_tokens=False).ids


def _pieces(backend: Any, word: str) -> list[int]:
    return _ids(backend, f"a {word}")[len(_ids(backend, "a")) :]


def _decoded(backend: Any, ids: list[int]) -> list[str]:
    """Each token's text after another word, with any space that it brings."""
    left = _ids(backend, "a")
    runs = [left, *([*left, each] for each in ids)]
    first, *texts = backend.decode_batch(runs, skip_special_tokens=False)
    return [text.removeprefix(first) for text in texts]


def _spellings(backend: Any, words: Sequence[str], normalized: bool) -> dict[str, str]:
    """Words that the tokenizer cannot tell apart, as by case, share a spelling."""
    shared: dict[str, str] = {}
    found = {}
    for word in words:
        plain = " ".join(word.split())
        known = backend.token_to_id(word) is not None
        read = _normalized(backend, plain) if normalized and not known else plain
        if not (spelling := " ".join(read.split())):
            raise InputError(f"the tokenizer reads nothing in the word {word!r}")
        # The token is normalized in its turn, and BERT would space Han characters a second time.
        stable = read == plain or _normalized(backend, spelling) == read
        found[word] = shared.setdefault(read, spelling if stable else plain)
    return found


def _normalized(backend: Any, text: str) -> str:
    return text if backend.normalizer is None else backend.normalizer.normalize_str(text)


def _present(backend: Any, word: str) -> int | None:
    """The id of a word that is a token already.

    So is one that is spelled like a piece: added, it would be given that piece's id and row.
    """
    ids = _pieces(backend, word)
    if len(ids) == 1 and _decoded(backend, ids)[0].strip() == word:
        return ids[0]
    return backend.token_to_id(word)


def _with_tokens(backend: Any, words: list[str], matching: dict[str, bool]) -> tuple[Any, list]:
    from tokenizers import AddedToken

    def spaced(word: str) -> bool:
        """Whether the normalizer sets it apart, so that it is a whole word wherever it stands."""
        read = _normalized(backend, word)
        return matching["normalized"] and read.startswith(" ") and read.endswith(" ")

    tokens = [AddedToken(word, single_word=not spaced(word), **matching) for word in words]
    backend = copy.deepcopy(backend)
    backend.add_tokens(tokens)
    return backend, tokens


def _stands_alone(before: Any, after: Any, word: str) -> bool:
    """Whether the word is one token between two others, which are split as they were."""
    wanted = [*_ids(before, "a"), after.token_to_id(word), *_pieces(before, "a")]
    return _ids(after, f"a {word} a") == wanted


def _decoder(backend: Any, words: list[str]) -> Any:
    """A decoder that gives back the space which new tokens take, if the backend's does not."""
    from tokenizers import Regex, decoders

    if not words or backend.decoder is None:
        return None
    if _decoded(backend, [backend.token_to_id(words[0])])[0].startswith(" "):
        return None
    # Before a real space, a byte-level decoder also leaves letters such as é as they are.
    space = "▁" if backend.decoder.decode(["a", "▁a"]).strip() == "a a" else " "
    start = Regex(rf"\A(?={_any_of(words)}\z)")
    return decoders.Sequence([decoders.Replace(start, space), backend.decoder])


def _keep_line_breaks(backend: Any, extension: Extension) -> None:
    """Let a new token take one space at most, where it would take all the white space before it.

    The normalizer puts a barrier in its way, and the pre-tokenizer removes that again.
    """
    from tokenizers import Regex, normalizers, pre_tokenizers

    word, before = next(iter(extension.new)), extension.before
    if not extension.tokens[0].normalized or _ids(before, "a\na") == _ids(before, "a a"):
        return  # the barrier would come too late, or the model never sees a line break
    ahead = rf"{_any_of(extension.new)}(?!\w)"
    put = normalizers.Replace(Regex(rf"(?<=\s)(?= {ahead})|(?<=[^\S ])(?={ahead})"), _BARRIER)
    remove = pre_tokenizers.Split(Regex(rf"(?<!\S){_BARRIER}"), "removed")
    first, then = backend.normalizer, backend.pre_tokenizer
    backend.normalizer = put if first is None else normalizers.Sequence([first, put])
    backend.pre_tokenizer = remove if then is None else pre_tokenizers.Sequence([remove, then])
    if _ids(backend, f"a\n{word}") != [*_ids(before, "a\n"), extension.new[word]]:
        backend.normalizer, backend.pre_tokenizer = first, then


def _any_of(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, words))})"


def only_builds(tokenizer: Any) -> bool:
    """Whether its class, like GPT2Tokenizer, does nothing of its own but build the backend."""
    from transformers import PreTrainedTokenizerFast

    kinds = type(tokenizer).__mro__
    members = (
        m for kind in kinds[: kinds.index(PreTrainedTokenizerFast)] for m in vars(kind).items()
    )
    own = {name for name, m in members if inspect.isroutine(m) or isinstance(m, property)}
    return own <= {"__init__"}


def _generalise(tokenizer: Any, undo: ExitStack) -> None:
    """Give it the general class, the one that keeps a saved decoder when it loads."""
    from transformers import PreTrainedTokenizerFast

    kept = ("model_input_names", "padding_side", "truncation_side")  # the class may hold these
    settings = {name: getattr(tokenizer, name) for name in kept}
    changes = {**settings, "init_kwargs": tokenizer.init_kwargs | settings}
    for name, value in {**changes, "__class__": PreTrainedTokenizerFast}.items():
        assign(tokenizer, name, value, undo)
