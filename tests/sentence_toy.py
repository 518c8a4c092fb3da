"""Tiny random sentence models of each architecture, saved as sentence-transformers saves them."""

import json
import string

import torch

TEXTS = [
    "How do I top up my card?",
    "",
    " ",
    "  Spaces  at both ends \n",
    "Ünïcödé, ΣΟΦΟΣ, 日本語 and 😀 \x00",
    "special <pad> [SEP] <s> [PAD] tokens",
    "a",
    "the quick brown fox jumps over the lazy dog, " * 20,
    *(" ".join(string.ascii_lowercase[:count]) for count in (13, 14, 15, 26)),
]
# The families with rotary positions, and what makes each one's every feature count in a toy.
ROTARY = {
    "modernbert": {"local_attention": 10, "global_attn_every_n_layers": 2, "pad_token_id": 1},
    "qwen3": {"num_key_value_heads": 1, "head_dim": 20},
    "gemma3_text": {"num_key_value_heads": 1, "head_dim": 36, "query_pre_attn_scalar": 50}
    | {"sliding_window": 14, "sliding_window_pattern": 2, "use_bidirectional_attention": True},
}
ARCHITECTURES = ("bert", "distilbert", "roberta", "xlm-roberta", "mpnet", *ROTARY)
_SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
_LETTERS = [*string.ascii_letters, *",.?:", *"üöσς日"]


def int8_isas():
    """The instruction sets that have a multiplier of bytes here, besides the portable one."""
    from fastfs.ops.native import extension

    isas = extension.available_isas()
    return isas if "dotprod" in extension.int8_multipliers() else isas[1:]


def toy_tokenizer(kind):
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    def numbered(pieces):
        return {piece: number for number, piece in enumerate(pieces)}

    pieces = [*_LETTERS, "the", *(f"##{letter}" for letter in _LETTERS)]
    if kind == "roberta":
        vocabulary = numbered([*_SPECIAL, *sorted(ByteLevel.alphabet()), "th"])
        return transformers.RobertaTokenizer(vocab=vocabulary, merges=[("t", "h")])
    if kind == "modernbert":
        steps = toy_tokenizer("roberta").backend_tokenizer
        return transformers.PreTrainedTokenizerFast(tokenizer_object=steps, pad_token="<pad>")
    if kind == "qwen3":
        vocabulary = numbered([*sorted(ByteLevel.alphabet()), "th", "<|endoftext|>"])
        options = {"unk_token": None, "add_eos_token": True, "padding_side": "left"}
        return transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[("t", "h")], **options)
    if kind == "gemma3_text":
        special = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"]
        vocabulary = numbered(
            [*special, *(f"<0x{i:02X}>" for i in range(200)), "▁", "th", *_LETTERS]
        )
        options = {"add_bos_token": True, "add_eos_token": True}
        return transformers.GemmaTokenizer(vocab=vocabulary, merges=[("t", "h")], **options)
    if kind == "xlm-roberta":
        scored = [(piece, -1.0) for piece in (*_SPECIAL, "▁", "▁the", *_LETTERS)]
        return transformers.XLMRobertaTokenizer(vocab=scored)
    if kind == "mpnet":
        return transformers.MPNetTokenizer(vocab=numbered([*_SPECIAL, "[UNK]", *pieces]))
    vocabulary = numbered(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces])
    return transformers.BertTokenizer(vocab=vocabulary, do_lower_case=kind == "bert")


def save_transformer(folder, kind="bert", hidden=24, inner=37, heads=2, layers=2, **settings):
    """Its weights are large enough for every part to matter."""
    import transformers

    torch.manual_seed(0)
    tokenizer = toy_tokenizer(kind)
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(tokenizer),
        hidden_size=hidden,
        num_attention_heads=heads,
        num_hidden_layers=layers,
        max_position_embeddings=152,
        **{"hidden_dim" if kind == "distilbert" else "intermediate_size": inner},
        **ROTARY.get(kind, {}) | settings,
    )
    model = transformers.AutoModel.from_config(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            size = 1 if "embeddings" in name or "relative" in name else weight.shape[-1] ** -0.5
            scales = weight.dim() == 1 and name.endswith("weight") and kind != "gemma3_text"
            weight.normal_(float(scales), size)  # Gemma adds the one itself
    tokenizer.model_max_length = 150
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def change_json(path, **changes):
    write_json(path, (json.loads(path.read_text()) if path.exists() else {}) | changes)


def add_modules(folder, pooling="mean_tokens", after=(), hidden=24, include_prompt=True):
    """`after` holds "Normalize", or a Dense module's (outputs, bias, activation)."""
    from safetensors.torch import save_file

    kinds = [
        "Transformer",
        "Pooling",
        *(each if each == "Normalize" else "Dense" for each in after),
    ]
    paths = ["", *(f"{number}_{kind}" for number, kind in enumerate(kinds) if number)]
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(zip(kinds, paths, strict=True))
    ]
    write_json(folder / "modules.json", modules)
    settings = {"word_embedding_dimension": hidden, "include_prompt": include_prompt}
    flags = {"pooling_mode_mean_tokens": False, f"pooling_mode_{pooling}": True}
    write_json(folder / "1_Pooling/config.json", settings | flags)
    for module, path in zip(after, paths[2:], strict=True):
        if module != "Normalize":
            outputs, bias, activation = module
            sizes = {"in_features": hidden, "out_features": outputs, "bias": bias}
            activation = {"activation_function": f"torch.nn.{activation}"}
            write_json(folder / path / "config.json", sizes | activation)
            weights = torch.nn.Linear(hidden, outputs, bias).state_dict(prefix="linear.")
            save_file(weights, folder / path / "model.safetensors")
            hidden = outputs
    return folder


def library_vectors(folder, texts=TEXTS, **options):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), device="cpu").float()
    return model.encode(texts, convert_to_tensor=True, **options)


def trained_encoder(folder, **options):
    """A TrainableEncoder whose parameters have all moved, alike in every precision."""
    from fastfs import TrainableEncoder

    torch.manual_seed(0)
    model = TrainableEncoder(folder, **{"rank": 3} | options)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model


def toy_loss(vectors):
    """A number to which each item of each vector matters in its own way."""
    return (
        vectors * torch.arange(vectors.numel(), device=vectors.device).view_as(vectors).sin()
    ).sum()


def gradients(model, texts=TEXTS):
    """Those of `toy_loss`, end to end."""
    found = torch.autograd.grad(toy_loss(model(texts)), list(model.parameters()))
    return torch.cat([each.flatten() for each in found])
