import json

import pytest
import torch
from fewshot_toy import SENTENCE_MODEL
from typer.testing import CliRunner

import fastfs
from fastfs.cli import app
from fastfs.errors import InputError
from fastfs.ops import native
from fastfs.ops.ridge import reference
from fastfs.profiling import limits, measure
from fastfs.profiling.report import scaled
from fastfs.profiling.workloads import UNCOUNTED, WORKLOADS

RATE, BANDWIDTH = 1e11, 1e10


@pytest.fixture(autouse=True)
def known_machine(monkeypatch):
    monkeypatch.setattr(limits, "flops_per_second", lambda *_: RATE)
    monkeypatch.setattr(limits, "bytes_per_second", lambda *_: BANDWIDTH)
    monkeypatch.setattr(limits, "share_of_cores", lambda _: 1.0)


def profile(line, *more):
    target, *options = line.split()
    words = ["profile", target, "--batch", "2", "--seconds", "0", "--device", "cpu"]
    result = CliRunner().invoke(app, [*words, *options, *map(str, more)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def record(line):
    return json.loads(profile(line, "--json"))


@pytest.mark.parametrize(
    "line",
    [
        *(name for name in WORKLOADS if name not in (*UNCOUNTED, "AlphaTIMHead")),
        *(
            f"{name} --backward"
            for name in ("ridge", "pool", "bilstm", "AttentionPool", "RidgeHead")
        ),
    ],
)
def test_an_op_is_measured_against_the_slower_limit(line):
    found = record(line)
    assert found["kernel"].startswith("cpu (" if native.extension else "reference")
    assert found["error"] < 1e-5
    assert found["peak_memory_bytes"] > 0
    times = {"arithmetic": found["flops"] / RATE, "bandwidth": found["bytes"] / BANDWIDTH}
    assert found["limit_seconds"] == times[found["bound"]] == max(times.values())
    assert found["share_of_limit"] == found["limit_seconds"] / found["seconds"]["median"]


@pytest.mark.parametrize("name", [*fastfs.ops.__all__, *fastfs.nn.__all__])
def test_every_public_op_and_module_is_split_and_set_beside_pytorch(name):
    found = record(f"{name} --way 2 --shot 2" if name != "AttentionPool" else name)
    plain, shares = found["pytorch"], {stage["name"]: stage["share"] for stage in found["stages"]}
    assert plain["speedup"] == plain["seconds"]["median"] / found["seconds"]["median"]
    assert shares["Python and dispatch"] > 0 and min(shares.values()) >= 0
    assert sum(shares.values()) == pytest.approx(1)


@pytest.mark.skipif(native.extension is None, reason="the stages are the C++ kernel's")
def test_ridge_shows_its_kernels_stages():
    table = profile("fastfs.ops.ridge_predict --batch 1")  # which no other thread can take
    for stage in ("Gram matrix", "factorisation", "solve", "prediction"):
        assert f"ridge_forward: {stage} " in table


def test_a_head_without_a_formula_has_no_limit():
    table = profile("bd-cspn --backward")
    assert "plain PyTorch itself" in table and "share of it" not in table


@pytest.mark.parametrize(
    ("cores", "times", "doubt"),
    [
        (1.0, (1.2, 1.1, 1.3, 1.0), None),
        (0.5, (1.2, 1.1, 1.3, 1.0), "their cores for 50% of the time"),
        (1.0, (2.0, 1.1, 2.3, 1.0), "the median is 2.0 times the fastest call"),
    ],
)
def test_a_busy_machine_is_named(monkeypatch, cores, times, doubt):
    monkeypatch.setattr(limits, "share_of_cores", lambda _: cores)
    monkeypatch.setattr(measure, "_summary", lambda _: measure.Timing(*times, calls=3))
    table = profile("ridge")
    assert doubt in table if doubt else "UNSOUND" not in table


@pytest.mark.parametrize(
    ("dtype", "least", "most"),
    [
        ("float64", 0, 1e-12),
        ("float32", 1e-9, 1e-5),
        ("float16", 1e-5, 1e-2),
        ("bfloat16", 1e-4, 0.1),
    ],
)
def test_the_error_follows_the_dtype(dtype, least, most):
    assert least <= record(f"ridge --backward --dtype {dtype}")["error"] < most


@pytest.mark.skipif(native.extension is None, reason="needs a kernel beside the reference")
@pytest.mark.parametrize(("factor", "error"), [(2.0, pytest.approx(0.5)), (torch.nan, None)])
def test_a_kernel_that_disagrees_shows_in_the_error(monkeypatch, factor, error):
    forward = reference.forward
    monkeypatch.setattr(reference, "forward", lambda *a: tuple(t * factor for t in forward(*a)))
    assert record("ridge")["error"] == error


def test_the_table_shows_the_shape_and_backend_asked_for():
    table = profile("episodes --way 20 --shot 1 --width 16 --backend reference")
    assert "batch 2, way 20, shot 1, query 25, width 16, classes 20, rows 900" in table
    assert "kernel        reference" in table


def test_a_trace_and_a_picture(tmp_path):
    profile("pool --backward", "--trace", tmp_path / "t.json", "--roofline", tmp_path / "r.png")
    events = json.loads((tmp_path / "t.json").read_text("utf-8"))["traceEvents"]
    assert {"fastfs::pool", "fastfs::pool_backward"} <= {event["name"] for event in events}
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


SIGNATURE_STAGES = {"sample", "gather", "statistics", "score", "pool", "head", "other"}


@pytest.mark.parametrize(
    ("line", "stages"),
    [
        ("signatures --rows 30", SIGNATURE_STAGES),
        ("signatures --rows 30 --backward", SIGNATURE_STAGES | {"backward", "update"}),
        ("hice", {"sample", "encode", "aggregate", "morphology", "loss", "backward", "update"}),
    ],
)
def test_a_step_is_split_into_stages_that_do_not_overlap(line, stages):
    found = record(f"{line} --words 200 --width 16")
    shares = {stage["name"]: stage["share"] for stage in found["stages"]}
    assert stages <= set(shares)
    assert min(shares.values()) > 0
    assert sum(shares.values()) == pytest.approx(1)
    assert "fastfs::pool" in {operator["name"] for operator in found["operators"]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lasso", "choose from ridge, path, pool"),
        ("ridge --length 9", "ridge has no length"),
        ("draw --backward", "no backward pass"),
        ("draw --classes 2", "way 5 needs 5 classes"),
        ("ridge --dtype int8", "--dtype must be one of"),
        ("ridge --backend metal", "--backend must be one of"),
        ("ridge --seconds nan", "--seconds must be"),
        ("ridge --nvtx", "needs a GPU"),
        ("ridge --roofline roof.doc", "must end in"),
        ("ridge --trace no/such/folder/trace.json", "cannot write"),
        ("hice --roofline roof.png", "has no roofline"),
        ("pt-map --roofline roof.png", "has no roofline"),
        ("hice --dtype float64", "float32 or bfloat16"),
    ],
)
def test_mistakes_are_named(line, message):
    with pytest.raises(InputError, match=message):
        profile(line)


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0 s"), (1.234e-5, "12.3 us"), (0.99996, "1 s"), (4.5e9, "4.5 Gs")]
)
def test_units(value, text):
    assert scaled(value, "s") == text


def test_the_encoder_is_split_by_stage():
    found = json.loads(profile("encoder --precision int8 --json", "--encoder", SENTENCE_MODEL))
    stages = {stage["name"]: stage for stage in found["stages"]}
    assert found["dtype"] == "int8" and 0 < found["share_of_limit"] < 1
    assert all(
        stages[name]["seconds"] > 0 for name in ("tokenising", "linear layers", "quantising")
    )
    assert sum(stage["share"] for stage in stages.values()) == pytest.approx(1)
    assert "per text" in profile("encoder", "--encoder", SENTENCE_MODEL)


def test_the_encoders_training_step_has_a_stage_for_its_updates():
    found = json.loads(profile("encoder --backward --json", "--encoder", SENTENCE_MODEL))
    stages = {stage["name"]: stage["seconds"] for stage in found["stages"]}
    assert found["backward"] and 0 < found["share_of_limit"] < 1
    assert stages["low-rank updates"] > 0 and stages["attention"] > 0
