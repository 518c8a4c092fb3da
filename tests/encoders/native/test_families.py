"""The families with rotary positions: their settings, their gradients, and their long texts."""

import json
import string

import pytest
import torch
import torch.nn.functional as F
from sentence_toy import (
    ROTARY,
    TEXTS,
    add_modules,
    change_json,
    gradients,
    int8_isas,
    library_vectors,
    save_transformer,
    trained_encoder,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fastfs import InputError, SentenceEncoder, TrainableEncoder
from fastfs.encoders.native.model import NativeModel
from fastfs.encoders.native.settings import Unsupported
from fastfs.ops.encoder import cpu, reference
from fastfs.ops.encoder.function import encode
from fastfs.ops.encoder.spec import Block, Spec
from fastfs.ops.native import extension

ISAS = extension.available_isas()
FEW = [*TEXTS[:4], TEXTS[7]]  # the last is longer than a window, and than two blocks of queries
LONG = ["a b", string.ascii_letters * 12]  # long enough for the backward pass to keep only states
CASES = {kind: (kind, {}) for kind in ROTARY} | {
    "causal-gemma": ("gemma3_text", {"use_bidirectional_attention": False}),
    # Heads of these widths attend in 16 bits under int8.
    "two-keys": ("qwen3", {"heads": 6, "num_key_value_heads": 2, "head_dim": 32}),
    "wide-window": ("modernbert", {"local_attention": 143, "hidden": 64, "heads": 1}),
}


def error(found, wanted):
    return ((found - wanted).norm() / wanted.norm()).item()


def assert_agrees(folder, texts=TEXTS):
    """On the engine and in PyTorch."""
    model, wanted = NativeModel(folder, "float32"), library_vectors(folder, texts)
    prompt = model.default_prompt or ""
    torch.testing.assert_close(model.encode(texts, prompt)[0], wanted, atol=3e-5, rtol=0)
    ids, offsets, _ = model.tokenize([prompt + text for text in texts])
    weights, skipped = model.checkpoint.weights(), model.unpooled_tokens(prompt)
    found = model.finish(reference.forward(model.spec, weights, ids, offsets, skipped))
    torch.testing.assert_close(found, wanted, atol=3e-5, rtol=0)


@pytest.fixture(scope="module", params=CASES)
def rotary(request, tmp_path_factory):
    kind, settings = CASES[request.param]
    folder = save_transformer(tmp_path_factory.mktemp(kind), kind, layers=3, **settings)
    change_json(
        add_modules(folder, hidden=settings.get("hidden", 24)) / "sentence_bert_config.json",
        max_seq_length=700,
    )
    return folder


def test_vectors_past_the_window_and_past_the_stated_positions(rotary):
    assert_agrees(rotary, TEXTS + LONG)


@pytest.mark.parametrize("texts", [FEW, LONG], ids=["short", "long"])
def test_the_engines_gradients_on_each_instruction_set(rotary, texts):
    wanted = gradients(trained_encoder(rotary).double(), texts)
    for isa in ISAS:
        extension.set_isa(isa)
        assert error(gradients(trained_encoder(rotary), texts), wanted) < 2e-5


def test_int8_is_close_and_neither_pass_depends_on_the_threads(rotary):
    exact, model, found = trained_encoder(rotary), trained_encoder(rotary, precision="int8"), []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        found.append(torch.cat([gradients(model, FEW), gradients(model, LONG[1:])]))
    assert all(torch.equal(each, found[0]) for each in found)
    assert error(model(FEW), exact(FEW)) < 0.05
    assert F.cosine_similarity(gradients(model, FEW), gradients(exact, FEW), dim=0) > 0.99


@pytest.mark.skipif(not int8_isas(), reason="needs AVX2 or Arm's dot product")
def test_int8_has_the_same_bits_with_every_multiplier(rotary, monkeypatch):
    found = []
    for isa in int8_isas():
        extension.set_isa(isa)
        for multiplier in extension.int8_multipliers():
            monkeypatch.setattr(cpu, "int8_multiplier", lambda _, chosen=multiplier: chosen)
            found.append(NativeModel(rotary, "int8").encode(FEW + LONG)[0])
    monkeypatch.undo()
    assert all(torch.equal(each, found[0]) for each in found)


@pytest.mark.parametrize("length", [48, 49, 129, 600])
def test_sums_of_16_bits_do_not_overflow_where_every_number_is_the_largest(length):
    spec = Spec(1, 600, 32, 8, 1, 1, 0, "mean", block=Block(norms=(), biases=False))
    weights = {name: torch.zeros(shape) for name, shape in spec.shapes()}
    for name in ("words", "layers.0.project", "layers.0.merge"):
        weights[f"{name}.weight"] += 1
    tokens = torch.zeros(length, dtype=torch.int64), torch.tensor([0, length])
    assert (
        error(encode(cpu.Engine(spec, weights, "int8"), *tokens), torch.full((32,), 1025.0)) < 0.02
    )


def test_int8_keeps_a_long_tail_of_small_weights():
    """One key scores 11.3 more than each of 4,095 others, which then have 5% of the weight."""
    spec = Spec(2, 4096, 32, 8, 1, 1, 0, "cls", block=Block(norms=(), biases=False))
    weights = {name: torch.zeros(shape) for name, shape in spec.shapes()}
    weights["words.weight"] = torch.eye(2, 32)
    weights["layers.0.merge.weight"] = torch.eye(32)
    weights["layers.0.project.weight"][[0, 32, 65], [0, 0, 1]] = 8.0
    tokens = (torch.arange(4096) > 0).long(), torch.tensor([0, 4096])
    found = encode(cpu.Engine(spec, weights, "int8"), *tokens)[0, 1]
    assert abs(found / reference.forward(spec, weights, *tokens)[0, 1] - 1) < 0.2


def test_a_prompt_that_is_not_pooled_needs_a_closing_token_with_a_role(tmp_path):
    folder = add_modules(save_transformer(tmp_path, "modernbert"), include_prompt=False)
    with pytest.raises(Unsupported, match="include_prompt"):
        NativeModel(folder, "float32")


def test_a_bare_transformer_has_no_settings_of_a_sentence_model(folder, tmp_path):
    change_json(folder / "sentence_bert_config.json", max_seq_length=8)
    assert_agrees(folder)
    TrainableEncoder(folder).save(tmp_path / "saved")
    torch.testing.assert_close(library_vectors(tmp_path / "saved"), library_vectors(folder))


@pytest.mark.parametrize("activation", ["gelu", "relu"], ids=["native", "library"])
def test_a_long_texts_truncated_vector_is_as_long_as_its_windows(folder, activation):
    change_json(add_modules(folder, after=["Normalize"]) / "config.json", hidden_act=activation)
    change_json(folder / "sentence_bert_config.json", max_seq_length=16)
    change_json(folder / "config_sentence_transformers.json", truncate_dim=7)
    whole, window = SentenceEncoder(folder, long="mean").encode(["a " * 32, "a " * 8])
    torch.testing.assert_close(whole, window)


def test_a_tuned_model_is_saved_as_it_runs(rotary, tmp_path):
    model = trained_encoder(rotary)
    model.save(tmp_path / "tuned")
    torch.testing.assert_close(library_vectors(tmp_path / "tuned"), model(TEXTS), atol=5e-5, rtol=0)


@pytest.mark.parametrize("pooling", ["lasttoken", "cls_token", "max_tokens"])
def test_each_pooling_past_a_prompt_and_padding_on_the_left(tmp_path, pooling):
    folder = add_modules(save_transformer(tmp_path, "qwen3"), pooling, include_prompt=False)
    path = folder / "config_sentence_transformers.json"
    change_json(path, prompts={"ask": "ask: "}, default_prompt_name="ask")
    change_json(folder / "tokenizer_config.json", chat_template="{{ messages }}")
    assert_agrees(folder)
    model = trained_encoder(folder)
    assert error(gradients(model, FEW), gradients(model.double(), FEW)) < 2e-5


def test_a_bare_language_model_pools_its_last_token(tmp_path):
    folder = save_transformer(tmp_path / "bare", "qwen3")
    change_json(folder / "config.json", architectures=["Qwen3ForCausalLM"])
    assert_agrees(folder)
    TrainableEncoder(folder).save(tmp_path / "saved")
    torch.testing.assert_close(library_vectors(tmp_path / "saved"), library_vectors(folder))


@pytest.mark.parametrize(
    ("kind", "older"),
    [
        ("modernbert", {"global_rope_theta": 50, "local_rope_theta": 7, "layer_norm_eps": 0.5}),
        ("qwen3", {"rope_theta": 50, "rope_scaling": None}),
        ("gemma3_text", {"rope_theta": 50, "rope_local_base_freq": 7, "sliding_window_pattern": 3}),
        *((kind, {}) for kind in ROTARY),
    ],
)
def test_settings_in_their_older_form_or_left_out(tmp_path, kind, older):
    path = save_transformer(tmp_path, kind, layers=4) / "config.json"
    dropped = ("rope_parameters", "layer_types", "norm_eps", "rms_norm_eps")
    config = {key: each for key, each in json.loads(path.read_text()).items() if key not in dropped}
    path.write_text(json.dumps(config | older))
    assert_agrees(tmp_path, FEW)


@pytest.mark.parametrize(
    ("kind", "file", "changes", "reason"),
    [
        ("modernbert", "config", {"mlp_bias": True}, "mlp_bias"),
        ("modernbert", "config", {"local_attention": -1}, "window is -1"),
        ("modernbert", "config", {"hidden_activation": "silu"}, "hidden_activation"),
        ("modernbert", "tokenizer_config", {"tokenizer_class": "RobertaTokenizer"}, "Roberta"),
        ("qwen3", "config", {"rope_scaling": {"rope_type": "yarn"}}, "rope_scaling"),
        ("qwen3", "config", {"rope_parameters": {"rope_type": "linear"}}, "rope_type"),
        ("qwen3", "config", {"is_causal": False}, "is_causal"),
        ("qwen3", "config", {"layer_types": ["sliding_attention"] * 2}, "sliding_attention"),
        ("qwen3", "tokenizer_config", {"chat_template": "{{ messages }}"}, "chat_template"),
        ("qwen3", "tokenizer", {"post_processor": None}, "empty text"),
        ("gemma3_text", "config", {"attn_logit_softcapping": 5.0}, "softcapping"),
        ("gemma3_text", "config", {"rope_parameters": {"rope_theta": 5}}, "rope_theta"),
        ("gemma3_text", "tokenizer_config", {"image_token": "<image>"}, "<image>"),
    ],
)
def test_what_is_not_covered_is_named(tmp_path, kind, file, changes, reason):
    change_json(save_transformer(tmp_path, kind) / f"{file}.json", **changes)
    with pytest.raises(Unsupported, match=reason):
        NativeModel(tmp_path, "float32")


@pytest.mark.parametrize(
    "changes",
    [
        {"num_key_value_heads": 3},
        {"num_key_value_heads": 2},
        {"head_dim": 5},
        {"layer_types": ["full_attention"]},
    ],
)
def test_sizes_that_do_not_fit(tmp_path, changes):
    change_json(save_transformer(tmp_path, "qwen3") / "config.json", **changes)
    with pytest.raises(InputError, match=r"config\.json"):
        NativeModel(tmp_path, "float32")


def test_shards_and_a_truncated_vector(tmp_path):
    from transformers import AutoModel

    folder = add_modules(save_transformer(tmp_path / "model", "qwen3"), after=["Normalize"])
    weights = AutoModel.from_pretrained(folder)
    (folder / "model.safetensors").unlink()
    weights.save_pretrained(folder, max_shard_size="4KB")
    change_json(folder / "config_sentence_transformers.json", truncate_dim=7)
    assert_agrees(folder)
    model = trained_encoder(folder)
    model.save(tmp_path / "tuned")
    assert model.dim == 7
    torch.testing.assert_close(library_vectors(tmp_path / "tuned"), model(TEXTS), atol=3e-5, rtol=0)
    min(folder.glob("model-*")).unlink()
    with pytest.raises(InputError, match="model-00001"):
        NativeModel(folder, "float32")


def test_nan_reaches_just_the_texts_that_meet_it(rotary):
    model = NativeModel(rotary, "int8")
    words = model.checkpoint.weights()["words.weight"].clone()
    words[model.tokenizer.token_to_id("a")] = torch.nan
    spoiled = model.with_checkpoint(
        model.checkpoint.replaced({"words.weight": words}), "int8", model.device
    )
    torch.set_num_threads(1)
    assert spoiled.encode(["a" * 101, "b" * 100])[0].isnan().any(1).tolist() == [True, False]


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **(kwargs or {}))
        self.size = max([self.size, *(t.numel() for t in tree_leaves(out) if torch.is_tensor(t))])
        return out


def test_pytorch_holds_no_table_of_all_the_scores(tmp_path):
    folder = add_modules(save_transformer(tmp_path, "qwen3", layers=1))
    change_json(folder / "sentence_bert_config.json", max_seq_length=2048)
    model, saved = TrainableEncoder(folder, rank=None), []
    with LargestTensor() as largest:
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
            vectors = model(["a" * 2047])
        vectors.sum().backward()
    assert largest.size <= 2048**2 / 4 and sum(each.numel() for each in saved) < 2048**2
    torch.testing.assert_close(vectors, model.frozen().encode(["a" * 2047]))


@pytest.mark.slow
@pytest.mark.network
def test_granite_agrees_with_sentence_transformers():
    encoder = SentenceEncoder("ibm-granite/granite-embedding-small-english-r2", precision="float32")
    assert encoder.runs_on.startswith("native")
    torch.testing.assert_close(
        encoder.encode(TEXTS), library_vectors(encoder.name), atol=1e-4, rtol=0
    )
