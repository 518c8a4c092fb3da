"""What a GPU would be made to do, seen on meta tensors: waits for the host, and memory."""

import weakref
from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fastfs.ops import backends

aten = torch.ops.aten


class Watch(TorchDispatchMode):
    """Counts copies from the host, and the most bytes held by tensors made under it.

    An op that would read a result back raises, as meta tensors hold no values.
    """

    def __init__(self):
        super().__init__()
        self.waits, self.uploads, self.held, self.peak, self._seen = [], 0, 0, 0, set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = _tensors(args, kwargs)
        if op.namespace == "fastfs" and given[0].is_meta:  # the launch code, not the op's fake
            with self:
                return op._op_dk(torch.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
        out = op(*args, **kwargs)
        made = [each for each in _tensors(out) if each.is_meta]
        if made and any(each.is_cpu and each.dim() for each in given):
            if op is aten._to_copy.default and kwargs.get("non_blocking"):
                self.uploads += 1
            else:
                self.waits.append(str(op))
        if made and op in _MASKED and any(each.dtype == torch.bool for each in _tensors(args[1])):
            self.waits.append(str(op))  # a mask has to be counted
        inputs = {id(each.untyped_storage()) for each in given}
        for storage in (each.untyped_storage() for each in made):
            if id(storage) not in self._seen | inputs:
                self._seen.add(id(storage))
                self.held += storage.nbytes()
                weakref.finalize(storage, self._free, id(storage), storage.nbytes())
        self.peak = max(self.peak, self.held)
        return out

    def _free(self, key, size):
        self._seen.discard(key)
        self.held -= size


_MASKED = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default)


def _tensors(*values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


@contextmanager
def watching():
    """Meta tensors take the Triton backend, whose launches do nothing."""
    triton = pytest.importorskip("triton")
    watch, from_values = Watch(), torch.tensor

    def tensor(*given, **named):  # its copy to the device passes no dispatch mode
        made = from_values(*given, **named)
        watch.waits += ["torch.tensor"] * made.is_meta
        return made

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(triton.runtime.KernelInterface, "__getitem__", lambda *_: _nothing)
        patch.setattr(backends, "_interpreting", lambda: True)
        patch.setattr(torch, "tensor", tensor)
        try:
            with backends.backend("triton"), watch:
                yield watch
        finally:
            backends._candidates.cache_clear()


def _nothing(*given, **named):
    pass
