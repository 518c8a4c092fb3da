"""A transformer's config.json as a Spec. Settings have the names that transformers gives them."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from fastfs.encoders.native.families import FAMILIES, Family
from fastfs.encoders.native.settings import (
    Size,
    Unsupported,
    convert,
    read_settings,
    refuse_unless,
    refuse_unusual,
)
from fastfs.errors import InputError
from fastfs.ops.encoder.spec import UNLIMITED, Attention, Spec

Positive = Annotated[float, msgspec.Meta(gt=0)]
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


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
    architectures: list[str] | None = None
    distance_buckets: int = 0  # only a family sets it


class _RotaryAttention(msgspec.Struct):
    """The further settings of the families that have rotary positions."""

    rope_theta: Positive
    rope_local_base_freq: Positive | None = None
    rope_parameters: dict[str, Any] | None = None  # the newer form of the two above
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    query_pre_attn_scalar: Positive | None = None
    use_bidirectional_attention: bool | None = False
    window: int | None = None
    sliding_window_pattern: Size = 1
    layer_types: list[str] | None = None  # the newer form of the one above


def read_config(path: Path) -> tuple[Architecture, Spec]:
    """The Spec has the pooling that sentence-transformers gives a bare transformer."""
    config = read_settings(path, needed=True)
    if (family := FAMILIES.get(str(config.get("model_type")))) is None:
        raise Unsupported(f"its architecture is {config.get('model_type')}")
    config = family.defaults | config
    config |= {new: config.pop(old) for old, new in family.renamed.items() if old in config}
    config |= family.fixed
    refuse_unless(config, **family.usual)
    refuse_unless(config, auto_map=None, quantization_config=None, processor_class=None)
    given = convert(config, Architecture, path)
    generates = family.block.rotary and (given.architectures or [""])[0].endswith("ForCausalLM")
    spec = Spec(
        vocabulary=given.vocab_size,
        positions=given.max_position_embeddings,
        hidden=given.hidden_size,
        inner=given.intermediate_size,
        heads=given.num_attention_heads,
        layers=given.num_hidden_layers,
        epsilon=given.layer_norm_eps,
        pooling="last" if generates else "mean",
        padding_id=1 if given.pad_token_id is None else given.pad_token_id,
        token_types=given.type_vocab_size,
        distance_buckets=given.distance_buckets,
        block=replace(family.block, norms=family.norms),
    )
    if family.block.rotary:
        spec = _with_rotary_attention(spec, family, config, path)
    if (spec.hidden % spec.heads and not spec.stated_head_width) or not (
        -1 <= spec.padding_id < spec.positions - 1
    ):
        raise InputError(f"the sizes in {path} do not allow its number of heads or its padding id")
    return given, spec


def _with_rotary_attention(spec: Spec, family: Family, config: dict[str, Any], path: Path) -> Spec:
    refuse_unless(config, rope_scaling=None, partial_rotary_factor=1)
    given = convert(config, _RotaryAttention, path)
    causal = not given.use_bidirectional_attention
    refuse_unless(config, is_causal=True if causal else None)
    bases = _rotary_bases(given, family, path)
    kinds = {_GLOBAL: Attention(UNLIMITED, 0 if causal else UNLIMITED, bases[_GLOBAL])}
    pattern = [_GLOBAL]
    if family.global_layer is not None and given.window and 0 < given.window < UNLIMITED:
        reach = (given.window - 1, 0) if causal else (given.window // 2,) * 2
        kinds[_LOCAL] = Attention(*reach, bases[_LOCAL])
        period = given.sliding_window_pattern
        place = family.global_layer % period
        pattern = [_GLOBAL if i == place else _LOCAL for i in range(min(period, spec.layers))]
    elif family.global_layer is not None:
        raise Unsupported(f"its sliding window is {given.window}")
    if unknown := set(given.layer_types or ()) - set(kinds):
        raise Unsupported(f"its layer_types include {min(unknown)}")
    if given.layer_types and len(given.layer_types) != spec.layers:
        raise InputError(f"the layer_types in {path} are not one for each layer")
    heads_a_key, left_over = divmod(spec.heads, given.num_key_value_heads or spec.heads)
    width = given.head_dim or spec.head_width
    if left_over or width % 2:
        raise InputError(f"the sizes in {path} do not allow its number of heads")
    return replace(
        spec,
        attention=tuple(kinds[each] for each in given.layer_types or pattern),
        heads_a_key=heads_a_key,
        stated_head_width=given.head_dim or 0,
        query_gain=(width / (given.query_pre_attn_scalar or width)) ** 0.5,
    )


def _rotary_bases(given: _RotaryAttention, family: Family, path: Path) -> dict[str, float]:
    """By the type of layer. A family with both types has `rope_parameters` for each."""
    older = {_GLOBAL: given.rope_theta, _LOCAL: given.rope_local_base_freq or given.rope_theta}
    newer = given.rope_parameters or {}
    if family.global_layer is None:
        newer = {_GLOBAL: newer}
    refuse_unusual(newer, tuple(older), {})
    bases = {}
    for kind, base in older.items():
        settings = convert(newer.get(kind) or {}, dict[str, Any], path)
        refuse_unusual(settings, ("rope_theta",), {"rope_type": "default"})
        bases[kind] = convert(settings.get("rope_theta", base), Positive, path)
    return bases
