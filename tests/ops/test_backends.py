import pytest
import torch

import fastfs
from fastfs.ops import backends, native, selftest


def ridge_kernel():
    return backends.describe("ridge", torch.device("cpu"), torch.float32, 25, 300, 5, 125)


def test_the_choice_nests_and_is_restored_after_an_error():
    default = ridge_kernel()
    assert default.startswith("cpu")
    with pytest.raises(KeyError), fastfs.backend("reference"):
        with fastfs.backend("native"):
            assert ridge_kernel() == default
        assert ridge_kernel() == "reference"
        raise KeyError
    assert ridge_kernel() == default


def test_an_unknown_or_unavailable_backend_raises(monkeypatch):
    with pytest.raises(ValueError, match="choose from auto"), fastfs.backend("fast"):
        pass
    monkeypatch.setattr(native, "extension", None)
    with pytest.raises(RuntimeError, match="unavailable"), fastfs.backend("native"):
        pass


def test_an_unknown_instruction_set_raises():
    with pytest.raises(ValueError, match="this machine has baseline"):
        native.extension.set_isa("avx9000")


def test_the_self_test_passes(device):
    errors = selftest.errors(backends.selected(), device)
    assert set(errors) == set(backends.OPS)
    assert all(error < selftest.TOLERANCE for error in errors.values()), errors
