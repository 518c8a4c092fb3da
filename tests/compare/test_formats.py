"""What a comparison stores is read back whole."""

import dataclasses
from pathlib import Path

import msgspec
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastfs.compare import Plan, Result, load_results, read_plan
from fastfs.compare.results import save_results

VERSION_1 = Path(__file__).parents[1] / "cli" / "fixtures" / "comparison-v1"
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=25)
counts = st.integers(2, 10**9)


def test_a_version_1_record_is_a_summary():
    for result in load_results(VERSION_1):
        assert result.record.items() <= dataclasses.asdict(result.summary).items()


@seeded
@given(
    name=st.text(),
    accuracy=st.none() | st.floats(0, 1),
    shape=st.tuples(*[st.integers(1, 4)] * 3),
)
def test_results(tmp_path_factory, name, accuracy, shape):
    record = load_results(VERSION_1)[0].record | {"name": name, "accuracy": accuracy}
    accuracies = torch.rand(shape)
    save_results([Result(record, accuracies)], folder := tmp_path_factory.mktemp("results"))
    (loaded,) = load_results(folder)
    assert loaded.record == record and torch.equal(loaded.accuracies, accuracies)


@seeded
@given(name=st.text(), ways=st.lists(counts, min_size=1), rate=st.floats(1e-9, 1), steps=counts)
def test_plans(tmp_path_factory, name, ways, rate, steps):
    model = {"model": "idf", "name": name, "learning_rate": rate}
    written = {"ways": ways, "data": [{"path": "demo", "max_steps": steps, "models": [model]}]}
    path = tmp_path_factory.mktemp("plan") / "plan.toml"
    path.write_bytes(msgspec.toml.encode(written))
    assert read_plan(path) == Plan.from_dict(written)
