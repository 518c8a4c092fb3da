"""Where vectors come from: a vector file, a folder of vectors.npy, or a model's token table."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastfs.arguments import as_list, checks_types
from fastfs.errors import InputError
from fastfs.fingerprints import Identified, fingerprint_files, fingerprint_json
from fastfs.storage import PathLike
from fastfs.text import hub
from fastfs.text.streams import read_lines
from fastfs.text.tables.columns import log
from fastfs.text.tokenizer import Tokenizer
from fastfs.text.vectors.table import TABLE_FILE, VOCABULARY_FILE, Vectors, all_end_in_space
from fastfs.text.vectors.word2vec import VectorFile


class VectorSource(Identified, ABC):
    """Word vectors on disk, as `open_vectors` gives them.

    It has the vectors' length `dim`, the `tokenizer` that suits them, and a `name` by which
    `open_vectors` finds them again.
    """

    dim: int
    tokenizer: Tokenizer
    _files: list[Path]

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        """A hash that tells these vectors from others.

        See docs/data.md#saved-models for its limits.
        """
        return fingerprint_files(self._files)

    def lookup(self, words: Sequence[str]) -> tuple[Tensor, Tensor]:
        """The words' float32 vectors [words, dim], and a bool [words] that says which are known.

        A word that is missing as spelled takes the first entry that differs only in letter case.
        Other unknown words get zeros.
        """
        words = as_list("words", words, str, "a string")
        known, rows = self._find(words)
        table = torch.zeros(len(words), self.dim, dtype=torch.float32, device="cpu")
        mask = torch.from_numpy(np.array(known, dtype=bool))
        table[mask] = rows
        return table, mask

    @abstractmethod
    def load(self) -> Vectors:
        """Reads every word and its vector into memory, as `Vectors`."""

    @abstractmethod
    def _find(self, words: Sequence[str]) -> tuple[list[bool], Tensor]:
        """Whether each word is known, and the known words' rows [known, dim]."""


@checks_types
def open_vectors(source: PathLike, *, fingerprint: str | None = None) -> VectorSource:
    """The `VectorSource` of a file, a folder or a hub model's name. No vectors are read yet.

    If `fingerprint` is given, a source with another one is refused.
    """
    path, name = Path(source), os.fspath(source)
    opened: VectorSource
    if os.path.isfile(path):
        path = path.absolute()
        opened = _FolderSource(path.parent) if path.name == TABLE_FILE else _FileSource(path)
    elif os.path.isfile(path / TABLE_FILE):
        opened = _FolderSource(path.absolute())
    elif os.path.isfile(path / hub.TOKENIZER_FILE):
        opened = _ModelSource(str(path.absolute()), fingerprint)
    elif os.path.isdir(path):
        raise InputError(
            f"{name} holds no vectors: it needs {TABLE_FILE} with {VOCABULARY_FILE}, "
            f"or a model's {hub.TOKENIZER_FILE} with its safetensors"
        )
    elif hub.is_model_name(name):
        opened = _ModelSource(name, fingerprint)
    else:
        raise InputError(f"no vectors at {name}: no such file or folder; give `vectors=`")
    if fingerprint is not None and opened.fingerprint != fingerprint:
        raise InputError(
            f"{name} are not the vectors that the model was trained with: their fingerprint is "
            f"{opened.fingerprint}, not {fingerprint}; give the original ones with `vectors=`"
        )
    return opened


class _Spellings:
    """Finds a word's first place in a list: as it is spelled, or else in any letter case."""

    def __init__(self, words: Sequence[str]) -> None:
        places = range(len(words))[::-1]  # backwards, so that the first of equal words wins
        self._exact = dict(zip(reversed(words), places, strict=True))
        self._any_case = dict(zip(map(str.lower, reversed(words)), places, strict=True))

    def find(self, words: Sequence[str]) -> tuple[list[bool], list[int]]:
        """Give whether each word is in the list, and the places of those that are."""
        places = [self._exact.get(word, self._any_case.get(word.lower())) for word in words]
        return [at is not None for at in places], [at for at in places if at is not None]


class _FileSource(VectorSource):
    def __init__(self, path: Path) -> None:
        self._file = VectorFile(path)
        self.name, self.dim, self._files = str(path), self._file.dim, [path]
        self.tokenizer = Tokenizer()

    def load(self) -> Vectors:
        words, data = [], bytearray()  # grows in place; the header's count is not trusted
        for row in self._file.rows():
            words.append(row[1])
            data += self._file.parse(row).tobytes()
        spelled = set(words)
        words = [word if (bare := _bare(word)) in spelled else bare for word in words]
        return Vectors(words, np.frombuffer(data, np.float32).reshape(-1, self.dim))

    def _find(self, words: Sequence[str]) -> tuple[list[bool], Tensor]:
        wanted = {word.lower() for word in words}
        rows = [
            row
            for row in self._file.rows(words)
            if row[1].lower() in wanted or _bare(row[1]).lower() in wanted
        ]
        spelled = [word for _, word, _ in rows]
        known, places = _Spellings([*spelled, *map(_bare, spelled)]).find(words)
        table = np.array([self._file.parse(rows[at % len(rows)]) for at in places], np.float32)
        return known, torch.from_numpy(table.reshape(-1, self.dim))


def _bare(word: str) -> str:
    """Strip a word of the spaces that align columns. It is used only if no row is spelled so."""
    return word.strip(" \t") or word


class _FolderSource(VectorSource):
    def __init__(self, folder: Path) -> None:
        self._files = [folder / TABLE_FILE, folder / VOCABULARY_FILE]
        if not self._files[1].is_file():
            raise InputError(f"{folder} has {TABLE_FILE} but no {VOCABULARY_FILE}")
        try:
            self._table = np.lib.format.open_memmap(self._files[0], mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"cannot read {self._files[0]}: {error}") from error
        if self._table.ndim != 2 or self._table.dtype.kind != "f" or not self._table.shape[1]:
            raise InputError(
                f"{self._files[0]} must be a floating-point table [words, dim], "
                f"not {self._table.dtype} {list(self._table.shape)}"
            )
        self.name, self.dim, self.tokenizer = str(folder), self._table.shape[1], Tokenizer()

    @cached_property
    def _words(self) -> list[str]:
        words = list(read_lines(self._files[1], joined=False))
        while len(words) > len(self._table) and not words[-1].strip():
            words.pop()
        if len(words) != len(self._table):
            raise InputError(
                f"{self.name}: {VOCABULARY_FILE} has {len(words):,} lines, "
                f"but {TABLE_FILE} has {len(self._table):,} rows"
            )
        return [word[:-1] for word in words] if all_end_in_space(words) else words

    def load(self) -> Vectors:
        return Vectors(self._words, _finite(self.name, self._table, self._words))

    def _find(self, words: Sequence[str]) -> tuple[list[bool], Tensor]:
        known, rows = self._spellings.find(words)
        return known, _finite(self.name, self._table[rows], [self._words[row] for row in rows])

    @cached_property
    def _spellings(self) -> _Spellings:
        return _Spellings(self._words)


class _ModelSource(VectorSource):
    """A model's token table. Pieces match as spelled, and its unknown piece is unknown.

    In a model2vec model, piece `i` has the vector `embeddings[mapping[i]] * weights[i]`.
    """

    def __init__(self, model: str, fingerprint: str | None = None) -> None:
        from safetensors import safe_open

        self.name, self.tokenizer = model, Tokenizer(model=model)
        pieces = hub.load_tokenizer(model)
        self._index: dict[str, int] = pieces.get_vocab()
        self._index.pop(getattr(pieces.model, "unk_token", None) or "", None)
        weights, key = hub.find_token_table(model)
        self._files = [hub.model_file(model, hub.TOKENIZER_FILE), weights]
        commit = None if os.path.isdir(model) else self._files[0].parent.name
        self.identity_details = {"commit": commit} if commit else {}
        needed = max(self._index.values(), default=0) + 1
        with safe_open(weights, "pt") as file:
            self._table = file.get_tensor(key)
            self._per_piece = _per_piece(file, weights, needed) if key == "embeddings" else {}
        if self._per_piece and fingerprint and fingerprint == fingerprint_files(self._files):
            # The fingerprint of the bare table, which is what fastfs 0.1.0 trained on.
            log.warning(
                f"{model} is read without its weights, as in training; train again to use them"
            )
            self._per_piece = {}
        rows = self._per_piece.get("mapping", torch.arange(needed))
        if self._table.ndim != 2 or rows.min() < 0 or rows.max() >= len(self._table):
            raise InputError(
                f"{model}: the tokenizer's {needed:,} pieces need rows {int(rows.min()):,} to "
                f"{int(rows.max()):,}, but {key} has shape {list(self._table.shape)}"
            )
        self.dim = self._table.shape[1]

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        files = fingerprint_files(self._files)  # of a large file, only a sample
        hashes = [
            hashlib.sha256(each.numpy().tobytes()).hexdigest() for each in self._per_piece.values()
        ]
        return fingerprint_json([files, *hashes]) if hashes else files

    def load(self) -> Vectors:
        words = sorted(self._index, key=self._index.__getitem__)
        return Vectors(words, self._find(words)[1])

    def _find(self, words: Sequence[str]) -> tuple[list[bool], Tensor]:
        found = [word for word in words if word in self._index]
        ids = torch.tensor([self._index[word] for word in found], dtype=torch.int64, device="cpu")
        mapping, weights = self._per_piece.get("mapping"), self._per_piece.get("weights")
        table = self._table[ids if mapping is None else mapping[ids]].float()
        if weights is not None:
            table *= weights[ids, None]
        return [word in self._index for word in words], _finite(self.name, table.numpy(), found)


def _per_piece(file: Any, path: Path, pieces: int) -> dict[str, Tensor]:
    """Read model2vec's "mapping" and "weights", each [pieces], where they change a vector."""
    neutral = {"mapping": torch.arange(pieces), "weights": torch.ones(pieces, dtype=torch.float32)}
    found = {}
    for key in filter(set(file.keys()).__contains__, neutral):
        values = file.get_tensor(key)
        if values.ndim != 1 or len(values) < pieces:
            raise InputError(
                f"{path}: {key} needs a value for each of {pieces:,} pieces, "
                f"but has shape {list(values.shape)}"
            )
        values = values[:pieces].to(neutral[key].dtype)
        if not torch.equal(values, neutral[key].cpu()):
            found[key] = values
    return found


def _finite(name: str, rows: np.ndarray, words: Sequence[str]) -> Tensor:
    table = np.array(rows, np.float32, order="C")
    for row in np.flatnonzero(~np.isfinite(table).all(axis=1)).tolist():
        raise InputError(f"{name}: the vector of {words[row]!r} has NaN or infinity")
    return torch.from_numpy(table)
