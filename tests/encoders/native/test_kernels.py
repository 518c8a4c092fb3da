"""The C++ encoder on every instruction set, multiplier and number of threads."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_toy import TEXTS, int8_isas, library_vectors

from fastfs.encoders.native.model import NativeModel
from fastfs.ops.encoder import cpu
from fastfs.ops.encoder.function import encode
from fastfs.ops.native import extension

ISAS = extension.available_isas()
SHORT = TEXTS[:7]


@pytest.fixture(scope="module")
def wanted(wide):
    return library_vectors(wide)


@pytest.mark.parametrize("isa", ISAS)
def test_float32_is_exact_and_int8_is_close(wide, wanted, isa):
    extension.set_isa(isa)
    exact, rough = (NativeModel(wide, each).encode(TEXTS)[0] for each in ("float32", "int8"))
    torch.testing.assert_close(exact, wanted, atol=2e-5, rtol=0)
    assert 1e-4 < (rough - wanted).norm(dim=1).max() / wanted.norm(dim=1).min() < 0.03


@pytest.mark.parametrize("isa", ISAS)
def test_every_multiplier_gives_a_scalar_loops_sums(isa):
    extension.set_isa(isa)
    assert all(map(extension.multiplier_agrees, extension.int8_multipliers()))


@pytest.mark.skipif(not int8_isas(), reason="needs AVX2 or Arm's dot product")
def test_int8_gives_the_same_bits_with_every_multiplier(wide, monkeypatch):
    """The portable multiplier has VNNI's tiles and layout, and emulates its instruction."""
    found = []
    for isa in int8_isas():
        extension.set_isa(isa)
        for multiplier in extension.int8_multipliers():
            monkeypatch.setattr(cpu, "int8_multiplier", lambda _, chosen=multiplier: chosen)
            found.append(NativeModel(wide, "int8").encode(SHORT)[0])
    monkeypatch.undo()
    assert len(found) > 1 and all(torch.equal(each, found[0]) for each in found)


@pytest.mark.skipif(not int8_isas(), reason="needs AVX2 or Arm's dot product")
def test_a_multiplier_that_fails_its_check_is_passed_over(bert, monkeypatch):
    cpu.int8_multiplier.cache_clear()
    monkeypatch.setattr(extension, "multiplier_agrees", lambda multiplier: multiplier == "portable")
    with pytest.warns(UserWarning, match="gives wrong sums"):
        assert NativeModel(bert, "int8").kernel.endswith("portable")


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_vector_depends_on_neither_its_batch_nor_the_threads(bert, precision):
    model = NativeModel(bert, precision)
    torch.set_num_threads(1)
    together = model.encode(TEXTS)[0]
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        assert torch.equal(torch.cat([model.encode([text])[0] for text in TEXTS]), together)
        assert torch.equal(model.encode(TEXTS[::-1])[0].flip(0), together)
        assert torch.equal(model.encode(TEXTS[6:8])[0], together[6:8])  # two crews


def test_python_threads_at_once(bert):
    model = NativeModel(bert, "int8")
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda text: model.encode([text])[0], TEXTS * 3))
    assert torch.equal(torch.cat(found), model.encode(TEXTS * 3)[0])


def test_a_signal_ends_a_long_call(wide):
    model, count = NativeModel(wide, "float32"), 100_000  # minutes of work
    ids, offsets = torch.full((count * 100,), 7), torch.arange(count + 1) * 100
    torch.set_num_threads(2)
    previous, began = signal.signal(signal.SIGALRM, signal.default_int_handler), time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            encode(model.engine, ids, offsets)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert time.monotonic() - began < 10
    assert model.encode(["a"])[0].isfinite().all()


@pytest.mark.parametrize(
    ("ids", "offsets"),
    [([-1], [0, 1]), ([10**6], [0, 1]), ([1], [0, 2]), ([1], [0, 0, 1]), ([1] * 153, [0, 153])],
)
def test_bad_ids_and_lengths_are_refused(bert, ids, offsets):
    with pytest.raises((IndexError, ValueError), match="must"):
        encode(NativeModel(bert, "int8").engine, torch.tensor(ids), torch.tensor(offsets))


@pytest.mark.skipif(not int8_isas(), reason="needs AVX2 or Arm's dot product")
def test_auto_takes_int8_only_for_a_wide_model_that_stays_close(bert, wide, tmp_path):
    assert NativeModel(wide, "auto").precision == "int8"
    assert NativeModel(bert, "auto").precision == "float32"  # too narrow to gain

    for file in wide.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    weights = load_file(wide / "model.safetensors")
    layer = "encoder.layer.0"
    # A huge constant that the next layer ignores leaves no bits for the rest.
    weights[f"{layer}.intermediate.dense.bias"] = torch.eye(1600)[0] * 1e4
    weights[f"{layer}.output.dense.weight"] = weights[f"{layer}.output.dense.weight"] * (
        torch.arange(1600) > 0
    )
    save_file(weights, tmp_path / "model.safetensors")
    assert NativeModel(tmp_path, "auto").precision == "float32"


@pytest.mark.parametrize("isa", ISAS)
def test_auto_takes_int8_only_where_the_processor_multiplies_bytes(wide, isa):
    extension.set_isa(isa)
    assert NativeModel(wide, "auto").precision == ("int8" if isa in int8_isas() else "float32")
