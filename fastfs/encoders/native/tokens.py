"""A model's tokenizer, for the set-ups in which it is known to equal that of transformers.

Most of transformers' classes take only the vocabulary and the added tokens from tokenizer.json, and
build the other steps themselves. Those steps are built alike here. Any class, setting or added
token beyond these lists raises Unsupported, which leaves the model to the library.
"""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers, processors

from fastfs.encoders import windows
from fastfs.encoders.native.folder import Description
from fastfs.encoders.native.settings import (
    Unsupported,
    need,
    read_settings,
    refuse_unless,
    refuse_unusual,
)
from fastfs.errors import InputError
from fastfs.text import hub

Settings = dict[str, Any]

_FILE_AS_IT_IS = ("PreTrainedTokenizer", "TokenizersBackend")
_BERT_TOKENS = {
    f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")
}
_ROBERTA_TOKENS = {
    **dict.fromkeys(("bos_token", "cls_token"), "<s>"),
    **dict.fromkeys(("eos_token", "sep_token"), "</s>"),
    **{f"{role}_token": f"<{role}>" for role in ("unk", "pad", "mask")},
}
_GEMMA_TOKENS = {f"{role}_token": f"<{role}>" for role in ("unk", "bos", "eos", "pad", "mask")}
_QWEN_END = "<|endoftext|>"
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_ROLES = (*_ROBERTA_TOKENS, "boi_token", "eoi_token", "image_token")
_TOKEN_LISTS = (
    "additional_special_tokens",
    "extra_special_tokens",
    "model_specific_special_tokens",
)
_FOLLOWED = (
    *("tokenizer_class", "added_tokens_decoder", "model_max_length", "max_len", "add_prefix_space"),
    *("do_lower_case", "strip_accents", "tokenize_chinese_chars", "model_input_names"),
    *_ROLES,
    *_TOKEN_LISTS,
)
# transformers drops these, overrides them in each call, or uses them only for offsets and decoding.
_WITHOUT_EFFECT: tuple[str, ...] = (
    *("name_or_path", "special_tokens_map_file", "tokenizer_file", "full_tokenizer_file"),
    *("backend", "is_local", "local_files_only", "do_basic_tokenize", "never_split"),
    *("add_bos_token", "add_eos_token", "max_length", "stride", "truncation_strategy"),
    *("pad_to_multiple_of", "clean_up_tokenization_spaces", "errors", "trim_offsets"),
)
_OTHER_PROCESSING = ("*processor_config.json",)
_CHAT_TEMPLATES = ("chat_template.*", "additional_chat_templates")


class _Model(msgspec.Struct):
    """How a vocabulary is applied. The vocabulary itself is large, and is skipped."""

    unk_token: str | None = None
    unk_id: int | None = None
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None
    max_input_chars_per_word: int | None = None
    dropout: float | None = None
    fuse_unk: bool | None = None
    byte_fallback: bool | None = None
    ignore_merges: bool | None = None


class _File(msgspec.Struct):
    model: _Model
    added_tokens: list[Settings] = []
    normalizer: Settings | None = None
    truncation: Settings | None = None
    padding: Settings | None = None


def open_tokenizer(model: Description) -> tuple[Any, int]:
    """The tokenizer, which neither pads nor cuts, and how many tokens the model reads."""
    folder, architecture = model.transformer, model.architecture
    path = need(folder / hub.TOKENIZER_FILE)
    stored = hub.load_tokenizer(str(folder))
    if stored.get_vocab_size(with_added_tokens=False) > architecture.vocab_size:
        raise InputError(f"{path} has more tokens than the model's {architecture.vocab_size}")
    with hub.reporting(f"cannot read {path}"):
        file = msgspec.json.decode(path.read_bytes(), type=_File)
    settings = _read_tokenizer_settings(model, file)
    named = settings.get("tokenizer_class") or architecture.tokenizer_class
    kind = str(named or model.family.tokenizer_class).removesuffix("Fast")
    # transformers ignores the named class if the family's own runs the file as it is.
    classes = () if model.family.tokenizer_class in _FILE_AS_IT_IS else _CLASSES
    if kind not in (*classes, *_FILE_AS_IT_IS):
        raise Unsupported(f"its tokenizer_class is {named}")
    build, special_tokens = _CLASSES.get(kind, (None, {}))
    settings = special_tokens | settings
    _check_added_tokens(folder, file, settings, needed=special_tokens)
    tokenizer = stored if build is None else build(stored, file, settings)
    if any(tokenizer.encode("a").type_ids):
        raise Unsupported("its tokenizer gives a text a second token type")
    if model.spec.block.rotary and not tokenizer.encode("").ids:
        raise Unsupported("its tokenizer gives an empty text no token")
    if model.spec.block.rotary and not model.pools_prompt:
        # sentence-transformers counts a closing token as part of the prompt unless it has a role.
        probe, roles = tokenizer.encode("a"), [_content(settings.get(key)) for key in _ROLES]
        if not (probe.special_tokens_mask[-1] and tokenizer.id_to_token(probe.ids[-1]) in roles):
            raise Unsupported("its include_prompt is off, and no special token closes a text")
    if model.reading.do_lower_case:
        _lower_case(tokenizer)
    stated = model.reading.max_seq_length or settings.get(
        "model_max_length", settings.get("max_len")
    )
    if stated is not None and not (isinstance(stated, int | float) and stated >= 1):
        raise InputError(f"the model_max_length in {folder} must be a count, not {stated!r}")
    if model.spec.block.rotary and model.reading.max_seq_length:  # no table of positions runs out
        return tokenizer, model.reading.max_seq_length
    return tokenizer, windows.token_limit(stated, model.spec.positions, model.spec.padding_id)


def _read_tokenizer_settings(model: Description, file: _File) -> Settings:
    folder, harmless = model.transformer, _WITHOUT_EFFECT
    if model.lists_modules:  # then only a modality_config, which is refused, would turn it on
        harmless += ("chat_template",)
    if model.spec.block.rotary:  # only distances count, and padding changes none
        harmless += ("padding_side",)
    for pattern in _OTHER_PROCESSING + (() if model.lists_modules else _CHAT_TEMPLATES):
        for path in folder.glob(pattern):
            raise Unsupported(f"it has {path.name}")
    settings = read_settings(folder / "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:  # which replaces the older file
        older = read_settings(folder / "special_tokens_map.json")
        refuse_unusual(older, (*_ROLES, *_TOKEN_LISTS), {})
        for key in _TOKEN_LISTS:
            older[key] = [*_listed(settings.get(key)), *_listed(older.get(key))]
        settings |= older
    sides = {"truncation_side": file.truncation, "padding_side": file.padding}
    stored = {key: (step or {}).get("direction", "right").lower() for key, step in sides.items()}
    refuse_unusual(stored | settings, _FOLLOWED + harmless, dict.fromkeys(sides, "right"))
    if "attention_mask" not in settings.get("model_input_names", ["attention_mask"]):
        raise Unsupported("its model_input_names lack attention_mask")
    return settings


def _check_added_tokens(folder: Path, file: _File, settings: Settings, needed: Settings) -> None:
    """Every added or special token that any file names must be in tokenizer.json, and alike there.

    A class that builds its own steps has `needed` roles, which must be filled. It reads any
    added_tokens_decoder instead of the file, so that must then have all of the tokens.
    """
    added = {
        str(token["id"]): {key: value for key, value in token.items() if key != "id"}
        for token in file.added_tokens
    }
    ids = {token["content"]: token["id"] for token in file.added_tokens}
    if "added_tokens_decoder" in settings:
        listed = settings["added_tokens_decoder"]
        if not isinstance(listed, dict) or (listed if needed else added | listed) != added:
            raise Unsupported("its added_tokens_decoder differs from tokenizer.json")
    elif ids | read_settings(folder / "added_tokens.json") != ids:
        raise Unsupported("its added_tokens.json differs from tokenizer.json")
    special = [settings[key] for key in _ROLES if key in needed or settings.get(key) is not None]
    special += [token for key in _TOKEN_LISTS for token in _listed(settings.get(key))]
    if file.padding and "pad_token" not in settings:
        special.append(file.padding["pad_token"])
    for token in special:
        if _content(token) not in ids:
            raise Unsupported(f"its special token {_content(token)} is not added in tokenizer.json")


def _listed(tokens: Any) -> list[Any]:
    return list(tokens.values() if isinstance(tokens, dict) else tokens or ())


def _content(token: Any) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)


def _word_pieces(stored: Any, file: _File, settings: Settings) -> Any:
    unknown = _content(settings["unk_token"])
    wanted = _Model(unknown, continuing_subword_prefix="##", max_input_chars_per_word=100)
    tokenizer = _vocabulary(stored, file, "WordPiece", wanted)
    tokenizer.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return _with_added_tokens(tokenizer, file, settings["cls_token"], settings["sep_token"])


def _byte_pairs(stored: Any, file: _File, settings: Settings) -> Any:
    tokenizer = _vocabulary(stored, file, "BPE", _Model())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(settings.get("add_prefix_space", False))
    return _with_added_tokens(tokenizer, file, settings["cls_token"], settings["sep_token"])


def _unigrams(stored: Any, file: _File, settings: Settings) -> Any:
    tokenizer = _vocabulary(stored, file, "Unigram", _Model(unk_id=3))
    steps = file.normalizer.get("normalizers", [file.normalizer]) if file.normalizer else []
    if maps := [step["precompiled_charsmap"] for step in steps if "precompiled_charsmap" in step]:
        tokenizer.normalizer = normalizers.Precompiled(base64.b64decode(maps[0]))
    scheme = "always" if settings.get("add_prefix_space", True) else "never"
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
    )
    return _with_added_tokens(tokenizer, file, settings["bos_token"], settings["eos_token"])


def _qwen_pairs(stored: Any, file: _File, settings: Settings) -> Any:
    # The class adds its special tokens a second time, with none of these flags.
    for token in file.added_tokens:
        refuse_unusual(token, ("id", "content", "special"), {})
    if _QWEN_END not in (token["content"] for token in file.added_tokens):
        raise Unsupported(f"its special token {_QWEN_END} is not added in tokenizer.json")
    tokenizer = _vocabulary(stored, file, "BPE", _Model())
    tokenizer.normalizer = normalizers.NFC()
    bytes_ = pre_tokenizers.ByteLevel(bool(settings.get("add_prefix_space")), use_regex=False)
    words = pre_tokenizers.Split(Regex(_QWEN_WORDS), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, bytes_])
    tokenizer.post_processor = stored.post_processor
    return _with_added_tokens(tokenizer, file)


def _gemma_pairs(stored: Any, file: _File, settings: Settings) -> Any:
    wanted = _Model(_content(settings["unk_token"]), fuse_unk=True, byte_fallback=True)
    tokenizer = _vocabulary(stored, file, "BPE", wanted)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.post_processor = stored.post_processor
    return _with_added_tokens(tokenizer, file)


# Each class's steps, and the special tokens that it has unless the settings name others.
_CLASSES: dict[str, tuple[Callable[[Any, _File, Settings], Any], Settings]] = {
    "BertTokenizer": (_word_pieces, _BERT_TOKENS),
    "DistilBertTokenizer": (_word_pieces, _BERT_TOKENS),
    "MPNetTokenizer": (_word_pieces, _ROBERTA_TOKENS | {"unk_token": "[UNK]"}),
    "RobertaTokenizer": (_byte_pairs, _ROBERTA_TOKENS),
    "XLMRobertaTokenizer": (_unigrams, _ROBERTA_TOKENS),
    "Qwen2Tokenizer": (_qwen_pairs, dict.fromkeys(("eos_token", "pad_token"), _QWEN_END)),
    "GemmaTokenizer": (_gemma_pairs, _GEMMA_TOKENS),
}


def _vocabulary(stored: Any, file: _File, kind: str, wanted: _Model) -> Any:
    """A tokenizer with no steps but the file's vocabulary, which must be applied as `wanted`."""
    refuse_unless({"vocabulary": type(stored.model).__name__}, vocabulary=kind)
    for key, value in msgspec.structs.asdict(file.model).items():
        if (value or None) != getattr(wanted, key):
            raise Unsupported(f"the {key} in its tokenizer.json is {value}")
    tokenizer = Tokenizer(stored.model)
    tokenizer.decoder = stored.decoder
    return tokenizer


def _with_added_tokens(tokenizer: Any, file: _File, *ends: Any) -> Any:
    """They are added after the normaliser is set, because some of them pass through it.

    `ends` are the tokens that open and close a text, for a class that does not take the file's.
    """
    added = sorted(file.added_tokens, key=lambda token: token["id"])
    tokenizer.add_tokens(
        [AddedToken(**{key: each[key] for key in each if key != "id"}) for each in added]
    )
    if ends:
        opening, closing = ((each, tokenizer.token_to_id(each)) for each in map(_content, ends))
        tokenizer.post_processor = processors.BertProcessing(closing, opening)
    return tokenizer


def _lower_case(tokenizer: Any) -> None:
    """What sentence-transformers does for its own do_lower_case."""
    own = tokenizer.normalizer
    steps = list(own) if type(own).__name__ == "Sequence" else [] if own is None else [own]
    if not any(isinstance(step, normalizers.Lowercase) for step in steps):
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *steps])
