"""Texts to vectors with a sentence model from the Hugging Face hub or a folder."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fastfs.encoders.folders import ModelFolder, find_model
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json
from fastfs.storage import PathLike
from fastfs.text import hub

DEFAULT_SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# A tokenizer reads a whole text before it cuts it, so texts are first cut to this many
# characters for each token that the model reads.
CHARS_A_TOKEN = 32
_BATCH = {"cpu": 32, "cuda": 512}


class SentenceEncoder:
    """A sentence-transformers model. Once it is cached, or given as a folder, it needs no network.

    Its `fingerprint` covers the weights, the tokenizer and every setting.
    """

    def __init__(
        self,
        model: PathLike | ModelFolder = DEFAULT_SENTENCE_MODEL,
        *,
        device: torch.device | str = "cpu",
    ) -> None:
        import tokenizers

        folder = model if isinstance(model, ModelFolder) else find_model(model)
        self.name, self.fingerprint = folder.name, folder.fingerprint
        self.device, self._model = torch.device(device), _load(folder).float().to(device).eval()
        self.max_tokens: int = min(self._model.max_seq_length or 512, 8192)
        self.identity_details = folder.identity_details
        tokenizer = getattr(self._model, "tokenizer", None)
        pieces = getattr(tokenizer, "backend_tokenizer", tokenizer)
        self._pieces = pieces if isinstance(pieces, tokenizers.Tokenizer) else None
        # With no file to read, transformers makes up a tokenizer of special tokens alone.
        if self._pieces and not any(map(str.isalnum, _spelling(self._pieces))):
            raise InputError(f"{self.name} has no vocabulary: its tokenizer's files are missing")

    @cached_property
    def former_fingerprint(self) -> str:
        """What fastfs 0.1.0 recorded: a hash of the weights alone."""
        # A pooler is never used, and is random where a checkpoint lacks it.
        weights = (w for name, w in self._model.named_parameters() if "pooler" not in name)
        arrays = (weight.detach().cpu().contiguous().numpy() for weight in weights)
        return fingerprint_json(sorted(hashlib.sha256(each.data).hexdigest() for each in arrays))

    def encode(self, texts: Sequence[str]) -> Tensor:
        """[texts, dim] in float32, on the encoder's device, from each text's first `max_tokens`."""
        if isinstance(texts, str):
            raise InputError("expected a list of texts, not one string")
        cut = [text[: CHARS_A_TOKEN * self.max_tokens] for text in texts]
        rows = {text: row for row, text in enumerate(dict.fromkeys(cut))}
        distinct = self._model.encode(
            list(rows) or [""],
            batch_size=_BATCH.get(self.device.type, _BATCH["cpu"]),
            convert_to_tensor=True,
            show_progress_bar=False,
        )
        return distinct[torch.tensor([rows[text] for text in cut], dtype=torch.int64)]

    def knows_a_piece(self, texts: Sequence[str]) -> list[bool]:
        """False for a text of unknown pieces alone, whose vector says nothing about it."""
        if self._pieces is None:
            return [True] * len(texts)
        cut = [text[: CHARS_A_TOKEN * self.max_tokens] for text in texts]
        ids = [each.ids for each in self._pieces.encode_batch(cut, add_special_tokens=False)]
        unknown = self._pieces.token_to_id(getattr(self._pieces.model, "unk_token", None) or "")
        known = [[piece for piece in row if piece != unknown] for row in ids]
        return [bool(text.strip()) for text in self._pieces.decode_batch(known)]


def _load(folder: ModelFolder) -> Any:
    from sentence_transformers import SentenceTransformer

    with (
        hub.reporting(f"cannot load the sentence model {folder.name}"),
        hub.without_progress_bars(),
    ):
        return SentenceTransformer(str(folder.path), device="cpu")


def _spelling(pieces: Any) -> str:
    """The start of the vocabulary, without its special tokens."""
    return pieces.decode(list(range(min(pieces.get_vocab_size(), 4096))))
