"""Frozen contextual vectors from a Hugging Face encoder: one for each word of each document."""

import os
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fastfs.encoders.cache import cached_rows
from fastfs.encoders.folders import find_model
from fastfs.encoders.library import load_whole
from fastfs.errors import InputError
from fastfs.fingerprints import Identified, fingerprint_files
from fastfs.storage import PathLike
from fastfs.text import Corpus, Tokenizer, VectorSource, hub, open_vectors
from fastfs.text.vectors.table import TABLE_FILE

PREFIX = "contextual:"
_DOCUMENTS_A_CHUNK = 512
_PIECES_A_BATCH = {"cpu": 1024, "cuda": 32_768}
_LONGEST_WINDOW = 512


class ContextualVectors(Identified):
    """Word vectors in context: each is the mean of its pieces' last hidden states.

    The unit stays the word, so that source counts and relation spans mean what they do with a
    table. A document longer than the encoder reads goes through it in windows.
    """

    def __init__(
        self, model: PathLike, *, fingerprint: str | None = None, device: torch.device | str = "cpu"
    ) -> None:
        if os.path.isfile(model) or os.path.isfile(os.path.join(model, TABLE_FILE)):
            raise InputError(f"{PREFIX} needs a Hugging Face encoder, but {model} is a word table")
        folder = find_model(model, sentences=False)
        self.name, self.fingerprint = PREFIX + folder.name, folder.fingerprint
        self.identity_details, self.tokenizer = folder.identity_details, Tokenizer()
        self._folder, self.device = str(folder.path), torch.device(device)
        self._pieces_file = hub.model_file(self._folder, hub.TOKENIZER_FILE)
        if fingerprint is not None and not self.has_fingerprint(fingerprint):
            raise InputError(
                f"{self.name} are not the vectors that the model was trained with: their "
                f"fingerprint is not {fingerprint}; give the original ones with `vectors=`"
            )

    def _old_fingerprint(self) -> str:
        """What the oldest saved models record: a hash of the tokenizer's and table's files."""
        return fingerprint_files([self._pieces_file, hub.find_token_table(self._folder)[0]])

    def of(self, corpus: Corpus) -> Tensor:
        """The corpus's vectors [tokens, d] on the CPU, from the cache if it has them."""
        words = [corpus.words[i] for i in corpus.ids.tolist()]
        documents = [words[start:end] for start, end in pairwise(corpus.offsets.tolist())]
        key = ["tokens", self.fingerprint, documents]
        return cached_rows(key, len(words), self._chunks(documents))

    def _chunks(self, documents: list[list[str]]) -> Iterator[Tensor]:
        encoder, pieces = self._load(), hub.load_tokenizer(self._folder)
        # RoBERTa's first two positions are reserved.
        positions = getattr(encoder.config, "max_position_embeddings", _LONGEST_WINDOW + 2)
        pieces.enable_truncation(min(positions - 2, _LONGEST_WINDOW))
        for start in range(0, len(documents), _DOCUMENTS_A_CHUNK):
            chunk = documents[start : start + _DOCUMENTS_A_CHUNK]
            yield self._encode(encoder, _windows(pieces, chunk), sum(map(len, chunk)))

    @torch.no_grad()
    def _encode(self, encoder: Any, windows: list[tuple[Tensor, Tensor]], words: int) -> Tensor:
        windows.sort(key=lambda window: len(window[0]))
        sums, counts = torch.zeros(words + 1, encoder.config.hidden_size), torch.zeros(words + 1)
        room = _PIECES_A_BATCH.get(self.device.type, _PIECES_A_BATCH["cpu"])
        while windows and (longest := len(windows[-1][0])):
            size = max(1, room // longest)
            batch, windows = windows[-size:], windows[:-size]
            ids = pad_sequence([ids for ids, _ in batch], True, -1).to(self.device)
            owners = pad_sequence([owners for _, owners in batch], True, words).flatten()
            states = encoder(input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long())
            sums.index_add_(0, owners, states.last_hidden_state.flatten(0, 1).float().cpu())
            counts += owners.bincount(minlength=words + 1)
        return (sums / counts.clamp(min=1)[:, None])[:words]

    def _load(self) -> Any:
        from transformers import AutoModel

        hub.model_file(self._folder, "config.json")
        with hub.reporting(f"cannot load the encoder {self.name}"), hub.without_progress_bars():
            model = load_whole(AutoModel, self._folder)
        model = model.get_encoder() if model.config.is_encoder_decoder else model
        return model.float().to(self.device).eval()


def open_word_vectors(
    source: PathLike, *, fingerprint: str | None = None, device: torch.device | str = "cpu"
) -> VectorSource | ContextualVectors:
    """What `open_vectors` opens, or "contextual:" and an encoder's name or folder."""
    name = os.fspath(source)
    if name.startswith(PREFIX):
        return ContextualVectors(name.removeprefix(PREFIX), fingerprint=fingerprint, device=device)
    return open_vectors(source, fingerprint=fingerprint)


def _windows(pieces: Any, documents: list[list[str]]) -> list[tuple[Tensor, Tensor]]:
    """Each window's piece ids, and each piece's word among all; a special piece has one past."""
    windows, first, spare = [], 0, sum(map(len, documents))
    encodings = pieces.encode_batch([" ".join(words) for words in documents])
    for words, encoding in zip(documents, encodings, strict=True):
        # A word owns the space before it, which some tokenizers make a piece.
        ends = torch.tensor(list(accumulate(len(word) + 1 for word in words))) - 1
        for window in [encoding, *encoding.overflowing] if words else []:
            stops = torch.tensor([stop for _, stop in window.offsets], dtype=torch.int64)
            special = torch.tensor(window.special_tokens_mask, dtype=torch.bool)
            owners = (first + torch.searchsorted(ends, stops)).masked_fill(special, spare)
            windows.append((torch.tensor(window.ids, dtype=torch.int64), owners))
        first += len(words)
    return windows
