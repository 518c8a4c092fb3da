"""What a sentence-transformers folder's settings say that the model is."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.encoders.native.config import Architecture, read_config
from fastfs.encoders.native.families import FAMILIES, Family
from fastfs.encoders.native.settings import (
    Size,
    Unsupported,
    convert,
    need,
    read_settings,
    refuse_unless,
    refuse_unusual,
)
from fastfs.ops.encoder.spec import Spec
from fastfs.text import hub
from fastfs.text.streams import read_json

WEIGHTS_FILE = "model.safetensors"
MODULES_FILE = "modules.json"
PROMPTS_FILE = "config_sentence_transformers.json"

# Each pooling of a Spec, by sentence-transformers' older flag for it and by its newer name.
POOLING_FLAGS = {
    "cls": "cls_token",
    "mean": "mean_tokens",
    "max": "max_tokens",
    "last": "lasttoken",
}
_POOLING_MODES = {"cls": "cls", "mean": "mean", "max": "max", "lasttoken": "last"}
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Identity": torch.clone,
    "Tanh": torch.tanh,
    "ReLU": torch.relu,
    "GELU": F.gelu,
    "Sigmoid": torch.sigmoid,
}
# Settings that the encoder has no code for, at the values that change nothing.
_USUAL = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_USUAL_AFTER_POOLING = dict.fromkeys(
    ("module_input_name", "module_output_name"), "sentence_embedding"
)


class Reading(msgspec.Struct):
    max_seq_length: Size | None = None
    do_lower_case: bool = False


class Prompts(msgspec.Struct):
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None


class _Truncation(msgspec.Struct):
    truncate_dim: Size | None = None


class _Shards(msgspec.Struct):
    weight_map: Annotated[dict[str, str], msgspec.Meta(min_length=1)]


class _Module(msgspec.Struct):
    type: str
    path: str = ""


class _Dense(msgspec.Struct):
    in_features: Size
    out_features: Size
    bias: bool = True
    activation_function: str = "torch.nn.Tanh"


@dataclass
class Dense:
    weights: Path
    shape: tuple[int, int]
    has_bias: bool
    activation: Callable[[Tensor], Tensor]


@dataclass
class Description:
    transformer: Path  # the folder of its weights and tokenizer
    weights: list[Path]
    architecture: Architecture
    spec: Spec
    reading: Reading
    prompts: Prompts = field(default_factory=Prompts)
    lists_modules: bool = False
    pools_prompt: bool = True
    after_pooling: list[Dense | None] = field(default_factory=list)  # None normalises
    truncate_dim: int | None = None  # how many of a finished vector's numbers are kept

    @property
    def family(self) -> Family:
        return FAMILIES[self.architecture.model_type]

    def later_modules(self) -> dict[str, Dense | None]:
        """Those after pooling, by the names that their weights go under."""
        return {f"after_pooling.{number}": each for number, each in enumerate(self.after_pooling)}


def describe(folder: Path) -> Description:
    """A folder with no list of modules is a transformer and its default pooling."""
    listing = folder / MODULES_FILE
    if not listing.is_file():
        return _transformer(folder, lists_modules=False)
    modules = convert(read_json(listing), list[_Module], listing)
    kinds = [_class_name(module.type, "sentence_transformers") for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"}:
        raise Unsupported(f"its modules are {', '.join(kinds)}")
    found = _transformer(folder / modules[0].path, lists_modules=True)
    pooling, found.pools_prompt = _pooling(folder / modules[1].path / "config.json")
    found.spec = replace(found.spec, pooling=pooling)
    for kind, module in zip(kinds[2:], modules[2:], strict=True):
        path = folder / module.path / "config.json"
        if kind == "Normalize":
            refuse_unusual(read_settings(path), (), _USUAL_AFTER_POOLING)
        found.after_pooling.append(_dense(path) if kind == "Dense" else None)
    settings = read_settings(path := folder / PROMPTS_FILE)
    refuse_unless(settings, model_type="SentenceTransformer")
    found.truncate_dim = convert(settings, _Truncation, path).truncate_dim
    found.prompts = convert(settings, Prompts, path)
    return found


def _class_name(path: str, package: str) -> str:
    return path.rpartition(".")[2] if path.startswith(package + ".") else path


def _transformer(folder: Path, *, lists_modules: bool) -> Description:
    architecture, spec = read_config(folder / "config.json")
    refuse_unless(read_settings(folder / "adapter_config.json"), peft_type=None)
    weights = _weights_files(folder)
    # Early versions named this file after the architecture.
    path = min(folder.glob("sentence_*_config.json"), default=folder / "sentence_bert_config.json")
    settings = read_settings(path) if lists_modules else {}  # as in sentence-transformers
    refuse_unusual(settings, (*Reading.__struct_fields__, "unpad_inputs"), _USUAL)
    reading = convert(settings, Reading, path)
    return Description(folder, weights, architecture, spec, reading, lists_modules=lists_modules)


def _weights_files(folder: Path) -> list[Path]:
    """One file, or else the shards that an index names."""
    if (folder / WEIGHTS_FILE).is_file() or not (index := folder / hub.SHARD_INDEX).is_file():
        return [need(folder / WEIGHTS_FILE)]
    shards = convert(read_json(index), _Shards, index).weight_map.values()
    return [folder / name for name in sorted(set(shards))]


def _pooling(path: Path) -> tuple[str, bool]:
    settings = read_settings(path, needed=True)
    flags = [key[13:] for key, on in settings.items() if key.startswith("pooling_mode_") and on]
    named = {POOLING_FLAGS[pooling]: mode for mode, pooling in _POOLING_MODES.items()}
    modes = settings.get("pooling_mode") or [named.get(flag, flag) for flag in flags]
    mode = " and ".join(map(str, modes)) if isinstance(modes, list) else modes
    if not isinstance(mode, str) or mode not in _POOLING_MODES:
        raise Unsupported(f"its pooling is {mode or 'not named'}")
    return _POOLING_MODES[mode], bool(settings.get("include_prompt", True))


def _dense(path: Path) -> Dense:
    settings = read_settings(path, needed=True)
    refuse_unusual(settings, _Dense.__struct_fields__, _USUAL_AFTER_POOLING)
    dense = convert(settings, _Dense, path)
    activation = _ACTIVATIONS.get(_class_name(dense.activation_function, "torch"))
    if activation is None:
        raise Unsupported(f"its activation is {dense.activation_function}")
    shape = (dense.out_features, dense.in_features)
    return Dense(need(path.with_name(WEIGHTS_FILE)), shape, dense.bias, activation)
