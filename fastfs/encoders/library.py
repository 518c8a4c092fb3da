"""Any other sentence model, and any model on a GPU, through sentence-transformers."""

import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from fastfs.encoders import windows
from fastfs.encoders.folders import ModelFolder
from fastfs.errors import InputError
from fastfs.text import hub

_BATCH = {"cpu": 32, "cuda": 512}
_ENCODING = threading.Lock()  # each call changes the settings of transformers' tokenizer


def load_whole(kind: Any, folder: str) -> Any:
    """A transformers model of the class `kind`, which would make up any weights that are absent."""
    model, report = kind.from_pretrained(folder, local_files_only=True, output_loading_info=True)
    unused = ("pooler", "decoder")
    if absent := sorted(key for key in report["missing_keys"] if not key.startswith(unused)):
        raise InputError(f"the weights in {folder} lack {absent[0]}; fetch or save the model again")
    return model


class LibraryModel:
    """It has what SentenceEncoder uses of a NativeModel."""

    precision = "float32"

    def __init__(self, folder: ModelFolder, device: torch.device) -> None:
        import tokenizers
        from sentence_transformers import SentenceTransformer
        from transformers import PreTrainedModel

        failure = f"cannot load the sentence model {folder.name}"
        with hub.reporting(failure), hub.without_progress_bars():
            loaded = SentenceTransformer(str(folder.path), device="cpu")
            inner = getattr(loaded[0], "auto_model", None)
            if (folder.path / "config.json").is_file() and isinstance(inner, PreTrainedModel):
                load_whole(type(inner), str(folder.path))  # sentence-transformers does not tell
        self._model = loaded.float().to(device).eval()
        self._batch = _BATCH.get(device.type, _BATCH["cpu"])
        self.max_tokens = int(min(loaded.max_seq_length or 512, 8192))
        self.prompts = loaded.prompts
        self.default_prompt = loaded.prompts.get(loaded.default_prompt_name or "")
        self.normalises = type(loaded[-1]).__name__ == "Normalize"
        tokenizer = getattr(loaded, "tokenizer", None)
        pieces = getattr(tokenizer, "backend_tokenizer", tokenizer)
        self.tokenizer: Any = (
            windows.uncut(pieces) if isinstance(pieces, tokenizers.Tokenizer) else None
        )

    def parameters(self) -> Iterator[Tensor]:
        # A pooler is never used, and is random where a checkpoint lacks it.
        return (weight for name, weight in self._model.named_parameters() if "pooler" not in name)

    def encode(self, texts: list[str], prompt: str = "") -> tuple[Tensor, list[bool]]:
        """Vectors [texts, dim], and which texts were cut."""
        with _ENCODING:
            vectors = self._model.encode(
                texts or [""],
                prompt=prompt if prompt or self.default_prompt else None,
                batch_size=self._batch,
                convert_to_tensor=True,
                show_progress_bar=False,
            )
        long = windows.too_long(self.tokenizer, [prompt + text for text in texts], self.max_tokens)
        return vectors[: len(texts)], [row in long for row in range(len(texts))]
