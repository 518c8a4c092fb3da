"""TrainableEncoder against transformers, and what becomes of it after training."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_toy import (
    ARCHITECTURES,
    TEXTS,
    add_modules,
    change_json,
    gradients,
    library_vectors,
    save_transformer,
    toy_loss,
    trained_encoder,
)

import fastfs
from fastfs import InputError, SentenceEncoder, TrainableEncoder
from fastfs.encoders.memory import Memory
from fastfs.ops import native
from fastfs.ops.encoder import reference

# transformers gives the padding's embeddings no gradient, even where a text has that token.
UNPADDED = [text for text in TEXTS if "<pad>" not in text]


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=3e-5, rtol=0)


def library_gradients(folder, family):
    """A function from a weight's name to its gradient, by autograd through transformers."""
    from sentence_transformers import SentenceTransformer

    library = SentenceTransformer(str(folder), device="cpu").double().eval()
    tokenize = getattr(library, "preprocess", None) or library.tokenize
    toy_loss(library(tokenize(UNPADDED))["sentence_embedding"]).backward()
    weights = dict(library[0].auto_model.named_parameters())

    def gradient(name):
        share, shares = family.share_of(name)
        joined = torch.cat([weights[key].grad for key in family.stored_names(name)])
        return joined.chunk(shares)[share]

    return gradient


@pytest.mark.parametrize("rank", [3, None])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_gradients_agree_with_autograd_through_transformers(kind, rank, tmp_path):
    model = trained_encoder(save_transformer(tmp_path / "base", kind), rank=rank)
    toy_loss(model(UNPADDED)).backward()
    model.save(tmp_path / "tuned")
    of_weight = library_gradients(tmp_path / "tuned", model.base.model.description.family)
    learned = {name: each.double() for name, each in model.named_parameters()}
    for name, parameter in model.named_parameters():
        part, _, end = name.rpartition(".")
        if end == "down":
            wanted = learned[f"{part}.up"] @ of_weight(f"{part}.weight")
        elif end == "up":
            wanted = learned[f"{part}.down"] @ of_weight(f"{part}.weight").T
        else:
            wanted = of_weight(name)
        assert (parameter.grad - wanted).norm() < 1e-4 * wanted.norm(), name


@pytest.mark.parametrize("precision", ["auto", "float32", "int8"])
def test_it_starts_as_the_sentence_encoder(wide, precision):
    model, frozen = (
        kind(wide, precision=precision, prompt="q: ")
        for kind in (TrainableEncoder, SentenceEncoder)
    )
    assert (model.precision, model.dim) == (frozen.precision, frozen.dim)
    assert torch.equal(model(TEXTS), frozen.encode(TEXTS))
    assert torch.equal(model.frozen().encode(TEXTS), frozen.encode(TEXTS))


@pytest.mark.parametrize("rank", [3, None])
def test_no_text_an_empty_one_and_one_past_the_limit(bert, rank):
    model = trained_encoder(bert, rank=rank)
    assert model([]).shape == (0, 24) and not gradients(model, []).any()
    for text in ("", "a " * 148, "a " * 10_000, "\ud800"):
        found = gradients(model, [text])
        assert found.isfinite().all() and found.any()
    assert torch.equal(model(["a " * 148]), model(["a " * 10_000]))


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_no_text_gives_every_weight_a_gradient_of_zeros(kind, tmp_path):
    assert not gradients(TrainableEncoder(save_transformer(tmp_path, kind), rank=None), []).any()


def test_texts_that_are_tokenised_in_several_calls(bert, monkeypatch):
    model = trained_encoder(bert)
    wanted = model(TEXTS)
    monkeypatch.setattr("fastfs.encoders.sentence._CHARS_A_CALL", 100)
    assert torch.equal(model(iter(TEXTS)), wanted)


@pytest.mark.parametrize("rank", [3, None])
def test_frozen_and_saved_models_give_the_trained_vectors(folder, tmp_path, rank):
    add_modules(folder, "max_tokens", [(9, True, "Tanh"), "Normalize"], include_prompt=False)
    before = library_vectors(folder, prompt="q: ")
    model = trained_encoder(folder, rank=rank, prompt="q: ")
    shutil.rmtree(folder)
    wanted, frozen = model(TEXTS).detach(), model.frozen()
    model.save(tmp_path / "tuned")
    assert (wanted - before).abs().max() > 0.01
    assert_close(library_vectors(tmp_path / "tuned"), wanted)
    assert torch.equal(SentenceEncoder(tmp_path / "tuned").encode(TEXTS), frozen.encode(TEXTS))
    assert_close(model.frozen(0).encode(TEXTS), before)

    model.reset_parameters()
    assert_close(model(TEXTS), before)
    assert_close(frozen.encode(TEXTS), wanted)


@pytest.mark.parametrize("rank", [3, None])
def test_a_share_moves_the_weights_that_far(bert, tmp_path, rank):
    model = trained_encoder(bert, rank=rank)
    model.save(tmp_path / "all")
    model.save(tmp_path / "half", 0.5)
    base, half, whole = (
        load_file(each / "model.safetensors")
        for each in (bert, tmp_path / "half", tmp_path / "all")
    )
    torch.testing.assert_close(half, {key: (base[key] + whole[key]) / 2 for key in base})
    assert_close(model.frozen(0.5).encode(TEXTS), library_vectors(tmp_path / "half"))


def test_a_half_precision_model_under_old_names_is_saved_in_float32(folder, tmp_path):
    from sentence_transformers import SentenceTransformer

    weights = load_file(path := folder / "model.safetensors")
    old = {"bert." + key.replace("Norm.bias", "Norm.beta"): w.half() for key, w in weights.items()}
    save_file(old, path, metadata={"format": "pt"})
    change_json(folder / "config.json", dtype="float16")
    model = trained_encoder(folder)
    model.save(tmp_path / "tuned")
    library = SentenceTransformer(str(tmp_path / "tuned"), device="cpu")
    assert_close(library.encode(TEXTS, convert_to_tensor=True), model(TEXTS))


def test_a_saved_prompt_also_serves_where_the_model_had_none(folder, tmp_path):
    from sentence_transformers import SentenceTransformer

    change_json(add_modules(folder) / "config_sentence_transformers.json", prompts={"query": "q: "})
    model = trained_encoder(folder, prompt="the a: ")
    model.save(tmp_path / "tuned")
    library = SentenceTransformer(str(tmp_path / "tuned"), device="cpu")
    assert_close(library.encode_document(TEXTS, convert_to_tensor=True), model(TEXTS))
    assert library.prompts["query"] == "q: "


def test_saving_replaces_nothing(folder):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match="not empty"):
        trained_encoder(folder).save(folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_module_outside_the_folder_is_refused(folder):
    add_modules(folder)
    shutil.move(folder / "1_Pooling", folder.parent / "pooling")
    listing = folder / "modules.json"
    listing.write_text(listing.read_text().replace("1_Pooling", "../pooling"))
    with pytest.raises(InputError, match="names a folder outside it"):
        TrainableEncoder(folder)


def test_each_tuned_encoder_has_a_fingerprint_of_its_own(bert):
    model, base = trained_encoder(bert), SentenceEncoder(bert)
    encoders = [base, model.frozen(), model.frozen(0.5), model.frozen(long="mean")]
    assert trained_encoder(bert).frozen().fingerprint == encoders[1].fingerprint
    with torch.no_grad():
        list(model.parameters())[-1][0, 0] += 1
    encoders.append(model.frozen())
    assert len({each.fingerprint for each in encoders}) == 5
    memory = Memory()
    for each in encoders:
        ((_, remembered),) = each.with_memory(memory).in_chunks(TEXTS)
        assert torch.equal(remembered, each.encode(TEXTS))


def test_a_classifier_is_saved_only_once_its_tuned_encoder_has_a_folder(bert, tmp_path):
    model, texts, labels = trained_encoder(bert), ["a b", "a c", "x y", "x z"], list("aaxx")
    fastfs.FewShotClassifier(bert).fit(texts, labels).save(folder := tmp_path / "classifier")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    classifier = fastfs.FewShotClassifier(model.frozen()).fit(texts, labels)
    for write, place in ((classifier.save, folder), (classifier.export, tmp_path / "export")):
        with pytest.raises(InputError, match="`save` the tuned model"):
            write(place)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert not (tmp_path / "export").exists()

    model.save(tmp_path / "tuned")
    fastfs.FewShotClassifier(tmp_path / "tuned").fit(texts, labels).save(folder)
    again = fastfs.FewShotClassifier.load(folder)
    assert (again.predict_proba(texts) == classifier.predict_proba(texts)).all()


@pytest.mark.parametrize("kind", ["roberta", "mpnet"])
def test_both_encoders_run_in_pytorch_where_there_is_no_engine(kind, tmp_path, monkeypatch):
    """That is the path of a GPU too."""
    folder = add_modules(save_transformer(tmp_path, kind), after=[(9, False, "Tanh")])
    wanted = gradients(trained_encoder(folder))
    monkeypatch.setattr(native, "extension", None)
    monkeypatch.setattr(reference, "_TOKENS_A_BATCH", 100)
    with fastfs.backend("reference"):
        frozen, model = SentenceEncoder(folder), trained_encoder(folder)
        assert frozen.runs_on == "native (PyTorch on cpu)" and frozen.encode([]).shape == (0, 9)
        assert_close(frozen.encode(TEXTS), library_vectors(folder))
        assert_close(model.frozen().encode(TEXTS), model(TEXTS))
        assert (gradients(model) - wanted).norm() < 2e-5 * wanted.norm()


def test_one_long_text_does_not_pad_many_short_ones(tmp_path, monkeypatch):
    folder, padded, forward = add_modules(save_transformer(tmp_path)), [], reference.forward

    def noting(spec, weights, ids, offsets, skipped):
        padded.append((len(offsets) - 1) * int(offsets.diff().max()))
        return forward(spec, weights, ids, offsets, skipped)

    monkeypatch.setattr(native, "extension", None)
    monkeypatch.setattr(reference, "_TOKENS_A_BATCH", 300)
    monkeypatch.setattr(reference, "forward", noting)
    with fastfs.backend("reference"):
        SentenceEncoder(folder).encode(["a " * 100, *map(str, range(99))])
    assert 0 < max(padded) <= 300


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"rank": rank}, "rank.* whole number") for rank in (0, -1, 2.5, "8", True)),
        ({"rank": 25}, "over this model's width of 24"),
        ({"precision": "int4"}, "`precision=` must be"),
        ({"precision": "int8", "rank": None}, "int8 trains only low-rank updates"),
        ({"prompt": "a " * 200}, "shorter `prompt=`"),
    ],
)
def test_bad_arguments(bert, options, message):
    with pytest.raises(InputError, match=message):
        TrainableEncoder(bert, **options)


def test_a_model_that_cannot_be_trained(folder):
    change_json(folder / "config.json", model_type="electra")
    with pytest.raises(InputError, match="cannot be trained, as its architecture is electra"):
        TrainableEncoder(folder)


def test_bad_texts_shares_and_parameters(bert):
    model = TrainableEncoder(bert)
    for texts in ("one string", ["a", None]):
        with pytest.raises(InputError, match="must be a"):
            model(texts)
    for share in (-0.1, 1.5, float("nan"), "all"):
        with pytest.raises(InputError, match=r"share.* must be a number"):
            model.frozen(share)
    next(model.parameters()).data[0, 0] = torch.nan
    with pytest.raises(InputError, match="diverged"):
        model.frozen()
