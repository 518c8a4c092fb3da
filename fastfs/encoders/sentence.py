"""Texts to vectors with a sentence model from the Hugging Face hub or a folder."""

import copy
import hashlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.arguments import as_device, as_list, checks_types
from fastfs.encoders import windows
from fastfs.encoders.base import Encoder
from fastfs.encoders.folders import ModelFolder, find_model, model_files
from fastfs.encoders.library import LibraryModel
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json
from fastfs.ops.forking import fork_safe_lock
from fastfs.storage import PathLike
from fastfs.text import hub

if TYPE_CHECKING:
    from fastfs.encoders.native.model import NativeModel

DEFAULT_SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CHARS_A_TOKEN = 32  # a text of up to this many for each token that is read is tokenised whole
_CHOICES = {"precision": ("auto", "float32", "int8"), "long": ("truncate", "mean")}
# What a record means where it is silent.
_PLAIN = {"precision": "float32", "prompt": None, "long": "truncate"}
_CHARS_A_CALL = 2**18  # a tokenizer cannot be interrupted, and takes under a second for these
_WINDOWS_A_CALL = 256
_EMPTY_PROMPTS = ("query", "document")  # sentence-transformers gives every model these names
# The model was trained with this before each text, but its files do not say so.
_CLASSIFIER_PROMPTS = {"e5-small-v2": "query: "}
_COUNTING = fork_safe_lock()


class Int8Unavailable(InputError):
    """int8 was asked of a model that runs only through sentence-transformers."""


class SentenceEncoder(Encoder):
    """Turns texts into the vectors of a sentence-transformers model. See docs/data.md.

    - `model` is a hub name or a folder. A model that is cached, or in a folder, needs no network.
    - `precision` is `"float32"`, `"int8"`, or `"auto"` for int8 where it is faster and stays close
      to float32.
    - `device` is where the vectors are made and put. int8 is always computed on the CPU.
    - `prompt` is the name of one of the model's prompts, or else the text to put before each text.
    - `long` says whether a text of over `max_tokens` tokens is cut (`"truncate"`), or gets the
      `"mean"` of its windows.

    An encoder has the model's `name` and `max_tokens`, the `precision` that was chosen, and a count
    of the texts `truncated` so far. Its `fingerprint` covers the model's files, the precision, the
    prompt and `long`.
    """

    @checks_types
    def __init__(
        self,
        model: PathLike | ModelFolder = DEFAULT_SENTENCE_MODEL,
        *,
        precision: str = "auto",
        device: torch.device | str = "cpu",
        prompt: str | None = None,
        long: str = "truncate",
    ) -> None:
        check_choice("precision", precision)
        check_choice("long", long)
        device = as_device(device)
        folder = model if isinstance(model, ModelFolder) else find_model(model)
        opened, self._fallback = _open(folder, precision, device)
        self._set_up(opened, folder, prompt, long, device)

    def _set_up(
        self,
        model: "NativeModel | LibraryModel",
        folder: ModelFolder,
        prompt: str | None,
        long: str,
        device: torch.device,
    ) -> None:
        """`folder` gives the identity of `model`, which is already open."""
        self.model, self.device = model, device
        self.name, self.max_tokens, self.truncated = folder.name, model.max_tokens, 0
        self.precision, self.prompt, self.long = model.precision, prompt, long
        self._check_vocabulary()
        self._prefix = prompt_text(self.model, prompt)
        room = self.max_tokens - self.model.lengths([self._prefix])[0]
        if room < 1:
            raise InputError(
                f"{self.name} reads {self.max_tokens} tokens, and the prompt leaves none of them "
                "for the text; give a shorter `prompt=`"
            )
        # Models are trained on texts well under their limit. A window that starts inside a word
        # also has a few more tokens alone than it had in its text.
        self._window = max(1, min(self.max_tokens // 2, room * 3 // 4))
        self._folder = folder
        self._identify()

    def _identify(self) -> None:
        folder = self._folder
        chosen = {"precision": self.precision, "prompt": self.prompt, "long": self.long}
        settings = {key: value for key, value in chosen.items() if value != _PLAIN[key]}
        self.fingerprint = folder.fingerprint
        details: dict[str, Any] = folder.identity_details | {"precision": self.precision}
        if settings:
            self.fingerprint = fingerprint_json([folder.fingerprint, settings])
            details |= settings | {"files": folder.fingerprint}
        self.identity_details = details

    def __repr__(self) -> str:
        return f"<SentenceEncoder {self.name}, {self.precision}, on {self.runs_on}>"

    @property
    def runs_on(self) -> str:
        """Such as "native (avx512 vnni)", or "sentence-transformers" and the reason."""
        if not isinstance(self.model, LibraryModel):
            return f"native ({self.model.kernel})"
        return f"sentence-transformers ({self._fallback})"

    @cached_property
    def dim(self) -> int:
        """The length of a text's vector."""
        return self.model.encode([])[0].shape[1]

    def _old_fingerprint(self) -> str | None:
        """What the oldest saved models record, a hash of the weights alone."""
        if "files" in self.identity_details:
            return None
        arrays = (weight.detach().cpu().contiguous().numpy() for weight in self.model.parameters())
        return fingerprint_json(sorted(hashlib.sha256(each.data).hexdigest() for each in arrays))

    def encode(self, texts: Iterable[str]) -> Tensor:
        """The texts' vectors [texts, dim] in float32, on the encoder's device."""
        given = as_list("texts", texts, str, "a string")
        rows = {text: row for row, text in enumerate(dict.fromkeys(given))}
        parts, cut = [], []
        for batch, starts in self._batches(rows):
            vectors, flags = self.model.encode(starts, self._prefix, skip_cut=self.long == "mean")
            if self.long == "mean" and any(flags):
                vectors, flags = self._with_long_texts(batch, vectors, flags)
            parts.append(vectors)
            cut += flags
        order = [rows[text] for text in given]
        self._report(sum(cut[row] for row in order))
        distinct = torch.cat(parts).to(self.device)
        return distinct if len(rows) == len(given) else distinct[order]

    def with_long(self, long: str) -> "SentenceEncoder":
        if long == self.long:
            return self
        other = copy.copy(self)  # it shares the model
        other.long, other.truncated = long, 0
        other._identify()
        return other

    def knows_a_piece(self, texts: list[str]) -> list[bool]:
        if (pieces := self.model.tokenizer) is None:
            return [True] * len(texts)
        starts = list(map(self._start, texts))
        ids = [each.ids for each in pieces.encode_batch_fast(starts, add_special_tokens=False)]
        unknown = pieces.token_to_id(getattr(pieces.model, "unk_token", None) or "")
        known = [[piece for piece in row if piece != unknown] for row in ids]
        return [bool(text.strip()) for text in pieces.decode_batch(known)]

    def saved_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return {"kind": "sentences", **self.identity(), "max_tokens": self.max_tokens}, {}

    def as_options(self) -> dict[str, Any]:
        place = str(self.bundled_in or self.name)
        if self.prompt != classifier_prompt(place):
            return {"encoder": self, "long": self.long}
        return {"encoder": place, "precision": self.precision, "long": self.long}

    def files(self) -> dict[str, Path]:
        folder = self.find_again().path
        return {path.relative_to(folder).as_posix(): path for path in model_files(folder)}

    def find_again(self) -> ModelFolder:
        """Internal: the model's folder, whose files must still be those that it was opened from."""
        wanted = self.identity_details.get("files", self.fingerprint)
        found = find_model(self.bundled_in or hub.place_of(self.identity()), fingerprint=wanted)
        if found.fingerprint != wanted:
            raise InputError(
                f"the files of {found.name} have changed since it was opened; fit again"
            )
        return found

    def openings(self, texts: list[str], most: int) -> tuple[list[str], list[int]]:
        """Internal: the texts cut to `most` tokens, and their lengths as the model reads them."""
        most, starts, pieces = min(most, self._window), [], self.model.uncut
        assert pieces is not None
        for text in texts:
            start = windows.whole_characters(text[: CHARS_A_TOKEN * most])
            offsets = pieces.encode(start, add_special_tokens=False).offsets
            starts.append(start[: offsets[most][0]] if len(offsets) > most else start)
        return starts, self.model.lengths([self._prefix + each for each in starts])

    def _batches(self, texts: Iterable[str]) -> Iterator[tuple[list[str], list[str]]]:
        """Some texts at a time, and the `_start` of each."""
        batch: list[str] = []
        starts: list[str] = []
        size = 0
        for text in texts:
            if size >= _CHARS_A_CALL:
                yield batch, starts
                batch, starts, size = [], [], 0
            batch.append(text)
            starts.append(start := self._start(text))
            size += 32 + len(start)
        yield batch, starts

    def _start(self, text: str) -> str:
        """As much of the text as decides the tokens that the model reads."""
        if (
            len(text) <= CHARS_A_TOKEN * self.max_tokens
            or self.model.uncut is None
            or (self.model.keeps_end and self.long == "truncate")
        ):
            return windows.whole_characters(text)
        return windows.start(self.model.uncut, text, self.max_tokens)

    def _with_long_texts(
        self, texts: list[str], fitting: Tensor, long: list[bool]
    ) -> tuple[Tensor, list[bool]]:
        """The `fitting` texts' vectors, and between them the mean of each long text's windows.

        The flags say which texts had a window that was still cut.
        """
        found = (
            (row, window)
            for row, text in enumerate(texts)
            if long[row]
            for window in windows.split(self.model.uncut, text, self._window)
        )
        sums = torch.zeros(len(texts), fitting.shape[1], dtype=torch.float64, device="cpu")
        norms = sums.new_zeros(len(texts), 1)
        counts, cut = [0] * len(texts), [False] * len(texts)
        while batch := list(islice(found, _WINDOWS_A_CALL)):
            vectors, flags = self.model.encode([window for _, window in batch], self._prefix)
            for (row, _), vector, flag in zip(batch, vectors.cpu(), flags, strict=True):
                sums[row] += vector
                norms[row] += vector.norm()
                counts[row] += 1
                cut[row] |= flag
        divisors = sums.new_tensor(counts).clamp(min=1)[:, None]
        means = sums / divisors
        if self.model.normalises:  # what `truncate_dim` leaves of a unit vector is shorter
            means = F.normalize(means, dim=1) * (norms / divisors if self.model.cuts_vectors else 1)
        means = means.to(fitting)
        means[[row for row, each in enumerate(long) if not each]] = fitting
        return means, cut

    def _report(self, cut: int, advice: str = '; `long="mean"` reads all') -> None:
        with _COUNTING:
            first, self.truncated = cut and not self.truncated, self.truncated + cut
        if first:
            logging.getLogger("fastfs").warning(
                "the encoder reads only the first %d tokens of a text, and some are longer%s",
                self.max_tokens,
                advice,
            )

    def _check_vocabulary(self) -> None:
        if (pieces := self.model.tokenizer) is None:
            return
        # With no file to read, transformers makes up a tokenizer of special tokens alone.
        start = range(min(pieces.get_vocab_size(with_added_tokens=False), 4096))
        if not any(map(str.isalnum, pieces.decode(list(start)))):
            raise InputError(f"{self.name} has no vocabulary: its tokenizer's files are missing")


def prompt_text(model: "NativeModel | LibraryModel", prompt: str | None) -> str:
    """What goes before each text: the model's default, its prompt of that name, or `prompt`."""
    if prompt is None:
        return model.default_prompt or ""
    named = dict.fromkeys(_EMPTY_PROMPTS, "") | model.prompts
    return windows.whole_characters(named.get(prompt, prompt) or "")


def short_name(model: PathLike) -> str:
    """The last part of a model's hub name or folder, without any revision."""
    return Path(model).name.partition("@")[0]


def classifier_prompt(model: PathLike) -> str | None:
    """The prompt that a classifier gives the model with this hub name or folder."""
    return _CLASSIFIER_PROMPTS.get(short_name(model))


def settings_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that open an encoder as it was when its `identity` was recorded."""
    return {key: record.get(key, plain) for key, plain in _PLAIN.items()}


def _open(
    folder: ModelFolder, precision: str, device: torch.device
) -> tuple["NativeModel | LibraryModel", str]:
    """The model, and any reason why it is not native."""
    from fastfs.encoders.native.model import NativeModel
    from fastfs.encoders.native.settings import Unsupported

    try:
        return NativeModel(folder.path, precision, device), ""
    except Unsupported as error:
        reason = str(error)
    if precision == "int8":
        raise Int8Unavailable(
            f'{folder.name} cannot run in int8, as {reason}; give `precision="float32"`'
        )
    return LibraryModel(folder, device), reason


def check_choice(name: str, value: str) -> None:
    if value not in (choices := _CHOICES[name]):
        raise InputError(f"`{name}=` must be {' or '.join(choices)}, not {value!r}")
