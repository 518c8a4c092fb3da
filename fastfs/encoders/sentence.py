"""Texts to vectors with a sentence model from the Hugging Face hub or a folder."""

import hashlib
import logging
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.arguments import as_device, as_list, check_path, check_type
from fastfs.encoders import windows
from fastfs.encoders.folders import ModelFolder, find_model
from fastfs.encoders.library import LibraryModel
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json
from fastfs.storage import PathLike

if TYPE_CHECKING:
    from fastfs.encoders.native.model import NativeModel

DEFAULT_SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# A tokenizer reads a whole text before it cuts it, so texts are first cut to this many
# characters for each token that the model reads.
CHARS_A_TOKEN = 32
# What a record means where it is silent, as all those of fastfs 0.1.0 are.
_PLAIN = {"precision": "float32", "prompt": None, "long": "truncate"}
_CHARS_A_CALL = 2**18  # a tokenizer cannot be interrupted, and takes under a second for these
_COUNTING = threading.Lock()


class SentenceEncoder:
    """Turns texts into the vectors of a sentence-transformers model. See docs/encoder.md.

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

    def __init__(
        self,
        model: PathLike | ModelFolder = DEFAULT_SENTENCE_MODEL,
        *,
        precision: str = "auto",
        device: torch.device | str = "cpu",
        prompt: str | None = None,
        long: str = "truncate",
    ) -> None:
        _check_choice("precision", precision, "auto", "float32", "int8")
        _check_choice("long", long, "truncate", "mean")
        check_type("`prompt=`", prompt, str | None, "a string")
        self.device = as_device(device)
        if not isinstance(model, ModelFolder):
            check_path("the model", model)
            model = find_model(model)
        self.model, self._fallback = _open(model, precision, self.device)
        self.name, self.max_tokens, self.truncated = model.name, self.model.max_tokens, 0
        self.precision, self.prompt, self.long = self.model.precision, prompt, long
        prefix = (
            self.model.default_prompt if prompt is None else self.model.prompts.get(prompt, prompt)
        )
        self._prefix: str = prefix or ""
        self._check_tokenizer()

        settings = {
            key: getattr(self, key) for key, plain in _PLAIN.items() if getattr(self, key) != plain
        }
        self.fingerprint = model.fingerprint
        self.identity_details = model.identity_details | {"precision": self.precision}
        if settings:
            self.fingerprint = fingerprint_json([model.fingerprint, settings])
            self.identity_details |= settings | {"files": model.fingerprint}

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

    @cached_property
    def former_fingerprint(self) -> str | None:
        """Internal: what fastfs 0.1.0 recorded, a hash of the weights alone."""
        if "files" in self.identity_details:
            return None
        arrays = (weight.detach().cpu().contiguous().numpy() for weight in self.model.parameters())
        return fingerprint_json(sorted(hashlib.sha256(each.data).hexdigest() for each in arrays))

    def encode(self, texts: Iterable[str]) -> Tensor:
        """The texts' vectors [texts, dim] in float32, on the encoder's device."""
        given = as_list("texts", texts, str, "a string")
        rows = {text: row for row, text in enumerate(dict.fromkeys(given))}
        read = self._mean_of_windows if self.long == "mean" else self._start
        parts, cut = [], []
        for batch in self._batches(rows):
            vectors, flags = read(batch)
            parts.append(vectors)
            cut += flags
        order = [rows[text] for text in given]
        self._report(sum(cut[row] for row in order))
        distinct = torch.cat(parts).to(self.device)
        return distinct if len(rows) == len(given) else distinct[order]

    def knows_a_piece(self, texts: list[str]) -> list[bool]:
        """Internal: False for a text of unknown pieces alone, whose vector says nothing of it."""
        if (pieces := self.model.tokenizer) is None:
            return [True] * len(texts)
        cut = [_whole_characters(text[: CHARS_A_TOKEN * self.max_tokens]) for text in texts]
        ids = [each.ids for each in pieces.encode_batch_fast(cut, add_special_tokens=False)]
        unknown = pieces.token_to_id(getattr(pieces.model, "unk_token", None) or "")
        known = [[piece for piece in row if piece != unknown] for row in ids]
        return [bool(text.strip()) for text in pieces.decode_batch(known)]

    def _batches(self, texts: Iterable[str]) -> Iterator[list[str]]:
        batch: list[str] = []
        size = 0
        for text in texts:
            if size >= _CHARS_A_CALL:
                yield batch
                batch, size = [], 0
            batch.append(text)
            size += 32 + (
                len(text)
                if self.long == "mean"
                else min(len(text), CHARS_A_TOKEN * self.max_tokens)
            )
        yield batch

    def _start(self, texts: list[str]) -> tuple[Tensor, list[bool]]:
        most = CHARS_A_TOKEN * self.max_tokens
        vectors, cut = self.model.encode(
            [_whole_characters(text[:most]) for text in texts], self._prefix
        )
        return vectors, [each or len(text) > most for each, text in zip(cut, texts, strict=True)]

    def _mean_of_windows(self, texts: list[str]) -> tuple[Tensor, list[bool]]:
        """Windows are half as long as the model reads, since it is trained on shorter texts."""
        texts = list(map(_whole_characters, texts))
        parts = [[text] for text in texts]
        long = windows.too_long(
            self._uncut, [self._prefix + text for text in texts], self.max_tokens
        )
        found = windows.split(
            self._uncut, [texts[row] for row in long], max(1, self.max_tokens // 2)
        )
        for row, each in zip(long, found, strict=True):
            parts[row] = each
        vectors, _ = self.model.encode([window for each in parts for window in each], self._prefix)
        means = vectors[: len(texts)].clone()
        for row, own in enumerate(vectors.split(list(map(len, parts))) if texts else ()):
            mean = own.mean(0)
            means[row] = (
                F.normalize(mean, dim=0) if len(own) > 1 and self.model.normalises else mean
            )
        return means, [False] * len(texts)

    @cached_property
    def _uncut(self) -> Any:
        return windows.uncut(self.model.tokenizer)

    def _report(self, cut: int) -> None:
        with _COUNTING:
            first, self.truncated = cut and not self.truncated, self.truncated + cut
        if first:
            logging.getLogger("fastfs").warning(
                "the encoder reads only the first %d tokens of a text, and some are longer; "
                '`long="mean"` reads all',
                self.max_tokens,
            )

    def _check_tokenizer(self) -> None:
        if (pieces := self.model.tokenizer) is None:
            if self.long == "mean":
                raise InputError(f'`long="mean"` needs a tokenizer.json, and {self.name} has none')
            return
        # With no file to read, transformers makes up a tokenizer of special tokens alone.
        start = range(min(pieces.get_vocab_size(with_added_tokens=False), 4096))
        if not any(map(str.isalnum, pieces.decode(list(start)))):
            raise InputError(f"{self.name} has no vocabulary: its tokenizer's files are missing")


def settings_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that open an encoder as it was when its `identity` was recorded."""
    return {key: record.get(key, plain) for key, plain in _PLAIN.items()}


def _open(
    folder: ModelFolder, precision: str, device: torch.device
) -> tuple["NativeModel | LibraryModel", str]:
    """The model, and any reason why it is not native. int8 runs on the CPU for every device."""
    reason = f"the device is {device}"
    if device.type == "cpu" or precision == "int8":
        from fastfs.encoders.native.folder import Unsupported
        from fastfs.encoders.native.model import NativeModel

        try:
            return NativeModel(folder.path, precision), ""
        except Unsupported as error:
            reason = str(error)
    if precision == "int8":
        raise InputError(
            f'{folder.name} cannot run in int8, as {reason}; give `precision="float32"`'
        )
    return LibraryModel(folder, device), reason


def _check_choice(name: str, value: Any, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"`{name}=` must be {' or '.join(choices)}, not {value!r}")


def _whole_characters(text: str) -> str:
    """A tokenizer refuses half of a surrogate pair, so each becomes a question mark."""
    return text if text.isascii() else text.encode(errors="replace").decode()
