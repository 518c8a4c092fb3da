"""A saved classifier's config.json and tensors. The ranges of a head's fields are beside it."""

import json
from dataclasses import asdict, fields, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import torch
from msgspec import Meta, Struct
from torch import Tensor

from fastfs import storage
from fastfs.arguments import checks_types
from fastfs.classify.examples import Examples, Label, is_one_kind
from fastfs.classify.heads.several import MultiLabelHead
from fastfs.classify.heads.single import KernelHead, Tested
from fastfs.classify.label_sets import LabelSets
from fastfs.classify.model import Classifier
from fastfs.classify.pool import Pool
from fastfs.classify.records import PoolReport, TuningReport
from fastfs.classify.settings import Name, Settings
from fastfs.errors import InputError
from fastfs.storage import PathLike, pack_words, unpack_words

KIND, EXPORT_KIND = "few-shot-classifier", "exported-classifier"
VERSIONS = {KIND: 4, EXPORT_KIND: 1}

Tensors = dict[str, Tensor]
_Count = Annotated[int, Meta(ge=1, le=2**31)]
_Commit = Annotated[str, Meta(pattern=r"\A[0-9a-f]{40}\Z")]


class _Source(Struct):
    name: Name
    fingerprint: str
    commit: _Commit | None = None  # from version 2, for a hub model


class _Sentences(_Source, tag_field="kind", tag="sentences"):
    max_tokens: _Count | None = None  # from version 2, as are the rest
    precision: Literal["float32", "int8"] = "float32"
    prompt: str | None = None
    long: Literal["truncate", "mean"] = "truncate"
    files: str | None = None  # their fingerprint, where those three settings change the encoder's


class _Own(Struct, tag_field="kind", tag="own", forbid_unknown_fields=True):
    name: str
    fingerprint: str


class _Words(Struct, tag_field="kind", tag="words"):
    version: int
    lowercase: bool


class _Pieces(Struct, tag_field="kind", tag="pieces"):
    version: int
    model: str


class _Static(Struct, tag_field="kind", tag="static"):
    folder: Name
    options: dict[str, Any]  # checked by building the signature model
    focus: Annotated[float, Meta(gt=0, le=1)]
    max_tokens: _Count | None  # None, from version 4, reads a text whole
    vectors: _Source
    tokenizer: _Words | _Pieces


class _Pool(Struct):
    inherited_words: Annotated[int, Meta(ge=0)]
    report: PoolReport | None
    head: dict[str, Any] | None


class _Config(Struct):
    settings: Settings
    encoder: _Sentences | _Own | _Static
    head: dict[str, Any]
    classes: list[Label]
    names: list[tuple[Label, str]]
    declared: tuple[Label, ...] = ()  # from version 2
    multi_label: bool = False  # from version 3, as are the rest
    columns: tuple[Label, ...] | None = None
    pool: _Pool | None = None
    tuning: TuningReport | None = None  # from version 4


class Stored(NamedTuple):
    """What a folder holds: the encoder's saved state, and then a `Classifier`'s other fields."""

    encoder_record: dict[str, Any]
    encoder_tensors: Tensors
    features: Tensor
    head: KernelHead | MultiLabelHead
    pool: Pool
    tuning: TuningReport | None
    examples: Examples
    settings: Settings


@checks_types
def check_kind(folder: PathLike) -> str:
    """Refuse a folder that holds no classifier, and give the kind of one that does."""
    if (kind := storage.saved_kind(folder)) not in VERSIONS:
        raise InputError(f"{folder} holds no classifier; make one with `fastfs fit`")
    return kind


def is_multi_label(folder: PathLike) -> bool:
    """Whether the folder's classifier gives a text several labels."""
    check_kind(folder)
    return json.loads(Path(folder, "config.json").read_bytes()).get("multi_label") is True


def contents(model: Classifier) -> tuple[dict[str, Any], Tensors]:
    """What goes into config.json, and the tensors."""
    examples, pool = model.examples, model.pool
    pooled = model.head.pooled if isinstance(model.head, KernelHead) else None
    codes = [examples.places[label] for labels in examples.label_sets for label in labels]
    record, tensors = model.encoder.saved_state()
    tensors = tensors | {
        "examples.texts": pack_words(examples.texts),
        "examples.labels": torch.tensor(codes, dtype=torch.int64),
        "examples.features": model.features,
        "pool.texts": pack_words(pool.texts),
    }
    if pool.features is not None:
        tensors |= {"pool.encoded": pack_words(pool.encoded), "pool.features": pool.features}
    config = {
        "settings": asdict(model.settings),
        "encoder": record,
        "head": _put_head(model.head, "head", tensors),
        "classes": examples.classes,
        "declared": examples.declared,
        "names": list(examples.names.items()),
        "multi_label": model.multi_label,
        "tuning": model.tuning and asdict(model.tuning),
        "pool": {
            "inherited_words": pool.inherited_words,
            "report": pool.report and asdict(pool.report),
            "head": pooled and _put_head(pooled, "pool.head", tensors),
        },
    }
    if model.multi_label:
        config["columns"] = examples.columns
        counts = list(map(len, examples.labels))
        tensors["examples.counts"] = torch.tensor(counts, dtype=torch.int64)
    return config, tensors


def read(folder: PathLike, device: torch.device | str = "cpu") -> Stored:
    """Read and check a folder, without opening its encoder."""
    kind = check_kind(folder)
    config, tensors = storage.load_folder(folder, kind=kind, version=VERSIONS[kind])
    # Copies are aligned as the originals were, so products round in the same way.
    tensors = {name: value.clone() for name, value in tensors.items()}
    try:  # the tensors have a checksum, but config.json can be edited
        return _checked(config, tensors, device, kind == EXPORT_KIND)
    except (msgspec.ValidationError, ValueError) as error:
        raise InputError(f"{folder} is damaged: config.json is wrong: {error}") from error


def _checked(
    config: dict[str, Any], tensors: Tensors, device: torch.device | str, exported: bool
) -> Stored:
    found = msgspec.convert(config, _Config)
    if found.multi_label != ("examples.counts" in tensors):
        raise ValueError("its kind of classifier is not that of the tensors")
    if (config["encoder"]["kind"] == "static") != ("probes" in tensors):
        raise ValueError("its kind of encoder is not that of the tensors")
    is_tuned = bool(found.tuning and found.tuning.share)
    if is_tuned != any(name.startswith("update.") for name in tensors):
        raise ValueError("its tuning is not that of the tensors")
    if found.settings.threshold is None and not found.multi_label:
        raise ValueError("it has no threshold")
    if found.multi_label and (found.settings.false_alarms or found.settings.self_training):
        raise ValueError("it has settings for one label per text")
    pool_head = found.pool and found.pool.head
    if bool(pool_head) != ("pool.head.centres" in tensors) or (
        bool(found.pool) != ("pool.texts" in tensors)
    ):
        raise ValueError("its unlabelled texts are not those of the tensors")

    head_kind = MultiLabelHead if found.multi_label else KernelHead
    head = _get_head(head_kind, found.head, "head", tensors, device)
    if len(found.classes) != head.coefficients.shape[1]:
        raise ValueError(f"it must have {head.coefficients.shape[1]} classes")
    if pool_head:
        head = replace(head, pooled=_get_head(KernelHead, pool_head, "pool.head", tensors, device))
    if found.pool:
        texts, encoded = (_texts(tensors, f"pool.{name}") for name in ("texts", "encoded"))
        vectors = tensors["pool.features"].to(device) if encoded else None
        pool = Pool(texts, encoded, vectors, found.pool.inherited_words, found.pool.report)
    else:
        pool = Pool(inherited_words=len(_texts(tensors, "inferred.words")))
    ours = ("examples.", "head.", "pool.")
    others = {name: value for name, value in tensors.items() if not name.startswith(ours)}
    features, examples = (
        tensors["examples.features"].to(device),
        _examples(found, tensors, exported),
    )
    parts = features, head, pool, found.tuning, examples, found.settings
    return Stored(config["encoder"], others, *parts)


def _examples(found: _Config, tensors: Tensors, exported: bool) -> Examples:
    classes, declined = found.classes, found.settings.declined
    named = [label for label, _ in found.names]
    if not is_one_kind([*classes, *found.declared, *([] if declined is None else [declined])]):
        raise ValueError("its labels mix strings and numbers")
    # Columns follow the sorted classes, so a label that was renamed by hand could move them.
    if not all(first < second for first, second in pairwise(classes)):  # type: ignore[operator]
        raise ValueError("the classes are out of order")
    labels = [classes[code] for code in tensors["examples.labels"].tolist()]
    described = tuple(sorted(set(classes) - set(labels)))
    if not set(described) <= set(named):
        raise ValueError("a class has neither an example nor a name")
    texts = unpack_words(tensors["examples.texts"])
    rest = dict(found.names), found.declared, 0, described, exported
    if not found.multi_label:
        return Examples(texts, labels, *rest)
    if found.columns is not None and set(found.columns) != {*classes, *found.declared}:
        raise ValueError("its columns are not its classes")
    flat = iter(labels)
    sets = [tuple(islice(flat, count)) for count in tensors["examples.counts"].tolist()]
    return LabelSets(texts, sets, *rest, found.columns)


def _texts(tensors: Tensors, name: str) -> tuple[str, ...]:
    return tuple(unpack_words(tensors[name])) if name in tensors else ()


def _put_head(head: Any, prefix: str, tensors: Tensors) -> dict[str, Any]:
    """Add the head's tensors to `tensors`, and give the rest of it."""
    rest = {}
    for name, value in ((each.name, getattr(head, each.name)) for each in fields(head)):
        if isinstance(value, Tested):
            tensors |= {f"{prefix}.tested.{key}": part for key, part in value._asdict().items()}
        elif isinstance(value, Tensor | list):
            tensors[f"{prefix}.{name}"] = value if isinstance(value, Tensor) else pack_words(value)
        elif not name.startswith(("ngram", "cautions", "pooled")):  # tensors, or stored apart
            rest[name] = value
    return rest


def _get_head(
    kind: Any, rest: dict[str, Any], prefix: str, tensors: Tensors, device: torch.device | str
) -> Any:
    own: dict[str, Any] = {
        name.removeprefix(f"{prefix}."): value.to(device)
        for name, value in tensors.items()
        if name.startswith(f"{prefix}.")
    }
    # Format versions 1 and 2 did not keep these, so `load` works them out.
    own["tested"] = [own.pop(f"tested.{name}", torch.empty(0)) for name in Tested._fields]
    if "texts" in own:
        own["texts"] = unpack_words(own["texts"])
    return msgspec.convert(rest | own | {"pooled": None}, kind)
