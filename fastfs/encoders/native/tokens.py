"""A model's tokenizer, set up as transformers would set it up."""

from typing import Any

from fastfs.encoders.native.folder import Description, need, read_settings, refuse_unless
from fastfs.errors import InputError
from fastfs.text import hub


def open_tokenizer(model: Description) -> tuple[Any, int]:
    """The tokenizer, which neither pads nor cuts, and how many tokens the model reads."""
    from tokenizers import normalizers

    folder, architecture = model.transformer, model.architecture
    settings = read_settings(folder / "tokenizer_config.json")
    refuse_unless(settings, truncation_side="right", auto_map=None, split_special_tokens=False)
    path = need(folder / hub.TOKENIZER_FILE)
    tokenizer = hub.load_tokenizer(str(folder))
    _apply(settings, settings.get("tokenizer_class") or architecture.model_type, tokenizer)
    if model.reading.do_lower_case:
        rest = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *rest])
    if tokenizer.get_vocab_size(with_added_tokens=False) > architecture.vocab_size:
        raise InputError(f"{path} has more tokens than the model's {architecture.vocab_size}")
    positions = architecture.max_position_embeddings - architecture.padding_id - 1
    limit = model.reading.max_seq_length or settings.get("model_max_length") or positions
    if not isinstance(limit, int | float) or not limit >= 1:
        raise InputError(f"the model_max_length in {folder} must be a count, not {limit!r}")
    return tokenizer, int(min(limit, positions))


def _apply(settings: dict[str, Any], kind: str, tokenizer: Any) -> None:
    """These classes put their own settings, or their defaults, over those of tokenizer.json."""
    from tokenizers import normalizers, pre_tokenizers

    kind = kind.lower().replace("-", "").removesuffix("fast").removesuffix("tokenizer")
    if kind in ("bert", "distilbert", "mpnet"):
        tokenizer.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents"),
            lowercase=settings.get("do_lower_case", True),
        )
    elif kind == "roberta":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(settings.get("add_prefix_space", False))
    elif kind == "xlmroberta":
        scheme = "always" if settings.get("add_prefix_space", True) else "never"
        steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
