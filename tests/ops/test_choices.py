"""The fused heads on episodes that are given as row numbers."""

import pytest
import torch

from fastfs.ops import distances, ridge_predict
from fastfs.ops.choices.function import choose
from fastfs.ops.native import extension

FEATURES = torch.randn(3000, 101, generator=torch.Generator().manual_seed(0))  # over a megabyte
SUPPORT = torch.tensor([[4, 9, 2, 7], [5, 1, -1, -1], [3, 8, 6, 0]])
LABELS = torch.tensor([[0, 0, 1, 2], [0, 1, -1, -1], [0, 1, 1, 1]])
QUERY = torch.arange(10, 1510).view(3, 500).masked_fill(torch.arange(500) > 490, -1)
HEADS = {
    "ridge": lambda *episode: ridge_predict(*episode, 2.0),
    "prototype": distances.to_prototypes,
    "nearest": distances.to_nearest,
}


@pytest.mark.parametrize("isa", extension.available_isas())
@pytest.mark.parametrize("head", HEADS)
def test_each_instruction_set_agrees_with_float64(head, isa):
    before = extension.current_isa()
    try:
        extension.set_isa(isa)
        best, chosen = choose(FEATURES, SUPPORT, LABELS, QUERY, head, 2.0, True)
    finally:
        extension.set_isa(before)
    for i, real in enumerate(LABELS >= 0):
        members = torch.nn.functional.one_hot(LABELS[i, real]).bool()
        support, query = (FEATURES[rows].double() for rows in (SUPPORT[i, real], QUERY[i, :491]))
        top = HEADS[head](support, members, query).max(1)
        assert chosen[i].tolist() == top.indices.tolist() + [-1] * 9
        if head == "ridge":
            torch.testing.assert_close(best[i, :491], top.values.float())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"support": SUPPORT * 1000}, "must lie in a table"),
        ({"query": QUERY * 2}, "must lie in a table"),
        ({"labels": LABELS * 2}, "without a gap"),
        ({"labels": LABELS[:, :3]}, "wrong shape"),
        ({"support": SUPPORT.int()}, "wrong shape or dtype"),
        ({"support": torch.full_like(SUPPORT, -1)}, "without a gap"),
    ],
)
def test_what_it_would_misread_is_refused(change, message):
    given = {"support": SUPPORT, "labels": LABELS, "query": QUERY} | change
    with pytest.raises((ValueError, IndexError), match=message):
        choose(FEATURES, *given.values(), "ridge", 1.0, False)
