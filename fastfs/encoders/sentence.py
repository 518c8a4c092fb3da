"""Texts to vectors with a sentence model from the Hugging Face hub or a folder."""

import hashlib
import os
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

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

    `SentenceEncoder(encoder.name)` finds the model again.
    """

    def __init__(
        self, model: PathLike = DEFAULT_SENTENCE_MODEL, *, device: torch.device | str = "cpu"
    ) -> None:
        from huggingface_hub import snapshot_download, try_to_load_from_cache
        from sentence_transformers import SentenceTransformer

        name = os.fspath(model)
        if os.path.isdir(name):
            name = os.path.abspath(name)
        elif not hub.is_model_name(name):
            raise InputError(f"no sentence model at {name}: it is not a folder or a hub name")
        self.name, self.device = name, torch.device(device)
        with hub.reporting(f"cannot load the sentence model {name}"), hub.without_progress_bars():
            # Word vectors cache a model's token table alone, without the list of its modules.
            if not os.path.isdir(name) and try_to_load_from_cache(name, "modules.json"):
                name = snapshot_download(name, allow_patterns=[], local_files_only=True)
            loaded = SentenceTransformer(name, device="cpu")
        self._model = loaded.float().to(self.device).eval()
        self.max_tokens: int = min(self._model.max_seq_length or 512, 8192)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights, wherever they are kept and whatever the library calls them."""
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
