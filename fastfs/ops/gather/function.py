"""The operator that picks documents out of a ragged corpus."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.ops import library
from fastfs.ops.backends import implementation
from fastfs.ops.tensors import check_device


def gather_documents(
    ids: Tensor, offsets: Tensor, documents: Tensor, most_each: int
) -> tuple[Tensor, Tensor]:
    """The ids and offsets of `documents` [docs], one after another.

    `most_each` bounds their mean length. Off the CPU, where counting the tokens would
    synchronise, there is room for that many a document, and ids past the last offset are zero.
    Documents that overflow it keep their offsets, for which the other ops give NaN.
    """
    lengths = offsets.index_select(0, documents + 1) - offsets.index_select(0, documents)
    ends = F.pad(lengths.cumsum(0), (1, 0))
    counted = ids.device.type == "cpu" and not torch.compiler.is_compiling()
    room = int(ends[-1]) if counted else documents.shape[0] * most_each
    return _op(ids, offsets, documents, ends, room), ends


def _forward(ids: Tensor, offsets: Tensor, documents: Tensor, ends: Tensor, room: int) -> Tensor:
    check_device(ids, offsets, documents, ends)
    kernel = implementation("gather", ids.device, ids.dtype)
    return kernel.forward(ids, offsets, documents, ends, room)


_op = library.define(
    "gather(Tensor ids, Tensor offsets, Tensor documents, Tensor ends, SymInt room) -> Tensor",
    _forward,
    lambda ids, offsets, documents, ends, room: ids.new_empty(room),
)
