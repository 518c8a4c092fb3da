"""A tokenizer gives transformers' tokens, or is left to that library."""

import json

import pytest
from sentence_toy import ROTARY, TEXTS, add_modules, change_json, save_transformer, toy_tokenizer

from fastfs.encoders.folders import find_model
from fastfs.encoders.native.folder import describe
from fastfs.encoders.native.settings import Unsupported
from fastfs.encoders.native.tokens import open_tokenizer

SETTINGS, FILE = "tokenizer_config.json", "tokenizer.json"
NEW = {"content": "fox", "lstrip": False, "rstrip": False, "single_word": False, "special": False}


def assert_same_tokens(folder):
    from transformers import AutoTokenizer

    texts = [
        *TEXTS,
        "a <mask> b [MASK] <S> [cls] <UNK> Fox ﬁ",
        "It'S 123\r\n\n e\u0301<eos><|endoftext|>",
    ]
    found = open_tokenizer(describe(folder))[0].encode_batch(texts)
    assert [each.ids for each in found] == AutoTokenizer.from_pretrained(folder)(texts).input_ids


@pytest.mark.parametrize(
    "kind", ["bert", "mpnet", "roberta", "xlm-roberta", "qwen3", "gemma3_text"]
)
@pytest.mark.parametrize("named", [None, "PreTrainedTokenizerFast"])
def test_a_class_builds_its_own_steps_and_the_plain_one_takes_the_files(kind, named, tmp_path):
    folder = save_transformer(tmp_path, kind)
    added = json.loads((folder / FILE).read_text())["added_tokens"]
    added.append(NEW | {"id": len(toy_tokenizer(kind)), "normalized": True})
    steps = {"normalizer": {"type": "NFKC"}, "pre_tokenizer": {"type": "Whitespace"}}
    if kind in ROTARY:  # their classes take the file's post-processor
        added[-1]["normalized"] = kind != "qwen3"
    else:
        steps["post_processor"] = None
    change_json(folder / FILE, added_tokens=added, **steps)
    change_json(folder / SETTINGS, tokenizer_class=named)
    assert_same_tokens(folder)


def test_a_class_that_only_the_models_config_names(tmp_path):
    folder = save_transformer(tmp_path, "roberta")
    toy_tokenizer("bert").save_pretrained(folder)
    change_json(folder / SETTINGS, tokenizer_class=None)
    with pytest.raises(Unsupported):
        open_tokenizer(describe(folder))
    change_json(folder / "config.json", tokenizer_class="BertTokenizerFast")
    assert_same_tokens(folder)


@pytest.mark.parametrize(
    ("file", "changes", "reason"),
    [
        (SETTINGS, {"tokenizer_class": "BertJapaneseTokenizer"}, "BertJapaneseTokenizer"),
        (SETTINGS, {"a_later_setting": 1}, "a_later_setting"),
        (SETTINGS, {"padding_side": "left"}, "padding_side"),
        (SETTINGS, {"model_input_names": ["input_ids"]}, "attention_mask"),
        (SETTINGS, {"unk_token": "[MASK]"}, "unk_token"),
        (SETTINGS, {"added_tokens_decoder": {"999": NEW}}, "added_tokens_decoder"),
        (SETTINGS, {"additional_special_tokens": ["fox"]}, "special token fox"),
        (SETTINGS, {"extra_special_tokens": {"animal_token": "fox"}}, "special token fox"),
        ("special_tokens_map.json", {"mask_token": NEW}, "special token fox"),
        ("added_tokens.json", {"fox": 999}, "added_tokens.json"),
        ("preprocessor_config.json", {}, "preprocessor_config"),
        (FILE, {"added_tokens": []}, "special token"),
    ],
)
def test_any_other_set_up_is_left_to_the_library(folder, file, changes, reason):
    change_json(folder / file, **changes)
    with pytest.raises(Unsupported, match=reason):
        open_tokenizer(describe(folder))


@pytest.mark.slow
@pytest.mark.network
def test_the_default_model_has_transformers_tokens():
    assert_same_tokens(find_model("sentence-transformers/all-MiniLM-L6-v2").path)


def test_lower_casing_comes_before_the_files_own_steps(folder):
    swap = {"type": "Replace", "pattern": {"String": "a"}, "content": "b"}
    change_json(folder / FILE, normalizer={"type": "Sequence", "normalizers": [swap]})
    change_json(folder / SETTINGS, tokenizer_class="PreTrainedTokenizerFast")
    change_json(add_modules(folder) / "sentence_bert_config.json", do_lower_case=True)
    assert open_tokenizer(describe(folder))[0].encode("A").tokens == ["[CLS]", "b", "[SEP]"]
