import gzip
import json
import shutil
import tracemalloc

import huggingface_hub.constants
import numpy as np
import pytest
import tokenizers
import torch
from safetensors.torch import save_file

from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_files
from fastfs.text import Tokenizer, Vectors, open_vectors

WORDS = ["the", "Paris", "café", "Apple", "apple", "42"]
TABLE = torch.randn(len(WORDS), 3, generator=torch.Generator().manual_seed(0))


def write(tmp_path, form):
    path, vectors = tmp_path / form, Vectors(WORDS, TABLE)
    vectors.save_word2vec(tmp_path / "plain.vec")
    text = (tmp_path / "plain.vec").read_bytes()
    rows = [w.encode() + b" " + r.numpy().tobytes() for w, r in zip(WORDS, TABLE, strict=True)]
    contents = {
        "word2vec.txt": text,
        "glove.txt": text.partition(b"\n")[2],
        "fasttext.vec.gz": gzip.compress(text.replace(b"\n", b" \n")),
        "windows.txt": b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n").replace(b" ", b"\t"),
        "c.bin": b"6 3\n" + b"\n".join(rows) + b"\n",
        "gensim.bin.gz": gzip.compress(b"6 3\n" + b"".join(rows)),
    }
    if form == "folder":
        vectors.save(path)
    else:
        path.write_bytes(contents[form])
    return path


@pytest.mark.parametrize(
    "form",
    [
        "word2vec.txt",
        "glove.txt",
        "fasttext.vec.gz",
        "windows.txt",
        "c.bin",
        "gensim.bin.gz",
        "folder",
    ],
)
def test_every_form_gives_the_same_vectors(tmp_path, form):
    source = open_vectors(write(tmp_path, form))
    loaded = source.load()
    assert (loaded.words, loaded.index["café"], source.dim) == (WORDS, 2, 3)
    assert torch.equal(loaded.table, TABLE)
    table, known = source.lookup(["apple", "nope", "paris", "THE", "APPLE", "apple"])
    assert known.tolist() == [True, False, True, True, True, True]
    assert torch.equal(table, TABLE[[4, 0, 1, 0, 3, 4]] * known[:, None])
    assert source.lookup([])[0].shape == (0, 3)
    assert not source.lookup(["nope"])[0].any()
    assert open_vectors(source.name, fingerprint=source.fingerprint).name == source.name


@pytest.mark.parametrize("binary", [False, True])
def test_gensim_files_are_read(tmp_path, binary):
    models = pytest.importorskip("gensim.models")
    table = np.random.default_rng(0).standard_normal((1000, 300), np.float32)  # over one block
    theirs = models.KeyedVectors(300)
    theirs.add_vectors([f"w{i}" for i in range(1000)], table)
    path = tmp_path / ("a.bin" if binary else "a.txt")
    theirs.save_word2vec_format(str(path), binary=binary)
    assert np.array_equal(open_vectors(path).load().table, table)


def test_glove_words_with_spaces_and_repeats(tmp_path):
    (tmp_path / "a.txt").write_text("a 1 2\n. . . 3 4\n. 5 6\na 7 8\n")
    table, _ = open_vectors(tmp_path / "a.txt").lookup([".", ". . .", "a"])
    assert table.tolist() == [[5, 6], [3, 4], [1, 2]]


@pytest.mark.parametrize("name", ["a.txt", "a.bin", "text.bin"])
def test_keys_with_spaces_as_gensim_writes_them(tmp_path, name):
    models = pytest.importorskip("gensim.models")
    words = [
        "route 66",
        "red oak",
        " oak",
        "oak",
        " ",
        "a b",
        "a  b",
        "route",
        "São Paulo FC",
        "oak ",
    ]
    words += [f"w{i}" + " x" * (i % 3) + "y" * (i % 7) for i in range(3000)]
    table = np.random.default_rng(0).standard_normal((len(words), 16), np.float32)
    table[5] = 0
    theirs = models.KeyedVectors(16)
    theirs.add_vectors(words, table)
    theirs.save_word2vec_format(str(tmp_path / name), binary=name == "a.bin")
    source = open_vectors(tmp_path / name)
    assert source.load().words == words
    assert np.array_equal(source.load().table, table)
    assert np.array_equal(source.lookup(words[:10])[0], table[:10])
    assert source.lookup(["red", "RED OAK"])[1].tolist() == [False, True]


def test_aligned_columns_are_not_part_of_the_words(tmp_path):
    (tmp_path / "a.txt").write_text("  oak    1  2\nbirch    3  4\n")
    source = open_vectors(tmp_path / "a.txt")
    assert source.load().words == ["oak", "birch"]
    assert source.lookup(["Birch", "oak"])[0].tolist() == [[3, 4], [1, 2]]


def test_lookup_keeps_only_the_wanted_rows(tmp_path):
    path = tmp_path / "big.vec"
    path.write_text("".join(f"w{i}{' 0.12345' * 300}\n" for i in range(5000)))
    source = open_vectors(path)
    tracemalloc.start()
    _, known = source.lookup(["w1", "w4999"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert known.all()
    assert peak < path.stat().st_size / 20


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.vec", b"", "does not hold word vectors"),
        ("a.vec", b"some prose here\n", "does not hold word vectors"),
        ("a.vec", b"3 2\na 1 2\n", "promises 3 vectors, but there are 1"),
        ("a.vec", b"b 1 2\nc 1\n", "line 2: expected a word and 2 numbers, found 1"),
        ("a.vec", b"b 1 2\nc 1 2 3\n", "line 2: expected a word and 2 numbers, found 3"),
        ("a.vec", b"b 1 2\na 1 2 3\nc 1 2", "line 2: expected a word and 2 numbers, found 3"),
        ("a.vec", b"b 1 2\n a 1\nc 1 2", "line 2: expected a word and 2 numbers, found 1"),
        ("a.vec", b"2 2\na 1 2 3\nb 4 5 6", "promises 2 numbers per word, but the rows have 3"),
        ("a.vec", b"b 1 2\na 1 x\n", "line 2: could not convert"),
        ("a.vec", b"b 1 2\na 1 nan\n", "line 2: 'a' does not have 2 finite"),
        ("a.vec", b"b 1 2\na 1 1e99\n", "line 2: 'a' does not have 2 finite"),
        ("a.vec", b"1 2\na " + bytes(8), r"must be named \*\.bin"),
        ("a.zip", b"PK\3\4", "unpack"),
        ("a.bin", b"1 2\na " + bytes(7), "vector 1: .*cut short"),
        ("a.bin", b"a " + bytes(8), "does not hold word vectors"),
        ("a.bin", b"\xba\x16\x4f\x2f\x0c", "fastText model"),
    ],
)
def test_bad_vector_files(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        open_vectors(tmp_path / name).lookup(["a"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "vocab.txt").write_text("a\n"), "1 lines, but vectors.npy has 6 rows"),
        (lambda f: (f / "vocab.txt").unlink(), "no vocab.txt"),
        (lambda f: (f / "vectors.npy").unlink(), "holds no vectors"),
        (lambda f: (f / "vectors.npy").write_bytes(b"junk"), "cannot read"),
        (lambda f: np.save(f / "vectors.npy", np.array([{}])), "cannot read"),
        (lambda f: np.save(f / "vectors.npy", np.ones(6)), "floating-point table"),
        (lambda f: np.save(f / "vectors.npy", np.full((6, 3), np.nan)), "'the' has NaN"),
        (shutil.rmtree, "no such file or folder"),
    ],
)
def test_bad_vector_folders(tmp_path, damage, message):
    folder = write(tmp_path, "folder")
    damage(folder)
    with pytest.raises(InputError, match=message):
        open_vectors(folder).lookup(["the"])


def test_a_vocabulary_with_a_space_after_each_line(tmp_path):
    (write(tmp_path, "folder") / "vocab.txt").write_text(" \n".join([*WORDS, " "]), "utf-8")
    assert open_vectors(tmp_path / "folder").load().words == WORDS


def test_other_vectors_are_refused_and_moved_ones_are_not(tmp_path):
    fingerprint = open_vectors(write(tmp_path, "folder")).fingerprint
    moved = (tmp_path / "folder").rename(tmp_path / "moved")
    assert open_vectors(moved, fingerprint=fingerprint).name == str(moved)
    for words, table in ((WORDS, TABLE + 1e-3), (WORDS[::-1], TABLE)):
        Vectors(words, table).save(moved)
        with pytest.raises(InputError, match="not the vectors that the model was trained with"):
            open_vectors(moved, fingerprint=fingerprint)


def test_fingerprint_is_pinned(tmp_path):
    (tmp_path / "a.vec").write_bytes(b"a 1 2\n")
    assert open_vectors(tmp_path / "a.vec").fingerprint == "3156d9a9c135f8a9"
    with open(tmp_path / "a.vec", "ab") as file:
        file.truncate(2**30)  # sparse; large enough to be sampled
    assert open_vectors(tmp_path / "a.vec").fingerprint == "201f6242284c4b30"


@pytest.mark.parametrize("words", [["a", "\ufeff", "\ufeffa"], ["\ufeffa", "a", "\ufeff"]])
def test_words_that_start_with_a_byte_order_mark_survive_a_folder(tmp_path, words):
    Vectors(words, TABLE[:3]).save(tmp_path)  # web text has them, and so do vectors trained on it
    assert open_vectors(tmp_path).load().words == words


def test_writers_refuse_what_they_cannot_hold(tmp_path):
    with pytest.raises(InputError, match="cannot hold the word"):
        Vectors(["a\nb"], TABLE[:1]).save(tmp_path)
    with pytest.raises(InputError, match="cannot hold the word"):
        Vectors([" "], TABLE[:1]).save_word2vec(tmp_path / "a.vec")
    with pytest.raises(InputError, match="cannot tell 'a_b' from 'a b'"):
        Vectors(["a b", "a_b"], TABLE[:2]).save_word2vec(tmp_path / "a.vec")
    with pytest.raises(InputError, match="plain text"):
        Vectors(["a"], TABLE[:1]).save_word2vec(tmp_path / "a.bin")
    with pytest.raises(InputError, match="need a table of shape"):
        Vectors(["a"], TABLE)


@pytest.fixture
def model(tmp_path):
    """A model folder whose tokenizer pads and truncates, as sentence models' do."""
    pieces = {"[UNK]": 0, "[PAD]": 1, "play": 2, "##ing": 3}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(pieces, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=8)
    folder = tmp_path / "model"
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    weights = {"bert.embeddings.word_embeddings.weight": TABLE.bfloat16(), "other": torch.ones(2)}
    save_file(weights, folder / "model.safetensors")
    return folder


def test_a_models_token_table(model):
    source = open_vectors(model)
    tokenizer = Tokenizer.from_settings(source.tokenizer.settings())
    assert not tokenizer.keeps_tokens
    assert tokenizer.split(["playing x", ["playing", "x"]]) == [["play", "##ing", "[UNK]"]] * 2
    table, known = source.lookup(["##ing", "[UNK]"])
    assert known.tolist() == [True, False]
    assert torch.equal(table, TABLE.bfloat16().float()[[3, 0]] * known[:, None])
    assert source.load().words == ["[PAD]", "play", "##ing"]


@pytest.mark.parametrize("mapping", [None, [0, 0, 2, 1]])
@pytest.mark.parametrize("weights", [None, [1.0, 1.0, 0.25, 3.0]])
def test_model2vec_weights_and_mapping(model, mapping, weights):
    given = {"mapping": mapping, "weights": weights}
    tensors = {key: torch.tensor(values) for key, values in given.items() if values}
    save_file({"embeddings": TABLE[: 3 if mapping else 4], **tensors}, model / "model.safetensors")
    expected = TABLE[mapping or [0, 1, 2, 3]] * torch.tensor(weights or [1.0] * 4)[:, None]
    source = open_vectors(model)
    assert torch.equal(source.lookup(["##ing", "play"])[0], expected[[3, 2]])
    assert torch.equal(
        open_vectors(model, fingerprint=source.fingerprint).load().table, expected[1:]
    )
    assert (source.fingerprint == fingerprint_of_files(model)) == (not tensors)


def fingerprint_of_files(model):
    return fingerprint_files([model / "tokenizer.json", model / "model.safetensors"])


def test_a_model_trained_on_the_bare_table_keeps_it(model, caplog):
    tensors = {"embeddings": TABLE[:4], "mapping": torch.arange(4), "weights": torch.ones(4)}
    save_file(tensors, model / "model.safetensors")
    assert open_vectors(model).fingerprint == fingerprint_of_files(model)
    save_file(tensors | {"weights": torch.full([4], 0.5)}, model / "model.safetensors")
    source = open_vectors(model, fingerprint=fingerprint_of_files(model))
    assert torch.equal(source.load().table, TABLE[1:4])
    assert "without its weights" in caplog.text


@pytest.mark.parametrize(
    ("key", "values", "message"),
    [
        ("weights", [1.0, 2.0], "a value for each of 4 pieces"),
        ("mapping", [0, 1, 2, 6], "need rows 0 to 6"),
        ("mapping", [0, 1, 2, -1], "need rows -1 to 2"),
    ],
)
def test_bad_model2vec_tensors(model, key, values, message):
    save_file({"embeddings": TABLE, key: torch.tensor(values)}, model / "model.safetensors")
    with pytest.raises(InputError, match=message):
        open_vectors(model)


def test_sharded_and_tableless_models(model):
    (model / "model.safetensors").rename(model / "shard.safetensors")
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        open_vectors(model)
    shards = {"bert.embeddings.word_embeddings.weight": "shard.safetensors", "x": "absent"}
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert open_vectors(model).dim == 3
    save_file({"other": torch.ones(2)}, model / "model.safetensors")
    with pytest.raises(InputError, match="no token table"):
        open_vectors(model)


def test_the_hub_is_not_asked_for_cached_models_or_mistyped_paths(model, tmp_path, monkeypatch):
    asked = []

    def repo_info(_, repo_id, **options):
        asked.append(repo_id)
        raise OSError("no network")

    repository = tmp_path / "cache" / "models--owner--tiny"
    shutil.copytree(model, repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.HfApi, "repo_info", repo_info)
    monkeypatch.chdir(tmp_path)
    assert open_vectors("owner/tiny").fingerprint == open_vectors(model).fingerprint
    for path in ("glove.txt", "./a/b/c"):
        with pytest.raises(InputError, match="no such file or folder"):
            open_vectors(path)
    assert not asked
    with pytest.raises(InputError, match=r"could not be fetched .*no network"):
        open_vectors("owner/other")
