"""A Hugging Face model's files, from a folder, the cache or the hub."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from fastfs.errors import InputError
from fastfs.text.files.streams import format_suffix, read_json

TOKENIZER_FILE = "tokenizer.json"
_WEIGHTS_FILE = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
# BERT, Llama, GPT-2, T5, ModernBERT, GPT-NeoX, then static models.
_TABLE_NAMES = (
    "word_embeddings.weight",
    "embed_tokens.weight",
    "wte.weight",
    "shared.weight",
    "tok_embeddings.weight",
    "embed_in.weight",
    "embedding.weight",
    "embeddings",
)


def is_model_name(name: str) -> bool:
    """False for what is more likely a mistyped path, which the network should not be asked for."""
    return (
        _HUB_NAME.fullmatch(name) is not None
        and format_suffix(name) not in (".txt", ".vec", ".bin", ".npy", ".zip")
        and not os.path.isdir(os.path.dirname(name))
    )


def model_file(model: str, *names: str) -> Path:
    """The first of `names` that the model has. The network is asked only if none is cached."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    folder = model
    if not (os.path.isdir(model) or os.path.isabs(model)):
        with reporting(f"{model} is not here, and could not be fetched from the Hugging Face hub"):
            cached = any(isinstance(try_to_load_from_cache(model, name), str) for name in names)
            folder = snapshot_download(model, allow_patterns=list(names), local_files_only=cached)
    for name in names:
        if (path := Path(folder, name)).is_file():
            return path
    raise InputError(f"{model} has no {names[0]}")


def load_tokenizer(model: str) -> Any:
    from tokenizers import Tokenizer

    path = model_file(model, TOKENIZER_FILE)
    with reporting(f"cannot read {path}"):
        tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def find_token_table(model: str) -> tuple[Path, str]:
    """The safetensors file that holds the token table, and the table's key in it."""
    from safetensors import safe_open

    path = model_file(model, _WEIGHTS_FILE, _SHARD_INDEX)
    if path.name == _SHARD_INDEX:
        shards = read_json(path).get("weight_map", {})
        path = model_file(model, shards[_table_key(model, list(shards))])
    with reporting(f"cannot read {path}"), safe_open(path, "pt") as weights:
        keys = weights.keys()
    return path, _table_key(model, keys)


def read_tensor(path: Path, key: str) -> Tensor:
    from safetensors import safe_open

    with safe_open(path, "pt") as weights:
        return weights.get_tensor(key)


@contextmanager
def reporting(failure: str) -> Iterator[None]:
    """Hugging Face's libraries raise many types of error, some no narrower than Exception."""
    try:
        yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{failure}: {cause}") from error


@contextmanager
def without_progress_bars() -> Iterator[None]:
    from transformers.utils import logging

    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            logging.enable_progress_bar()


def _table_key(model: str, keys: list[str]) -> str:
    for name in _TABLE_NAMES:
        for key in sorted(keys):
            if key == name or key.endswith("." + name):
                return key
    raise InputError(f"{model} has no token table: no tensor is named like {_TABLE_NAMES[0]}")
