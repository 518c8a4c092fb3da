"""Ragged documents in plain PyTorch, for the references."""

import torch
from torch import Tensor


def check_offsets_shape(offsets: Tensor) -> None:
    if offsets.dim() != 1 or offsets.shape[0] < 1:
        raise ValueError(f"offsets must have shape [documents + 1]; got {list(offsets.shape)}")


def locate(offsets: Tensor, tokens: int) -> tuple[Tensor, Tensor]:
    """Each token's document [tokens], and which documents have bad offsets [documents].

    Tokens outside every document get one past the last. Bad offsets raise on a CPU.
    """
    documents = offsets.shape[0] - 1
    bad = (offsets[:-1] < 0) | (offsets[:-1] > offsets[1:]) | (offsets[1:] > tokens)
    if any_on_cpu(bad):
        raise ValueError(f"offsets must not fall, and must lie between 0 and {tokens} tokens")
    positions = torch.arange(tokens, device=offsets.device)
    document = torch.searchsorted(offsets.contiguous(), positions, right=True) - 1
    return torch.where(document < 0, documents, document), bad


def look_up(table: Tensor, ids: Tensor, used: Tensor) -> Tensor:
    """table[ids], where only the `used` ids count. A bad one raises on a CPU, or gives NaN."""
    bad = used & ((ids < 0) | (ids >= table.shape[0]))
    if any_on_cpu(bad):
        raise IndexError(f"ids must lie in a table of {table.shape[0]} rows")
    if table.shape[0] == 0:
        table = torch.cat([table, table.new_zeros(1, table.shape[1])])
    found = table[ids.clamp(0, table.shape[0] - 1)]
    return torch.where(bad[:, None], torch.nan, found)


def any_on_cpu(flags: Tensor) -> bool:
    """False where looking would synchronise a GPU or break a compiled graph."""
    if flags.device.type != "cpu" or torch.compiler.is_compiling():
        return False
    return bool(torch.func.debug_unwrap(flags).any())  # under vmap, of the whole batch
