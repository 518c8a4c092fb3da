"""What a classifier has learned, as settings and tensors. Its encoder is saved beside them."""

from dataclasses import asdict, fields, replace
from itertools import islice, pairwise
from typing import Any

import msgspec
import torch
from torch import Tensor

from fastfs.classify.examples import Examples, is_one_kind
from fastfs.classify.fitted import Fitted
from fastfs.classify.head import KernelHead, Tested
from fastfs.classify.label_sets import LabelSets
from fastfs.classify.model import Classifier
from fastfs.classify.multilabel_head import MultiLabelHead
from fastfs.classify.multilabel_model import MultiLabelModel
from fastfs.classify.pool import Pool
from fastfs.classify.schema import Config, Settings
from fastfs.storage import pack_words, unpack_words

Tensors = dict[str, Tensor]


def take_apart(model: Fitted) -> tuple[dict[str, Any], Tensors]:
    examples, pool, pool_head = model.examples, model.pool, getattr(model, "pool_head", None)
    codes = [examples.places[label] for labels in examples.label_sets for label in labels]
    tensors = {
        "examples.texts": pack_words(examples.texts),
        "examples.labels": torch.tensor(codes, dtype=torch.int64),
        "examples.features": model.features,
        "pool.texts": pack_words(pool.texts),
    }
    if pool.features is not None:
        tensors |= {"pool.encoded": pack_words(pool.encoded), "pool.features": pool.features}
    config = {
        "head": _put_head(model.head, "head", tensors),
        "classes": examples.classes,
        "declared": examples.declared,
        "names": list(examples.names.items()),
        "multi_label": model.multi_label,
        "pool": {
            "inherited_words": pool.inherited_words,
            "report": model.pool_report and asdict(model.pool_report),
            "head": pool_head and _put_head(pool_head, "pool.head", tensors),
        },
    }
    if isinstance(examples, LabelSets):
        config["columns"] = examples.columns
        counts = list(map(len, examples.labels))
        tensors["examples.counts"] = torch.tensor(counts, dtype=torch.int64)
    return config, tensors


def checked(
    config: dict[str, Any], tensors: Tensors, device: torch.device, exported: bool
) -> tuple[Settings, type[Fitted], dict[str, Any]]:
    """The settings, the kind of classifier, and its fields but for the encoder.

    The tensors have a checksum, but config.json can be edited: that raises a ValueError.
    """
    found = msgspec.convert(config, Config)
    if found.multi_label != ("examples.counts" in tensors):
        raise ValueError("its kind of classifier is not that of the tensors")
    if (config["encoder"]["kind"] == "static") != ("probes" in tensors):
        raise ValueError("its kind of encoder is not that of the tensors")
    if found.settings.threshold is None and not found.multi_label:
        raise ValueError("it has no threshold")
    pool_head = found.pool and found.pool.head
    if bool(pool_head) != ("pool.head.centres" in tensors) or (
        bool(found.pool) != ("pool.texts" in tensors)
    ):
        raise ValueError("its unlabelled texts are not those of the tensors")

    head_kind = MultiLabelHead if found.multi_label else KernelHead
    head = _get_head(head_kind, found.head, "head", tensors, device)
    if len(found.classes) != head.coefficients.shape[1]:
        raise ValueError(f"it must have {head.coefficients.shape[1]} classes")
    features = tensors["examples.features"].to(device)
    examples = replace(_examples(found, tensors), exported=exported)
    parts = {"examples": examples, "features": features, "head": head}
    if found.pool:
        texts, encoded = (_texts(tensors, f"pool.{name}") for name in ("texts", "encoded"))
        vectors = tensors["pool.features"].to(device) if encoded else None
        parts["pool"] = Pool(texts, encoded, vectors, found.pool.inherited_words)
        parts["pool_report"] = found.pool.report
    if pool_head:
        parts["pool_head"] = _get_head(KernelHead, pool_head, "pool.head", tensors, device)
    return found.settings, MultiLabelModel if found.multi_label else Classifier, parts


def others(tensors: Tensors) -> Tensors:
    """Those that are the encoder's."""
    ours = ("examples.", "head.", "pool.")
    return {name: value for name, value in tensors.items() if not name.startswith(ours)}


def witnesses(parts: dict[str, Any]) -> tuple[list[str], Tensor]:
    """Texts with their stored features, by which an encoder can be known again."""
    examples = parts["examples"]
    if examples.texts or examples.exported:
        return examples.texts, parts["features"]
    return list(examples.readable_names.values()), parts["head"].centres


def _examples(found: Config, tensors: Tensors) -> Examples:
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
    texts, rest = unpack_words(tensors["examples.texts"]), (dict(found.names), found.declared)
    if not found.multi_label:
        return Examples(texts, labels, *rest, described=described)
    if found.columns is not None and set(found.columns) != {*classes, *found.declared}:
        raise ValueError("its columns are not its classes")
    flat = iter(labels)
    sets = [tuple(islice(flat, count)) for count in tensors["examples.counts"].tolist()]
    return LabelSets(texts, sets, *rest, described=described, columns=found.columns)


def _texts(tensors: Tensors, name: str) -> tuple[str, ...]:
    return tuple(unpack_words(tensors[name])) if name in tensors else ()


def _put_head(head: Any, prefix: str, tensors: Tensors) -> dict[str, Any]:
    """Adds the head's tensors to `tensors`, and gives the rest of it."""
    rest = {}
    for name, value in ((each.name, getattr(head, each.name)) for each in fields(head)):
        if name == "tested":
            parts = value._asdict() if value else {}
            tensors |= {f"{prefix}.tested.{key}": part for key, part in parts.items()}
        elif isinstance(value, Tensor | list):
            tensors[f"{prefix}.{name}"] = value if isinstance(value, Tensor) else pack_words(value)
        elif not name.startswith("ngram"):  # tensors that only an exported head has
            rest[name] = value
    return rest


def _get_head(
    kind: Any, rest: dict[str, Any], prefix: str, tensors: Tensors, device: torch.device
) -> Any:
    own: dict[str, Any] = {
        name.removeprefix(f"{prefix}."): value.to(device)
        for name, value in tensors.items()
        if name.startswith(f"{prefix}.")
    }
    tested = [own.pop(key) for name in Tested._fields if (key := f"tested.{name}") in own]
    if "texts" in own:
        own["texts"] = unpack_words(own["texts"])
    return msgspec.convert(rest | own | {"tested": tested or None}, kind)
