"""A folder gives sentence-transformers' vectors, is left to that library, or gets a clear error."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_toy import (
    ARCHITECTURES,
    TEXTS,
    add_modules,
    change_json,
    library_vectors,
    save_transformer,
)

from fastfs.encoders.native.model import NativeModel
from fastfs.encoders.native.settings import Unsupported
from fastfs.errors import InputError


def assert_agrees(folder):
    model = NativeModel(folder, "float32")
    found, _ = model.encode(TEXTS, model.default_prompt or "")
    torch.testing.assert_close(found, library_vectors(folder), atol=2e-5, rtol=0)


def change_weights(folder, change):
    path = folder / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(change(weights), path, metadata={"format": "pt"})


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_each_architecture(kind, tmp_path):
    assert_agrees(save_transformer(tmp_path, kind))


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("pooling", ["mean_tokens", "cls_token", "max_tokens"])
def test_each_pooling_with_a_prompt(folder, pooling, include_prompt):
    add_modules(folder, pooling, include_prompt=include_prompt)
    path = folder / "config_sentence_transformers.json"
    change_json(path, prompts={"ask": "ask: "}, default_prompt_name="ask")
    assert_agrees(folder)


def test_dense_and_normalize_modules_in_the_old_layout_and_the_new(folder, tmp_path):
    from sentence_transformers import SentenceTransformer

    add_modules(
        folder, after=[(9, True, "Tanh"), "Normalize", (30, False, "Identity"), "Normalize"]
    )
    assert_agrees(folder)
    SentenceTransformer(str(folder)).save(str(tmp_path / "new"), create_model_card=False)
    assert_agrees(tmp_path / "new")


def test_the_length_limit_and_lower_casing(tmp_path):
    folder = add_modules(save_transformer(tmp_path, "roberta"))
    change_json(folder / "sentence_bert_config.json", max_seq_length=16, do_lower_case=True)
    change_json(folder / "tokenizer_config.json", add_prefix_space=True)
    assert_agrees(folder)
    assert NativeModel(folder, "float32").encode(["a" * 13, "a" * 14])[1] == [False, True]


def test_the_tokenizers_settings_come_before_its_file(folder):
    change_json(folder / "tokenizer_config.json", do_lower_case=False, strip_accents=True)
    assert_agrees(folder)


def test_half_precision_weights_under_old_names(folder):
    def old(name):
        return "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    change_weights(folder, lambda weights: {old(name): w.half() for name, w in weights.items()})
    assert_agrees(folder)


@pytest.mark.parametrize(
    ("file", "changes", "reason"),
    [
        ("config.json", {"model_type": "electra"}, "architecture is electra"),
        ("config.json", {"hidden_act": "relu"}, "hidden_act is relu"),
        ("config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("1_Pooling/config.json", {"pooling_mode_lasttoken": True}, "mean and lasttoken"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("sentence_bert_config.json", {"model_args": {"num_hidden_layers": 1}}, "model_args"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "truncation_side"),
    ],
)
def test_what_is_not_covered_is_named(folder, file, changes, reason):
    change_json(add_modules(folder, after=[(9, True, "Tanh")]) / file, **changes)
    with pytest.raises(Unsupported, match=reason):
        NativeModel(folder, "float32")


@pytest.mark.parametrize("kept", [0, 5, 300, -1])
def test_weights_that_are_cut_short(folder, kept):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"model\.safetensors is damaged or cut short"):
        NativeModel(folder, "int8")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_size": 48}, r"does not match .*word_embeddings.weight is .*24\], not .*48\]"),
        ({"num_hidden_layers": 3}, r"no tensor encoder\.layer\.2"),
        ({"num_attention_heads": 5}, "number of heads"),
        ({"intermediate_size": 0}, "intermediate_size"),
        ({"hidden_size": "24"}, "hidden_size"),
        ({"layer_norm_eps": -1.0}, "layer_norm_eps"),
        ({"vocab_size": 7}, "more tokens than the model's 7"),
    ],
)
def test_settings_that_do_not_match_the_weights(folder, changes, message):
    change_json(folder / "config.json", **changes)
    with pytest.raises(InputError, match=message):
        NativeModel(folder, "int8")


@pytest.mark.parametrize("limit", [-1, "512"])
def test_a_length_limit_that_is_no_count(folder, limit):
    change_json(folder / "tokenizer_config.json", model_max_length=limit)
    with pytest.raises(InputError, match=r"model_max_length .* must be a count"):
        NativeModel(folder, "float32")


def test_overwriting_the_file_does_not_reach_a_loaded_model(folder):
    model = NativeModel(folder, "float32")
    before = model.encode(TEXTS)[0]
    (folder / "model.safetensors").write_bytes(b"")
    assert torch.equal(model.encode(TEXTS)[0], before)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_nan_in_the_weights_reaches_just_the_texts_that_meet_it(folder, precision):
    def spoil(name, row):
        change_weights(folder, lambda w: w | {name: w[name].index_fill(0, row, torch.nan)})
        model = NativeModel(folder, precision)
        return model.encode(["a " * 100, "b " * 100])[0].isnan().any(1).tolist()

    assert spoil("embeddings.word_embeddings.weight", torch.tensor([5])) == [True, False]
    assert spoil("encoder.layer.0.intermediate.dense.weight", torch.tensor([3])) == [True, True]
