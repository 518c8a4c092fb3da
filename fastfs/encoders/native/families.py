"""The families of transformers that run natively. Each is a short entry of data."""

from dataclasses import dataclass, field
from typing import Any

# Where a checkpoint has the weights that lie outside the layers, by their names in a Spec.
_EMBEDDINGS = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "token_types": "embeddings.token_type_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
    "distance_bias": "encoder.relative_attention_bias",
}


@dataclass(frozen=True)
class Family:
    """How a family's config.json and checkpoint are read as a Spec and its weights."""

    tokenizer_class: str  # unless the folder names another
    layers: str  # what a layer's number follows
    parts: dict[str, tuple[str, ...]]  # several names are joined by rows
    renamed: dict[str, str] = field(default_factory=dict)  # its settings, to BERT's names for them
    fixed: dict[str, Any] = field(default_factory=dict)  # whatever its config.json says

    def stored_names(self, name: str) -> list[str]:
        """The checkpoint's tensors that make up the weight `name` of a Spec."""
        *place, end = name.split(".")
        if place[0] != "layers":
            return [f"{_EMBEDDINGS[place[0]]}.{end}"]
        return [f"{self.layers}.{place[1]}.{each}.{end}" for each in self.parts[place[2]]]


_BERT = {
    "project": ("attention.self.query", "attention.self.key", "attention.self.value"),
    "merge": ("attention.output.dense",),
    "attention_norm": ("attention.output.LayerNorm",),
    "expand": ("intermediate.dense",),
    "contract": ("output.dense",),
    "feed_forward_norm": ("output.LayerNorm",),
}
_FROM_ZERO = {"pad_token_id": -1}  # positions do not count on from the padding's id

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
}
