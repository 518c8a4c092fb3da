"""The signature model on the C++ kernels."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops.bilstm.reference import drop_threshold
from fastfs.ops.native import extension, rows, stored_rows
from fastfs.ops.signal.reference import LEAST_ENTROPY


def supports(dtype: torch.dtype) -> bool:
    return dtype == torch.float32


def scores(table: Tensor, *given: Any) -> Tensor:
    ids, offsets, general, documents, probes, entropy, *weights, targets, lam = given
    out = probes.new_empty(len(probes), documents.shape[1] - len(targets), probes.shape[1])
    extension.signature_scores(
        *(stored_rows(table), rows(ids), rows(offsets), general, documents, probes.contiguous()),
        *(entropy, LEAST_ENTROPY, *map(rows, weights), targets, lam, out, torch.get_num_threads()),
    )
    return out


def steps(state: Tensor, table: Tensor, *given: Any) -> tuple[Tensor, Tensor]:
    ids, x, offsets, seeds, sizes, dropout, adam, done = given
    state, losses = state.clone(), state.new_empty(seeds.shape)
    extension.signature_steps(
        *(stored_rows(table), ids, x.contiguous(), offsets, seeds, extension.Steps(*sizes)),
        extension.Dropout(0, drop_threshold(dropout), 1 / (1 - dropout)),
        *(extension.Adam(*[*adam, done]), state, losses, torch.get_num_threads()),
    )
    return state, losses
