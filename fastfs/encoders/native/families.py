"""The families of transformers that run natively. Each is a short entry of data."""

from dataclasses import dataclass, field
from typing import Any

from fastfs.ops.encoder.spec import Block

# Where a checkpoint has the weights that lie outside the layers, by their names in a Spec.
_BERT_OUTSIDE = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "token_types": "embeddings.token_type_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
    "distance_bias": "encoder.relative_attention_bias",
}
_BERT_USUAL = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "relative_attention_num_buckets": 32,
}


@dataclass(frozen=True)
class Family:
    """How a family's config.json and checkpoint are read as a Spec and its weights."""

    tokenizer_class: str  # unless the folder names another
    layers: str  # what a layer's number follows
    # Several names are joined by rows. Parts that have one name share out its rows, in this order.
    parts: dict[str, tuple[str, ...]]
    outside: dict[str, str] = field(default_factory=_BERT_OUTSIDE.copy)
    block: Block = field(default_factory=Block)
    defaults: dict[str, Any] = field(default_factory=dict)  # transformers', by its own names
    renamed: dict[str, str] = field(default_factory=dict)  # to the names in config.py
    fixed: dict[str, Any] = field(default_factory=dict)  # whatever its config.json says
    usual: dict[str, Any] = field(default_factory=_BERT_USUAL.copy)  # the only values that it runs
    global_layer: int | None = None  # the place in each `sliding_window_pattern` with no window

    @property
    def norms(self) -> tuple[str, ...]:
        """Those that it has a name for, which stand in for its `block`'s."""
        return tuple(name for name in (*self.outside, *self.parts) if name.endswith("_norm"))

    def stored_names(self, name: str) -> list[str]:
        """The checkpoint's tensors that make up the weight `name` of a Spec."""
        *place, end = name.split(".")
        if place[0] != "layers":
            return [f"{self.outside[place[0]]}.{end}"]
        return [f"{self.layers}.{place[1]}.{each}.{end}" for each in self.parts[place[2]]]

    def share_of(self, name: str) -> tuple[int, int]:
        """Which of how many equal shares of its stored tensors' rows the weight `name` is."""
        part = name.split(".")[-2]
        sharing = [each for each, stored in self.parts.items() if stored == self.parts.get(part)]
        return (sharing.index(part), len(sharing)) if sharing else (0, 1)


_BERT = {
    "project": ("attention.self.query", "attention.self.key", "attention.self.value"),
    "merge": ("attention.output.dense",),
    "attention_norm": ("attention.output.LayerNorm",),
    "expand": ("intermediate.dense",),
    "contract": ("output.dense",),
    "feed_forward_norm": ("output.LayerNorm",),
}
_FROM_ZERO = {"pad_token_id": -1}  # positions do not count on from the padding's id
_ROTARY = _FROM_ZERO | {"type_vocab_size": 0}
_DECODER_OUTSIDE = {"words": "embed_tokens", "final_norm": "norm"}
_DECODER = {
    "attention_input_norm": ("input_layernorm",),
    "project": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "query_norm": ("self_attn.q_norm",),
    "key_norm": ("self_attn.k_norm",),
    "merge": ("self_attn.o_proj",),
    "gate": ("mlp.gate_proj",),
    "expand": ("mlp.up_proj",),
    "contract": ("mlp.down_proj",),
}

FAMILIES = {
    "bert": Family("BertTokenizer", "encoder.layer", _BERT, fixed=_FROM_ZERO),
    "roberta": Family("RobertaTokenizer", "encoder.layer", _BERT),
    "xlm-roberta": Family("XLMRobertaTokenizer", "encoder.layer", _BERT),
    "distilbert": Family(
        "BertTokenizer",
        "transformer.layer",
        {
            "project": ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
            "merge": ("attention.out_lin",),
            "attention_norm": ("sa_layer_norm",),
            "expand": ("ffn.lin1",),
            "contract": ("ffn.lin2",),
            "feed_forward_norm": ("output_layer_norm",),
        },
        renamed={
            "dim": "hidden_size",
            "hidden_dim": "intermediate_size",
            "n_layers": "num_hidden_layers",
            "n_heads": "num_attention_heads",
            "activation": "hidden_act",
        },
        fixed=_FROM_ZERO | {"type_vocab_size": 0, "layer_norm_eps": 1e-12},
    ),
    "mpnet": Family(
        "MPNetTokenizer",
        "encoder.layer",
        _BERT
        | {
            "project": ("attention.attn.q", "attention.attn.k", "attention.attn.v"),
            "merge": ("attention.attn.o",),
            "attention_norm": ("attention.LayerNorm",),
        },
        fixed={"pad_token_id": 1, "type_vocab_size": 0, "distance_buckets": 32},
    ),
    "modernbert": Family(
        "TokenizersBackend",
        "layers",
        {
            "attention_input_norm": ("attn_norm",),
            "project": ("attn.Wqkv",),
            "merge": ("attn.Wo",),
            "feed_forward_input_norm": ("mlp_norm",),
            "gate": ("mlp.Wi",),
            "expand": ("mlp.Wi",),
            "contract": ("mlp.Wo",),
        },
        {
            "words": "embeddings.tok_embeddings",
            "embedding_norm": "embeddings.norm",
            "final_norm": "final_norm",
        },
        Block(biases=False, gated=True, rotary=True),
        defaults={"norm_eps": 1e-5, "local_attention": 128, "global_attn_every_n_layers": 3}
        | {"global_rope_theta": 160_000, "local_rope_theta": 10_000},
        renamed={
            "norm_eps": "layer_norm_eps",
            "local_attention": "window",
            "global_attn_every_n_layers": "sliding_window_pattern",
            "global_rope_theta": "rope_theta",
            "local_rope_theta": "rope_local_base_freq",
        },
        fixed=_ROTARY
        | {
            "use_bidirectional_attention": True,
            "num_key_value_heads": None,
            "query_pre_attn_scalar": None,
        },
        usual={"hidden_activation": "gelu", "sliding_window": None, "head_dim": None}
        | dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias"), False),
        global_layer=0,
    ),
    "qwen3": Family(
        "Qwen2Tokenizer",
        "layers",
        _DECODER | {"feed_forward_input_norm": ("post_attention_layernorm",)},
        _DECODER_OUTSIDE,
        Block(centred=False, biases=False, activation="silu", gated=True, rotary=True),
        defaults={
            "rms_norm_eps": 1e-6,
            "num_key_value_heads": 32,
            "head_dim": 128,
            "rope_theta": 10_000,
        },
        renamed={"rms_norm_eps": "layer_norm_eps"},
        fixed=_ROTARY | {"use_bidirectional_attention": False, "query_pre_attn_scalar": None},
        usual={"hidden_act": "silu", "attention_bias": False, "use_sliding_window": False},
    ),
    "gemma3_text": Family(
        "GemmaTokenizer",
        "layers",
        _DECODER
        | {
            "attention_output_norm": ("post_attention_layernorm",),
            "feed_forward_input_norm": ("pre_feedforward_layernorm",),
            "feed_forward_output_norm": ("post_feedforward_layernorm",),
        },
        _DECODER_OUTSIDE,
        Block(
            centred=False,
            norm_offset=1,
            biases=False,
            activation="gelu_tanh",
            gated=True,
            rotary=True,
            scales_words=True,
        ),
        defaults={"rms_norm_eps": 1e-6, "num_key_value_heads": 4, "head_dim": 256}
        | {"query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6}
        | {"rope_theta": 1_000_000, "rope_local_base_freq": 10_000},
        renamed={"rms_norm_eps": "layer_norm_eps", "sliding_window": "window"},
        fixed=_ROTARY,
        usual={
            "hidden_activation": "gelu_pytorch_tanh",
            "attention_bias": False,
            "attn_logit_softcapping": None,
        },
        global_layer=-1,
    ),
}
