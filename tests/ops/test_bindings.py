"""The extension refuses an array that a kernel would misread or overrun."""

from functools import partial

import pytest
import torch

from fastfs.ops import backends, selftest
from fastfs.ops.native import extension

SAME_SIZE = {torch.float32: torch.int32, torch.int64: torch.float64, torch.bool: torch.uint8}


@pytest.fixture(scope="module")
def calls():
    """The arguments of every kernel that the self-test reaches."""
    found = {}

    def record(name, kernel, *arguments):
        found.setdefault(name, arguments)
        kernel(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        for name in dir(extension):
            if name.endswith(("_forward", "_backward")):
                patch.setattr(extension, name, partial(record, name, getattr(extension, name)))
        selftest.errors("native", torch.device("cpu"))
    named_otherwise = {"heads", "signatures", "encoder"}
    assert {f"{op}_forward" for op in {*backends.OPS} - named_otherwise} <= set(found)
    return found


def accepted(calls, change):
    """The (kernel, place) of each tensor that a kernel still takes after `change`."""
    found = set()
    for name, arguments in calls.items():
        for place, value in enumerate(arguments):
            if isinstance(value, torch.Tensor) and value.numel():
                changed = [*arguments[:place], change(value.detach()), *arguments[place + 1 :]]
                try:
                    getattr(extension, name)(*changed)
                except (ValueError, IndexError):
                    continue
                found.add((name, place))
    return found


def test_another_type_of_the_same_size_is_refused(calls):
    assert not accepted(calls, lambda tensor: tensor.view(SAME_SIZE[tensor.dtype]))


def test_a_short_array_is_refused_unless_its_length_says_how_much_to_do(calls):
    def shortened(tensor):  # fewer offsets are merely fewer documents
        if tensor.dim() == 0:
            return tensor.new_empty(0)
        return tensor[:1] if tensor.is_floating_point() or tensor.dim() > 1 else tensor[:0]

    assert accepted(calls, shortened) == {("episodes_forward", 6)}


def test_an_output_whose_rows_overlap_is_refused():
    values, scores, offsets = torch.ones(4, 3), torch.ones(4), torch.tensor([0, 2, 4])
    out = torch.empty(3).expand(2, 3)
    with pytest.raises(ValueError, match="the output must be contiguous"):
        extension.pool_forward(values, scores, offsets, None, out, torch.empty(4), 1)


def test_a_missing_output_is_refused():
    values, scores, offsets = torch.ones(4, 3), torch.ones(4), torch.tensor([0, 2, 4])
    with pytest.raises(ValueError, match="is None"):
        extension.pool_forward(values, scores, offsets, None, torch.empty(2, 3), None, 1)
