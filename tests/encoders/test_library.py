"""Models that run through transformers."""

import shutil

import pytest
import torch
from fewshot_toy import FIXTURES
from safetensors.torch import load_file, save_file
from sentence_toy import TEXTS, change_json, library_vectors, save_transformer, write_json

from fastfs import InputError, SentenceEncoder
from fastfs.encoders.contextual import ContextualVectors
from fastfs.encoders.folders import find_model
from fastfs.encoders.library import LibraryModel
from fastfs.text import Corpus, Tokenizer


@pytest.mark.parametrize(
    "use",
    [
        lambda folder: LibraryModel(find_model(folder), torch.device("cpu")).encode(["a b"])[0],
        lambda folder: ContextualVectors(folder).of(Corpus.from_texts(["a b"], Tokenizer())),
    ],
    ids=["sentence", "contextual"],
)
@pytest.mark.parametrize("part", ["intermediate", "pooler"])
def test_absent_weights_are_refused_unless_they_are_never_used(use, part, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTFS_CACHE", str(tmp_path / "cache"))
    folder = shutil.copytree(FIXTURES / "sentence-model", tmp_path / "model")
    weights = load_file(FIXTURES / "sentence-model" / "model.safetensors")
    save_file({k: v for k, v in weights.items() if part not in k}, folder / "model.safetensors")
    if part == "pooler":
        assert use(folder).isfinite().all()
    else:
        with pytest.raises(InputError, match=r"lack encoder\.layer\.0\.intermediate"):
            use(folder)


@pytest.mark.parametrize("kind", ["bert", "roberta", "mpnet"])
def test_both_paths_read_as_many_tokens_as_there_are_positions(kind, tmp_path):
    change_json(save_transformer(tmp_path, kind) / "tokenizer_config.json", model_max_length=999)
    native = SentenceEncoder(tmp_path).model
    library = LibraryModel(find_model(tmp_path), torch.device("cpu"))
    assert native.max_tokens == library.max_tokens == (152 if kind == "bert" else 150)
    torch.testing.assert_close(library.encode(TEXTS), native.encode(TEXTS), atol=2e-5, rtol=0)


def test_a_batch_is_limited_by_its_tokens(bert):
    model, shapes = LibraryModel(find_model(bert), torch.device("cpu")), []
    table = model._model[0].auto_model.embeddings.word_embeddings
    table.register_forward_pre_hook(lambda _, given: shapes.append(given[0].shape))
    model.encode(["a", "a " * 200] * 100)
    assert max(shape.numel() for shape in shapes) <= 4096
    assert max(shape[0] for shape in shapes) > 4096 // 150


def test_a_model_that_keeps_the_end_of_a_text_is_given_it(folder):
    change_json(folder / "tokenizer_config.json", truncation_side="left")
    texts = ["a " * 9000 + "b c d"]
    torch.testing.assert_close(
        SentenceEncoder(folder).encode(texts), library_vectors(folder, texts)
    )


def test_long_texts_are_read_whole_with_a_tokenizer_written_in_python(folder):
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\nc\n")
    settings = {"tokenizer_class": "BertJapaneseTokenizer", "model_max_length": 16}
    write_json(folder / "tokenizer_config.json", settings)
    encoder = SentenceEncoder(folder, long="mean")
    found = encoder.encode(["a b", "a " * 400 + "b", "a " * 400 + "c"])
    torch.testing.assert_close(found[:1], library_vectors(folder, ["a b"]))
    assert encoder.model.tokenizer is None and not torch.equal(found[1], found[2])
