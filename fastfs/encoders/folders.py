"""A transformer's folder, from its name or path, and the fingerprint of its files.

Nothing here imports transformers or sentence-transformers.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json, sha256_of
from fastfs.storage import PathLike
from fastfs.text import hub
from fastfs.text.streams import read_json

COPY_NAME = re.compile(r"(encoder|oov)-[0-9a-f]{16}")  # of a model inside a classifier's folder
_MODULES = "modules.json"
_PICKLED, _PICKLED_INDEX = "pytorch_model.bin", "pytorch_model.bin.index.json"
_TRANSFORMER = ["config.json", hub.TOKENIZER_FILE, hub.WEIGHTS_FILE, hub.SHARD_INDEX]
_VOCABULARIES = [
    *("vocab.txt", "vocab.json", "merges.txt", "bpe.codes", "tokenizer.model"),
    *("spiece.model", "spm.model", "sentencepiece*.model"),
]
_SENTENCE_SETTINGS = [
    *(_MODULES, "config_sentence_transformers.json", "sentence_*_config.json"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.*"),
    *("preprocessor_config.json", "processor_config.json", "router_config.json", "adapter_*"),
]


@dataclass(frozen=True)
class ModelFolder:
    name: str  # an absolute path, or the hub name as it was given
    path: Path
    commit: str | None  # of a hub model
    fingerprint: str

    @property
    def identity_details(self) -> dict[str, str]:
        return {"commit": self.commit} if self.commit else {}


def find_model(
    model: PathLike, *, fingerprint: str | None = None, sentences: bool = True
) -> ModelFolder:
    """A folder as it is, or a hub model such as "owner/model" or "owner/model@revision", fetched.

    A cached commit that has the expected `fingerprint` is whole, and is found without loading the
    hub's client. Without `sentences`, only the bare transformer's files count.
    """
    name = os.fspath(model)
    if os.path.isdir(name):
        path = Path(os.path.abspath(name))
        return ModelFolder(str(path), path, None, fingerprint_model(path, sentences))
    if not hub.is_model_name(name):
        raise InputError(f"no model at {name}: it is not a folder or a hub name")
    for path in _snapshots(name) if fingerprint else ():
        if path.is_dir() and fingerprint_model(path, sentences) == fingerprint:
            return ModelFolder(name, path, path.name, fingerprint)
    path = _fetch(name, sentences)
    return ModelFolder(name, path, path.name, fingerprint_model(path, sentences))


def is_copy(path: Path) -> bool:
    """Whether this is the copy of a model or of vectors that a classifier's folder holds."""
    return bool(COPY_NAME.fullmatch(path.name)) and path.is_dir()


def model_files(folder: Path, sentences: bool = True) -> list[Path]:
    """The files that decide the model's vectors."""
    with hub.reporting(f"cannot read the model in {folder}"):
        patterns = [each.replace("/*", "/**/[!.]*") for each in _patterns(folder, sentences)]
        return sorted({path for each in patterns for path in folder.glob(each) if path.is_file()})


def fingerprint_model(folder: Path, sentences: bool = True) -> str:
    """A hash of all of `model_files`, which is the same for a copy of them anywhere."""
    files = model_files(folder, sentences)
    with hub.reporting(f"cannot read the model in {folder}"):
        return fingerprint_json([(f.relative_to(folder).as_posix(), _sha256(f)) for f in files])


def _sha256(path: Path) -> str:
    target = path.resolve()
    if target.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", target.name):
        return target.name  # the hub's cache names a large file after this very hash
    return sha256_of(path)


def _patterns(folder: Path | None, sentences: bool) -> list[str]:
    """The model's files, as far as those already in `folder` tell."""
    patterns = _TRANSFORMER + (_VOCABULARIES + _SENTENCE_SETTINGS if sentences else [])
    if folder is None:
        return patterns
    if not any((folder / name).is_file() for name in (hub.WEIGHTS_FILE, hub.SHARD_INDEX)):
        patterns += [_PICKLED, _PICKLED_INDEX]
    modules = _module_folders(folder) if sentences else []
    return patterns + _shards(folder) + [f"{module}/*" for module in modules]


def _shards(folder: Path) -> list[str]:
    for name in (hub.WEIGHTS_FILE, hub.SHARD_INDEX, _PICKLED, _PICKLED_INDEX):  # as preferred
        if (path := folder / name).is_file():
            shards = read_json(path)["weight_map"].values() if path.suffix == ".json" else ()
            return sorted(set(shards))
    return []


def _module_folders(folder: Path) -> list[str]:
    listing, router = folder / _MODULES, folder / "router_config.json"
    paths = [module["path"] for module in read_json(listing)] if listing.is_file() else []
    paths += read_json(router)["types"] if router.is_file() else []
    return [path for path in paths if path not in ("", ".")]


def _places(name: str) -> list[tuple[str, str | None]]:
    """The full names and the caches in which sentence-transformers would look."""
    names = [name] if "/" in name.partition("@")[0] else [f"sentence-transformers/{name}", name]
    caches = dict.fromkeys([os.environ.get("SENTENCE_TRANSFORMERS_HOME") or None, None])
    return [(each, cache) for each in names for cache in caches]


def _snapshots(name: str) -> list[Path]:
    from huggingface_hub.constants import HF_HUB_CACHE

    if not re.fullmatch("[0-9a-f]{40}", commit := name.partition("@")[2]):
        return []
    return [
        Path(cache or HF_HUB_CACHE, "models--" + each.partition("@")[0].replace("/", "--"))
        / "snapshots"
        / commit
        for each, cache in _places(name)
    ]


def _fetch(name: str, sentences: bool) -> Path:
    from huggingface_hub import repo_exists, try_to_load_from_cache

    places = _places(name)
    with hub.fetching(name):
        model, cache = next((each for each in places if hub.cached_commit(*each)), places[0])
        repository = model.partition("@")[0]
        if model != name and not hub.cached_commit(model, cache) and not repo_exists(repository):
            model, repository = name, name.partition("@")[0]

    def is_whole(folder: Path) -> bool:
        # Without the list of modules, a model would quietly get mean pooling.
        listed = try_to_load_from_cache(repository, _MODULES, cache, folder.name) is not None
        return _has_parts(folder, sentences) and (listed or not sentences)

    asked, wanted = None, _patterns(None, sentences)
    while wanted != asked:  # some files name further ones
        asked, folder = wanted, hub.fetch(model, wanted, is_whole, cache)
        with hub.reporting(f"cannot read the model {name}"):
            wanted = _patterns(folder, sentences)
    return folder


def _has_parts(folder: Path, sentences: bool) -> bool:
    """Whether it has settings, a vocabulary, all its weights, and each module that has files."""
    files = model_files(folder, sentences)
    parts = (
        ["config.json", _MODULES],
        [hub.TOKENIZER_FILE, *_VOCABULARIES],
        ["*.safetensors", "*.bin"],
    )
    modules = _module_folders(folder) if sentences else []
    named = _shards(folder) + [module for module in modules if "Normalize" not in module]
    return all((folder / name).exists() for name in named) and all(
        any(file.match(pattern) for file in files for pattern in part) for part in parts
    )
