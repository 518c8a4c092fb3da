"""A convolutional network over the word vectors (Kim 2014)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.methods.composed import Composed
from fastfs.methods.corpus import EmbeddedCorpus
from fastfs.methods.positions import RelationPositions
from fastfs.methods.registry import Parts, register
from fastfs.ops.ragged import locate


@register("cnn", takes_positions=True)
def _build(parts: Parts) -> nn.Module:
    return Composed(Convolution(parts.inputs.corpus, **parts.options), parts.head)


class Convolution(nn.Module):
    """Filters of each of `widths` over the word vectors, ReLU, and the maximum over the document.

    A window starts at every token and reads zeros past the document's end.
    """

    def __init__(
        self,
        corpus: EmbeddedCorpus,
        *,
        positions: bool = False,
        filters: int = 50,
        widths: tuple[int, ...] = (3, 4, 5),
    ) -> None:
        super().__init__()
        self.corpus, self.width, self.widths = corpus, filters * len(widths), widths
        self.positions = RelationPositions(corpus) if positions else None
        features = corpus.table.shape[1] + (RelationPositions.width if positions else 0)
        self.layers = nn.ModuleList(nn.Conv1d(features, filters, width) for width in widths)

    @property
    def documents_per_batch(self) -> int:
        return self.corpus.documents_per_batch // 8  # a token has 150 outputs, not one

    def forward(self, rows: Tensor) -> Tensor:
        ids, offsets = self.corpus.gather(rows)
        slots = places = torch.arange(len(ids), device=ids.device)
        if ids.is_cpu and self.positions is None:  # a GPU would have to wait for their number
            # Most tokens repeat a word, so each distinct word meets the filters once.
            distinct, slots = ids.unique(return_inverse=True)
            vectors = self.corpus.table.index_select(0, distinct)
        else:
            vectors = self.corpus.table.index_select(0, ids)
        if self.positions is not None:
            vectors = torch.cat([vectors, self.positions(rows, offsets, len(ids))], 1)
        document, overflowed = locate(offsets, len(ids))
        # Padding is spread over spare rows: on a GPU, the maxima of one row wait for each other.
        count = rows.numel()
        document = torch.where(document < count, document, count + places % max(count, 1))
        reach = max(self.widths)
        slots, ahead = F.pad(slots, (0, reach)), F.pad(document, (0, reach), value=-1)
        shifted = [  # each token's k-th successor in its document, or a row of zeros
            torch.where(ahead[k:][: len(ids)] == document, slots[k:][: len(ids)], len(vectors))
            for k in range(reach)
        ]
        vectors, outputs = F.pad(vectors, (0, 0, 0, 1)), []
        for layer in self.layers:
            taps = layer.get_parameter("weight").permute(2, 1, 0).contiguous()  # [width,d,filters]
            terms = (
                (vectors @ tap).index_select(0, at) for tap, at in zip(taps, shifted, strict=False)
            )
            outputs.append(sum(terms, layer.get_parameter("bias")))
        windows = torch.cat(outputs, 1)
        floor = windows.new_zeros(2 * count, self.width)  # which is also the ReLU
        top = floor.scatter_reduce(0, document[:, None].expand_as(windows), windows, "amax")
        return top[:count].masked_fill(overflowed[:, None], torch.nan).unflatten(0, rows.shape)
