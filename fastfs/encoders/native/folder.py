"""What a sentence-transformers folder's settings say that the model is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.encoders.native.families import FAMILIES, Family
from fastfs.errors import InputError
from fastfs.ops.encoder.spec import Spec
from fastfs.text.streams import read_json

WEIGHTS_FILE = "model.safetensors"
MODULES_FILE = "modules.json"
PROMPTS_FILE = "config_sentence_transformers.json"
Size = Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
Settings = TypeVar("Settings")

_POOLING_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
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


class Unsupported(Exception):
    """The model may be sound, but the native encoder does not cover it. The message says why."""


class Architecture(msgspec.Struct):
    model_type: str
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    max_position_embeddings: Size
    type_vocab_size: int = 2
    layer_norm_eps: Annotated[float, msgspec.Meta(ge=0)] = 1e-12
    pad_token_id: int | None = 1
    tokenizer_class: str | None = None
    distance_buckets: int = 0  # only a family sets it


class Reading(msgspec.Struct):
    max_seq_length: Size | None = None
    do_lower_case: bool = False


class Prompts(msgspec.Struct):
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None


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
    architecture: Architecture
    reading: Reading
    prompts: Prompts = field(default_factory=Prompts)
    pooling: str = "mean"
    pools_prompt: bool = True
    after_pooling: list[Dense | None] = field(default_factory=list)  # None normalises

    @property
    def family(self) -> Family:
        return FAMILIES[self.architecture.model_type]

    @property
    def spec(self) -> Spec:
        config = self.architecture
        return Spec(
            vocabulary=config.vocab_size,
            positions=config.max_position_embeddings,
            hidden=config.hidden_size,
            inner=config.intermediate_size,
            heads=config.num_attention_heads,
            layers=config.num_hidden_layers,
            epsilon=config.layer_norm_eps,
            pooling=self.pooling,
            padding_id=1 if config.pad_token_id is None else config.pad_token_id,
            token_types=config.type_vocab_size,
            distance_buckets=config.distance_buckets,
        )

    def later_modules(self) -> dict[str, Dense | None]:
        """Those after pooling, by the names that their weights go under."""
        return {f"after_pooling.{number}": each for number, each in enumerate(self.after_pooling)}


def describe(folder: Path) -> Description:
    """A folder with no list of modules is a transformer and mean pooling."""
    listing = folder / MODULES_FILE
    if not listing.is_file():
        return _transformer(folder)
    modules = convert(read_json(listing), list[_Module], listing)
    kinds = [_class_name(module.type, "sentence_transformers") for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"}:
        raise Unsupported(f"its modules are {', '.join(kinds)}")
    found = _transformer(folder / modules[0].path)
    found.pooling, found.pools_prompt = _pooling(folder / modules[1].path / "config.json")
    for kind, module in zip(kinds[2:], modules[2:], strict=True):
        path = folder / module.path / "config.json"
        if kind == "Normalize":
            refuse_unusual(read_settings(path), (), _USUAL_AFTER_POOLING)
        found.after_pooling.append(_dense(path) if kind == "Dense" else None)
    settings = read_settings(path := folder / PROMPTS_FILE)
    refuse_unless(settings, model_type="SentenceTransformer", truncate_dim=None)
    found.prompts = convert(settings, Prompts, path)
    return found


def read_settings(path: Path, *, needed: bool = False) -> dict[str, Any]:
    if needed:
        need(path)
    return convert(read_json(path), dict[str, Any], path) if path.is_file() else {}


def need(path: Path) -> Path:
    if not path.is_file():
        raise Unsupported(f"it has no {path.name}")
    return path


def convert(settings: Any, kind: type[Settings], path: Path) -> Settings:
    try:
        return msgspec.convert(settings, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"cannot read {path}: {error}") from error


def refuse_unless(settings: dict[str, Any], **usual: Any) -> None:
    for key, value in usual.items():
        if settings.get(key) not in (None, value):
            raise Unsupported(f"its {key} is {settings[key]}")


def refuse_unusual(settings: dict[str, Any], read: tuple[str, ...], usual: dict[str, Any]) -> None:
    """So that a setting from a later version of a library is never ignored."""
    others = {key: value for key, value in settings.items() if value and key not in read}
    refuse_unless(others, **dict.fromkeys(others) | usual)


def _class_name(path: str, package: str) -> str:
    return path.rpartition(".")[2] if path.startswith(package + ".") else path


def _transformer(folder: Path) -> Description:
    config = read_settings(path := folder / "config.json", needed=True)
    if (family := FAMILIES.get(str(config.get("model_type")))) is None:
        raise Unsupported(f"its architecture is {config.get('model_type')}")
    config = {family.renamed.get(key, key): value for key, value in config.items()} | family.fixed
    refuse_unless(config, hidden_act="gelu", position_embedding_type="absolute", is_decoder=False)
    refuse_unless(
        config, auto_map=None, quantization_config=None, relative_attention_num_buckets=32
    )
    refuse_unless(config, processor_class=None)
    refuse_unless(read_settings(folder / "adapter_config.json"), peft_type=None)
    architecture = convert(config, Architecture, path)
    need(folder / WEIGHTS_FILE)
    # Early versions named this file after the architecture.
    path = min(folder.glob("sentence_*_config.json"), default=folder / "sentence_bert_config.json")
    settings = read_settings(path)
    refuse_unusual(settings, (*Reading.__struct_fields__, "unpad_inputs"), _USUAL)
    return Description(folder, architecture, convert(settings, Reading, path))


def _pooling(path: Path) -> tuple[str, bool]:
    settings = read_settings(path, needed=True)
    flags = [key[13:] for key, on in settings.items() if key.startswith("pooling_mode_") and on]
    modes = settings.get("pooling_mode") or [_POOLING_FLAGS.get(flag, flag) for flag in flags]
    mode = " and ".join(map(str, modes)) if isinstance(modes, list) else modes
    if mode not in _POOLING_FLAGS.values():
        raise Unsupported(f"its pooling is {mode or 'not named'}")
    return mode, bool(settings.get("include_prompt", True))


def _dense(path: Path) -> Dense:
    settings = read_settings(path, needed=True)
    refuse_unusual(settings, _Dense.__struct_fields__, _USUAL_AFTER_POOLING)
    dense = convert(settings, _Dense, path)
    activation = _ACTIVATIONS.get(_class_name(dense.activation_function, "torch"))
    if activation is None:
        raise Unsupported(f"its activation is {dense.activation_function}")
    shape = (dense.out_features, dense.in_features)
    return Dense(need(path.with_name(WEIGHTS_FILE)), shape, dense.bias, activation)
