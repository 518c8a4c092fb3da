"""A Hugging Face model's files, from a folder, the cache or the hub.

A hub name may end in a branch, tag or commit, as in "owner/model@v2".
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from fastfs.errors import InputError
from fastfs.text.streams import format_suffix, read_json

TOKENIZER_FILE = "tokenizer.json"
WEIGHTS_FILE = "model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w./-]*)?", re.ASCII)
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
    """Whether to ask the hub for a name, which is so unless it looks like a mistyped path."""
    endings = (".txt", ".vec", ".bin", ".npy", ".zip")
    return _HUB_NAME.fullmatch(name) is not None and format_suffix(name) not in endings


def place_of(saved: Mapping[str, Any], moved: Any = None) -> Any:
    """Where to open what a model's record names: at its commit, unless it has `moved` elsewhere."""
    if moved is not None and (moved != saved["name"] or os.path.exists(moved)):
        return moved
    commit = saved.get("commit")
    return f"{saved['name'].partition('@')[0]}@{commit}" if commit else saved["name"]


def cached_commit(model: str, cache: str | None = None) -> str | None:
    """The commit that a hub name stood for when its files were fetched, if any were."""
    from huggingface_hub import errors, snapshot_download

    repository, _, revision = model.partition("@")
    with suppress(errors.LocalEntryNotFoundError):
        options: dict[str, Any] = {"revision": revision or None, "cache_dir": cache}
        folder = snapshot_download(repository, allow_patterns=[], local_files_only=True, **options)
        return os.path.basename(folder)
    return None


def fetch(
    model: str, patterns: list[str], is_whole: Callable[[Path], bool], cache: str | None = None
) -> Path:
    """A hub model's folder, named after its commit, with the files that match `patterns`.

    The hub is asked only for what the cache lacks, and at the cached commit, so that files never
    come from two. `is_whole` judges a folder for which the cache has no list of the hub's files.
    """
    from huggingface_hub import errors, snapshot_download

    repository, _, revision = model.partition("@")
    with fetching(model):
        commit = cached_commit(model, cache)
        options: dict[str, Any] = {"allow_patterns": patterns, "cache_dir": cache}
        options["revision"] = commit or revision or None
        with suppress(errors.LocalEntryNotFoundError):  # also if a listed file is missing
            folder = Path(snapshot_download(repository, local_files_only=True, **options))
            if (folder.parents[1] / "trees" / f"{commit}.json").exists() or is_whole(folder):
                return folder
        return Path(snapshot_download(repository, **options))


def model_file(model: str, *names: str) -> Path:
    """The first of `names` that the model has."""
    folder = Path(model)
    if not (folder.is_dir() or folder.is_absolute()):
        folder = fetch(model, list(names), lambda found: any((found / n).is_file() for n in names))
    for name in names:
        if (folder / name).is_file():
            return folder / name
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

    path = model_file(model, WEIGHTS_FILE, SHARD_INDEX)
    if path.name == SHARD_INDEX:
        shards = read_json(path).get("weight_map", {})
        path = model_file(model, shards[_table_key(model, list(shards))])
    with reporting(f"cannot read {path}"), safe_open(path, "pt") as weights:
        keys = weights.keys()
    return path, _table_key(model, keys)


def fetching(model: str) -> AbstractContextManager[None]:
    return reporting(
        f"{model} is no file or folder here, and could not be fetched from the Hugging Face hub"
    )


@contextmanager
def reporting(failure: str) -> Iterator[None]:
    """Make an `InputError` of any error, since Hugging Face's libraries raise all kinds."""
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
