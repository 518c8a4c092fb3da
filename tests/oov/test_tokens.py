import copy
import json
import pickle
import warnings
from contextlib import nullcontext

import oov_toy as toy
import pytest
import sentence_toy
import tokenizers
import torch
import transformers
from typer.testing import CliRunner

from fastfs import InputError, oov
from fastfs.cli.oov import app

KNOWN = [word for topic in toy.TOPICS for word in topic]
WORDS = ["zorb", "IL-2", "café au lait"]
TEXTS = [text for topic, word in enumerate(WORDS) for text in toy.uses(word, topic)]
OTHERS = ["zorbs azorb zorb2 zorb_ zor", "IL-23 xIL-2 IL 2", "  café\n\nau  baax ", ""]
SIZES = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}


def tokenizer_of(kind):
    letters = sorted(set("".join([*KNOWN, *WORDS, *OTHERS, "ZORB,"])) - set(" \n"))

    def numbered(pieces):
        return {piece: row for row, piece in enumerate(dict.fromkeys(pieces))}

    if kind == "bert":
        special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        pieces = [*special, *letters, *(f"##{each}" for each in letters), *KNOWN]
        return transformers.BertTokenizer(vocab=numbered(pieces))
    if kind == "t5":
        pieces = ["<pad>", "</s>", "<unk>", "▁", *letters, *(f"▁{word}" for word in KNOWN)]
        return transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=2)
    splitter = tokenizers.pre_tokenizers.ByteLevel()
    if kind == "llama":
        special = ["<unk>", "<s>", "</s>", "▁", "\n", *letters]
        whole = [f"▁{word}" for word in KNOWN]
    else:
        special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<|endoftext|>"]
        special += sorted(splitter.alphabet())
        whole = [splitter.pre_tokenize_str(word)[0][0] for word in KNOWN]
    merges = list(dict.fromkeys((w[:n], w[n]) for w in whole for n in range(1, len(w))))
    names = {"llama": "LlamaTokenizer", "gpt2": "GPT2Tokenizer", "bart": "RobertaTokenizer"}
    vocabulary = numbered([*special, *map("".join, merges)])
    return getattr(transformers, names[kind])(vocab=vocabulary, merges=merges)


def build(kind, spare=0, **settings):
    torch.manual_seed(0)
    tokenizer = tokenizer_of(kind)
    auto, more = {
        "gpt2": ("CausalLM", {"bos_token_id": 0, "eos_token_id": 0}),
        "llama": ("CausalLM", {"intermediate_size": 8}),
        "bert": ("MaskedLM", {"intermediate_size": 8}),
        "t5": ("Seq2SeqLM", {"d_ff": 8, "d_kv": 8, "num_decoder_layers": 1}),
        "bart": ("Seq2SeqLM", {"decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}),
    }[kind]
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer) + spare, **SIZES, **more, **settings
    )
    return getattr(transformers, f"AutoModelFor{auto}").from_config(config), tokenizer


def logits(model, ids):
    ids = torch.tensor([ids])
    more = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    return model.eval()(ids, **more).logits.detach()


def split(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


def state(model, tokenizer):
    weights = {name: value.tolist() for name, value in model.state_dict().items()}
    modes = [module.training for module in model.modules()]
    backend = tokenizer.backend_tokenizer.to_str()
    return weights, modes, repr(model), model.config.to_dict(), type(tokenizer), backend


@pytest.mark.parametrize(
    ("kind", "settings", "dtype"),
    [
        ("gpt2", {}, torch.float32),
        ("gpt2", {"spare": 2}, torch.float16),
        ("llama", {"spare": 9}, torch.bfloat16),
        ("bert", {}, torch.float32),
        ("bert", {"tie_word_embeddings": False}, torch.float32),
        ("t5", {}, torch.float32),
        ("bart", {}, torch.float32),
    ],
)
def test_only_the_new_words_change_and_all_of_it_is_saved(kind, settings, dtype, tmp_path):
    model, tokenizer = build(kind, **settings)
    old, old_tokenizer = copy.deepcopy(model.to(dtype)), copy.deepcopy(tokenizer)
    size, random = len(tokenizer), torch.get_rng_state()
    with pytest.warns(match="PreTrainedTokenizerFast") if kind == "t5" else nullcontext():
        ids = oov.add_tokens(model, tokenizer, WORDS, iter(TEXTS))
    assert ids == {word: size + place for place, word in enumerate(WORDS)}
    assert model.training and torch.equal(random, torch.get_rng_state())
    assert model.config.vocab_size == size + max(3, settings.get("spare", 0))
    assert len(list(model.parameters())) == len(list(old.parameters()))  # what was tied still is
    for name, before in old.state_dict().items():
        after = model.state_dict()[name]
        assert after.dtype == before.dtype and after.isfinite().all()
        after = after[tuple(map(slice, before.shape))].clone()
        if before.shape[:1] == (old.config.vocab_size,):
            after[size : size + 3] = before[size : size + 3]  # spare rows are there to be taken
        assert torch.equal(after, before), name

    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    loader = transformers.PreTrainedTokenizerFast if kind == "t5" else transformers.AutoTokenizer
    reloaded = loader.from_pretrained(tmp_path)
    for each in (tokenizer, reloaded, pickle.loads(pickle.dumps(tokenizer))):
        assert each(OTHERS) == old_tokenizer(OTHERS)
        found = split(each, "baax zorb IL-2 café au lait caax")
        assert found == [*split(each, "baax"), *ids.values(), split(each, "baax caax")[-1]]
        text = "baax zorb IL-2 café au lait caax"
        assert each.decode(found) == (text.lower().replace("é", "e") if kind == "bert" else text)
    assert torch.equal(logits(type(model).from_pretrained(tmp_path), found), logits(model, found))
    assert logits(model, found).shape[-1] == model.config.vocab_size


@pytest.mark.parametrize("kind", ["gpt2", "bart", "llama"])
def test_a_new_token_leaves_line_breaks_and_indents_alone(kind, tmp_path):
    model, tokenizer = build(kind, spare=1)
    if kind == "gpt2":  # GPT-NeoX has such tokens for indents
        tokenizer.add_tokens(["  "])
    old = copy.deepcopy(tokenizer)
    ids = oov.add_tokens(model, tokenizer, ["zorb"], TEXTS)
    ids |= oov.add_tokens(model, tokenizer, ["IL-2"], TEXTS)
    tokenizer.save_pretrained(tmp_path)
    for each in (tokenizer, transformers.AutoTokenizer.from_pretrained(tmp_path)):
        for gap, kept in [("\n", "\n"), ("\r\n\t", "\r\n\t"), ("\n   ", "\n  "), (" ", "")]:
            for word, row in ids.items():
                assert split(each, f"baax{gap}{word}") == [*split(old, f"baax{kept}"), row]
            assert split(each, f"baax{gap}zorbs") == split(old, f"baax{gap}zorbs")
        assert (5, 9) in each("baax\nzorb", return_offsets_mapping=True).offset_mapping


def test_training_goes_on_while_an_earlier_loss_is_held():
    model, tokenizer = build("gpt2")
    ids = torch.tensor([[1, 2, 3]])
    losses = [model(ids, labels=ids).loss]
    oov.add_tokens(model, tokenizer, WORDS, TEXTS)
    losses.append(model(ids, labels=ids).loss)
    losses[1].backward()
    assert model.lm_head.weight.grad[-3:].any(1).all()


def with_topics(kind):
    """An untied model in which each of a token's rows tells its topic."""
    model, tokenizer = build(kind, tie_word_embeddings=False)
    ids = torch.tensor([split(tokenizer, f"baax {word}")[-1] for word in KNOWN]).view(6, -1)
    output = model.get_output_embeddings()
    tensors = [model.get_input_embeddings().weight.data, output.weight.data]
    tensors += [] if output.bias is None else [output.bias.data]
    for tensor in tensors:
        centres = torch.randn(6, 1, 16) if tensor.ndim == 2 else torch.arange(6.0)[:, None] - 9
        tensor[ids] += centres
    return model, tokenizer, ids


def topics_of(model, ids, row):
    tables = [model.get_input_embeddings().weight, model.get_output_embeddings().weight]
    return {int((table[ids].mean(1) - table[row]).norm(dim=1).argmin()) for table in tables}


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_spelling_decides_a_word_without_sentences(kind):
    model, tokenizer, ids = with_topics(kind)
    with pytest.warns(UserWarning, match="no sentence uses 'zaesque', 'zoium'"):
        new = oov.add_tokens(model, tokenizer, ["zaesque", "zoium"], [])
    assert [topics_of(model, ids, row) for row in new.values()] == [{4}, {2}]
    if kind == "bert":
        assert model.cls.predictions.decoder.bias[-2:].tolist() == pytest.approx([-5, -7], abs=0.9)


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
@pytest.mark.parametrize("topic", [1, 5])
def test_sentences_draw_a_word_to_their_topic(kind, topic):
    model, tokenizer, ids = with_topics(kind)
    alone = copy.deepcopy(model)
    with pytest.warns(UserWarning, match="no sentence"):
        oov.add_tokens(alone, copy.deepcopy(tokenizer), ["zorb"], [])
    oov.add_tokens(model, tokenizer, ["zorb"], toy.uses("zorb", topic, 8))
    for layer in ("get_input_embeddings", "get_output_embeddings"):
        tables = [getattr(each, layer)().weight.detach() for each in (model, alone)]
        near, far = ((table[ids].mean(1) - table[-1]).norm(dim=1) for table in tables)
        assert (far - near).argmax() == topic and near[topic] < far[topic]


def test_case_counts_only_where_the_tokenizer_sees_it():
    texts = ["baax Zorb", "baax zorb"]
    for kind, count in (("bert", 1), ("gpt2", 2)):
        model, tokenizer = build(kind)
        ids = oov.add_tokens(model, tokenizer, ["Zorb", "zorb", " zorb"], texts)
        assert len(set(ids.values())) == count
        assert [split(tokenizer, text)[-1] for text in texts] == [ids["Zorb"], ids["zorb"]]


def test_words_that_are_tokens_are_left_alone_and_more_can_follow():
    model, tokenizer = build("gpt2")
    first = oov.add_tokens(model, tokenizer, ["zorb"], TEXTS)
    before, known = state(model, tokenizer), ["baax", "zorb", "z", "<|endoftext|>"]
    with pytest.warns(UserWarning, match="already in the vocabulary"):
        ids = oov.add_tokens(model, tokenizer, known, TEXTS)
    assert state(model, tokenizer) == before
    assert ids["baax"] == split(tokenizer, " baax")[0] and ids["zorb"] == first["zorb"]
    assert oov.add_tokens(model, tokenizer, ["IL-2"], TEXTS) == {"IL-2": first["zorb"] + 1}
    assert tokenizer.decode(split(tokenizer, "baax zorb IL-2, caax")) == "baax zorb IL-2, caax"


def test_an_output_layer_that_differs_is_not_tied_to_please_the_config():
    model, tokenizer = build("gpt2")
    model.lm_head.weight = torch.nn.Parameter(torch.rand_like(model.lm_head.weight), False)
    before = model.lm_head.weight.clone()
    oov.add_tokens(model, tokenizer, WORDS, TEXTS)
    assert torch.equal(model.lm_head.weight[:-3], before) and not model.lm_head.weight.requires_grad


@pytest.mark.parametrize("step", ["inference", "the last", "a warning"])
def test_a_failure_leaves_both_as_they_were(step, monkeypatch):
    from fastfs.oov.tokens import vocabulary

    model, tokenizer = build("gpt2", tie_word_embeddings=False)
    before, extend = state(model, tokenizer), vocabulary.extend

    def interrupt(*given):
        if step == "the last":
            extend(*given)
        raise KeyboardInterrupt

    if step == "inference":
        model.transformer.h[0].register_forward_hook(interrupt)
    elif step == "the last":
        monkeypatch.setattr(vocabulary, "extend", interrupt)
    with warnings.catch_warnings(), pytest.raises((KeyboardInterrupt, UserWarning)):
        warnings.simplefilter("error" if step == "a warning" else "ignore", UserWarning)
        oov.add_tokens(model, tokenizer, [*WORDS, "unused"], TEXTS)
    assert state(model, tokenizer) == before


def test_mistakes_are_named():
    model, tokenizer = build("bert")
    longer = copy.deepcopy(tokenizer)
    longer.add_tokens(["zorb"])
    for change, message in [
        ({"model": torch.nn.Linear(1, 1)}, "a transformers model"),
        ({"tokenizer": "bert"}, "a fast transformers tokenizer"),
        ({"tokenizer": longer}, "without adding the words"),
        ({"words": "zorb"}, "not one string"),
        ({"words": [" "]}, "it is empty"),
        ({"words": ["\x00"]}, "reads nothing"),
        ({"texts": "one zorb"}, "not one string"),
        ({"texts": ["zorb", None]}, r"texts\[1\] must be a string"),
        ({"max_contexts": 0}, "max_contexts must be"),
    ]:
        given = {"model": model, "tokenizer": tokenizer, "words": WORDS, "texts": TEXTS}
        with pytest.raises(InputError, match=message):
            oov.add_tokens(**given | change)


def run(*arguments):
    return CliRunner().invoke(app, ["add-tokens", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "notes").write_text("\n".join(TEXTS), encoding="utf-8")
    return tmp_path / "notes"


def test_the_command_saves_what_the_function_makes(notes, tmp_path):
    model, tokenizer = build("gpt2")
    model.generation_config.max_new_tokens = 7
    for part in (model.bfloat16(), tokenizer):
        part.save_pretrained(tmp_path / "old")
    (tmp_path / "words").write_text("IL-2\t4\r\n\r\ncafe\u0301 au lait \r\n", "utf-8-sig")
    given = (tmp_path / "old", notes, "zorb", "--words-file", tmp_path / "words", "--out")
    report = json.loads(run(*given, tmp_path / "new", "--json").stdout)
    assert report["ids"] == oov.add_tokens(model, tokenizer, WORDS, TEXTS) and report["added"] == 3
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "new")
    assert torch.equal(saved.lm_head.weight, model.lm_head.weight)
    assert saved.dtype == torch.bfloat16 and saved.generation_config.max_new_tokens == 7
    with pytest.raises(InputError, match="it is not empty"):
        run(*given, tmp_path / "old")
    with pytest.raises(InputError, match="no words to add"):
        run(tmp_path / "old", notes, "--out", tmp_path / "other")
    with pytest.raises(InputError, match="cannot load the transformer"):
        run(tmp_path, notes, "zorb", "--out", tmp_path / "other")
    assert {path.name for path in tmp_path.iterdir()} == {"old", "new", "notes", "words"}


@pytest.mark.parametrize("saved", ["BertForPreTraining", "BertModel"])
def test_the_saved_weights_count_for_more_than_the_class_in_the_config(saved, notes, tmp_path):
    """The configs of bert-base-uncased and all-mpnet-base-v2 name a masked language model."""
    masked, tokenizer = build("bert")
    model = getattr(transformers, saved)(masked.config)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "old")
    model.config.architectures = ["BertForMaskedLM"]
    model.config.save_pretrained(tmp_path / "old")
    run(tmp_path / "old", notes, "zorb", "--out", tmp_path / "new")
    after = type(model).from_pretrained(tmp_path / "new").state_dict()
    for name, before in model.state_dict().items():
        assert torch.equal(after[name][: len(before)], before), name
    model.save_pretrained(tmp_path / "old", state_dict=dict(list(model.state_dict().items())[:5]))
    with pytest.raises(InputError, match=r"lack encoder\.layer"):
        run(tmp_path / "old", notes, "zorb", "--out", tmp_path / "other")


@pytest.mark.parametrize(
    "line", ["zorb,4", "zorb;;", "zorb, IL-2", "zorb   4", "- zorb", "1. zorb"]
)
def test_a_row_of_a_table_does_not_become_a_token(line, notes, tmp_path):
    notes.write_text("baax 2,4-D zorb", encoding="utf-8")
    (tmp_path / "words").write_text(f"2,4-d\n{line}", encoding="utf-8")
    with pytest.raises(InputError, match=f"^{line!r} is not in the text"):
        run("model", notes, "--words-file", tmp_path / "words", "--out", tmp_path / "new")


def test_a_sentence_model_stays_one(notes, tmp_path):
    old = sentence_toy.save_transformer(tmp_path / "old")
    sentence_toy.add_modules(old, "cls_token", [(5, True, "Tanh"), "Normalize"])
    run(old, notes, "zorb", "--out", tmp_path / "new")
    texts = ["the zorbs", "the zorb"]
    before, after = (sentence_toy.library_vectors(each, texts) for each in (old, tmp_path / "new"))
    torch.testing.assert_close(after[0], before[0])
    assert after.shape == (2, 5) and not torch.allclose(after[1], before[1])


@pytest.mark.parametrize("word", ["锶", "北京大学", "T细胞"])
def test_a_word_of_han_characters_is_matched_in_text(word):
    model, tokenizer = build("bert")
    text = f"我在 {word}上学"
    row = oov.add_tokens(model, tokenizer, [word], [text])[word]
    assert split(tokenizer, text).count(row) == 1
    assert row in split(tokenizer, f"ba{word}ax") or word[0] == "T"


def test_every_tensor_with_a_row_or_column_per_token_grows(tmp_path):
    tokenizer = tokenizer_of("bert")
    sizes = {"embedding_size": 8, "intra_bottleneck_size": 8, "intermediate_size": len(tokenizer)}
    config = transformers.MobileBertConfig(vocab_size=len(tokenizer), **SIZES, **sizes)
    model = transformers.MobileBertForMaskedLM(config)
    ids = list(oov.add_tokens(model, tokenizer, WORDS, TEXTS).values())
    model.save_pretrained(tmp_path)
    assert torch.equal(logits(type(model).from_pretrained(tmp_path), ids), logits(model, ids))
    assert logits(model, ids).shape[-1] == len(tokenizer)


def test_a_model_that_would_crash_is_refused_and_left_as_it_was():
    model, tokenizer = build("bert")
    before, fixed = state(model, tokenizer), torch.zeros(len(tokenizer))
    model.cls.register_forward_hook(lambda module, given, scores: scores + fixed)
    with pytest.raises(InputError, match="does not run with more tokens"):
        oov.add_tokens(model, tokenizer, WORDS, TEXTS)
    assert state(model, tokenizer) == before


def test_a_word_that_is_spelled_like_a_piece_is_refused():
    pieces = {piece: row for row, piece in enumerate(["<|endoftext|>", *"Ġax", "Ġa", "ax"])}
    tokenizer = transformers.GPT2Tokenizer(vocab=pieces, merges=[("Ġ", "a"), ("a", "x")])
    with pytest.raises(InputError, match="cannot make one token of 'ax'"):
        oov.add_tokens(build("gpt2")[0], tokenizer, ["ax"], ["a ax"])


@pytest.mark.parametrize("oddity", ["a special token without a row", "a gap in the ids"])
def test_a_models_own_tokenizer_is_accepted(oddity, tmp_path):
    model, tokenizer = build("bert")
    if "gap" in oddity:
        vocabulary = tokenizer.get_vocab()
        del vocabulary[KNOWN[7]]
        tokenizer = transformers.BertTokenizer(vocab=vocabulary)
    else:
        tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    old = tokenizer.get_vocab()
    ids = oov.add_tokens(model, tokenizer, WORDS, [*TEXTS, "zorb <image>"])
    tokenizer.save_pretrained(tmp_path)
    for each in (tokenizer, transformers.AutoTokenizer.from_pretrained(tmp_path)):
        assert old.items() <= each.get_vocab().items() and min(ids.values()) > max(old.values())
        assert split(each, " ".join(WORDS)) == list(ids.values())
    assert logits(model, list(ids.values())).shape[-1] == max(ids.values()) + 1
