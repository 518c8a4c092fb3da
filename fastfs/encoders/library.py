"""Any other sentence model, through sentence-transformers."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from fastfs.encoders import windows
from fastfs.encoders.folders import ModelFolder
from fastfs.errors import InputError
from fastfs.ops.forking import fork_safe_lock
from fastfs.text import hub

_TOKENS_A_BATCH = {"cpu": 4096, "cuda": 32_768}  # padding included
_ADDED = 8  # a text has at most this many more tokens than bytes
_ENCODING = fork_safe_lock()  # each call changes the settings of transformers' tokenizer


def load_whole(kind: Any, folder: str) -> Any:
    """A transformers model of the class `kind`, which would make up any weights that are absent."""
    model, report = kind.from_pretrained(folder, local_files_only=True, output_loading_info=True)
    unused = ("pooler", "decoder")
    if absent := sorted(key for key in report["missing_keys"] if not key.startswith(unused)):
        raise InputError(f"the weights in {folder} lack {absent[0]}; fetch or save the model again")
    return model


class LibraryModel:
    """A sentence-transformers model, with the members that SentenceEncoder uses of NativeModel."""

    precision = "float32"

    def __init__(self, folder: ModelFolder, device: torch.device) -> None:
        import tokenizers
        from sentence_transformers import SentenceTransformer
        from transformers import PreTrainedModel, PreTrainedTokenizerBase

        failure = f"cannot load the sentence model {folder.name}"
        with hub.reporting(failure), hub.without_progress_bars():
            loaded = SentenceTransformer(str(folder.path), device="cpu")
            inner = getattr(loaded[0], "auto_model", None)
            if (folder.path / "config.json").is_file() and isinstance(inner, PreTrainedModel):
                load_whole(type(inner), str(folder.path))  # sentence-transformers does not tell
        self._model = loaded.float().to(device).eval()
        self._room = _TOKENS_A_BATCH.get(device.type, _TOKENS_A_BATCH["cpu"])
        self.max_tokens = windows.token_limit(loaded.max_seq_length, *_positions(inner))
        if inner is not None:
            loaded.max_seq_length = self.max_tokens
        self.prompts = loaded.prompts
        self.default_prompt = loaded.prompts.get(loaded.default_prompt_name or "")
        self.normalises = type(loaded[-1]).__name__ == "Normalize"
        self.cuts_vectors = loaded.truncate_dim is not None
        tokenizer: Any = getattr(loaded, "tokenizer", None)
        is_wrapped = isinstance(tokenizer, PreTrainedTokenizerBase)  # a static model's is bare
        pieces = getattr(tokenizer, "backend_tokenizer", tokenizer)
        self.tokenizer: Any = (
            windows.uncut(pieces) if isinstance(pieces, tokenizers.Tokenizer) else None
        )
        self.uncut = self.tokenizer
        if self.tokenizer is None and is_wrapped:
            self.uncut = _PythonTokenizer(tokenizer)
        self.keeps_end = is_wrapped and tokenizer.truncation_side == "left"

    def parameters(self) -> Iterator[Tensor]:
        # A pooler is never used, and is random where a checkpoint lacks it.
        return (weight for name, weight in self._model.named_parameters() if "pooler" not in name)

    def lengths(self, texts: list[str]) -> list[int]:
        """Each text's tokens. A model with no tokenizer to count them has no limit either."""
        if self.uncut is None:
            return [0] * len(texts)
        return [len(each.ids) for each in self.uncut.encode_batch_fast(texts)]

    def encode(
        self, texts: list[str], prompt: str = "", skip_cut: bool = False
    ) -> tuple[Tensor, list[bool]]:
        """Vectors [texts, dim], and which texts were cut. With `skip_cut`, those get no row."""
        # A bound will do for a text that surely fits, and saves tokenising it twice.
        sizes = [len((prompt + text).encode()) + _ADDED for text in texts]
        unsure = [row for row, size in enumerate(sizes) if size > self.max_tokens]
        for row, size in zip(
            unsure, self.lengths([prompt + texts[r] for r in unsure]), strict=True
        ):
            sizes[row] = size
        cut = [size > self.max_tokens for size in sizes]
        rows = [row for row in range(len(texts)) if not (cut[row] and skip_cut)]
        if not rows:
            return self._run([""], prompt)[:0], cut
        rows.sort(key=lambda row: -sizes[row])
        parts, done = [], 0
        while done < len(rows):
            longest = min(sizes[rows[done]] or self.max_tokens, self.max_tokens)
            batch = rows[done : done + max(1, self._room // longest)]
            parts.append(self._run([texts[row] for row in batch], prompt))
            done += len(batch)
        return torch.cat(parts)[torch.tensor(rows).argsort()], cut

    def _run(self, batch: list[str], prompt: str) -> Tensor:
        with _ENCODING:
            return self._model.encode(
                batch,
                prompt=prompt if prompt or self.default_prompt else None,
                batch_size=len(batch),
                convert_to_tensor=True,
                show_progress_bar=False,
            )


class _PythonTokenizer:
    """A transformers tokenizer written in Python, with the calls of the tokenizers library.

    It does not say where its tokens lie in a text, so they are taken to be evenly spaced.
    """

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def encode(self, text: str, add_special_tokens: bool = True) -> SimpleNamespace:
        ids = self._inner.encode(text, add_special_tokens=add_special_tokens, verbose=False)
        starts = (len(text) * token // len(ids) for token in range(len(ids)))
        return SimpleNamespace(ids=ids, offsets=[(start, start) for start in starts])

    def encode_batch_fast(self, texts: list[str]) -> list[SimpleNamespace]:
        return list(map(self.encode, texts))


def _positions(model: Any) -> tuple[int | None, int]:
    """The size of a transformer's table of positions, if it has one, and the table's padding id."""
    modules = dict(model.named_modules()) if isinstance(model, torch.nn.Module) else {}
    table = modules.get("embeddings.position_embeddings")
    if not isinstance(table, torch.nn.Embedding):
        return None, -1
    return table.num_embeddings, -1 if table.padding_idx is None else table.padding_idx
