"""Position features for relation data."""

import torch
from torch import Tensor, nn

from fastfs.errors import InputError
from fastfs.methods.corpus import EmbeddedCorpus
from fastfs.ops.ragged import locate

_REACH = 40  # tokens further from a span share an embedding
_WIDTH = 5


class RelationPositions(nn.Module):
    """Learned embeddings of each token's signed distance to the head span and to the tail span."""

    spans: Tensor  # [docs,2,2]: head and tail, each its first and last token
    width = 2 * _WIDTH

    def __init__(self, corpus: EmbeddedCorpus) -> None:
        super().__init__()
        if corpus.spans is None:
            raise InputError("this model reads head and tail spans, and the data has none")
        self.register_buffer("spans", corpus.spans.view(-1, 2, 2), persistent=False)
        self.table = nn.Parameter(torch.randn(2, 2 * _REACH + 1, _WIDTH))

    def forward(self, rows: Tensor, offsets: Tensor, tokens: int) -> Tensor:
        """[tokens, 10] for the documents `rows`, gathered with `offsets`."""
        document = locate(offsets, tokens)[0].clamp(max=rows.numel() - 1)
        place = (torch.arange(tokens, device=rows.device) - offsets[document])[:, None]
        first, last = self.spans[rows.flatten()[document]].unbind(2)  # [tokens,2] each
        distance = (place - place.clamp(first, last)).clamp(-_REACH, _REACH) + _REACH
        head, tail = (self.table[i].index_select(0, distance[:, i]) for i in range(2))
        return torch.cat([head, tail], 1)
