"""A convolutional network over the word vectors (Kim 2014)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.methods.composed import Composed, Embedder
from fastfs.methods.corpus import EmbeddedCorpus
from fastfs.methods.positions import RelationPositions
from fastfs.methods.registry import Parts, register
from fastfs.ops.ragged import locate

_MAXIMUM = 2  # the mode of torch.embedding_bag that also gives each maximum's place


@register("cnn", takes_positions=True)
def _build(parts: Parts) -> nn.Module:
    return Composed(Convolution(parts.inputs.corpus, **parts.options), parts.head)


class Convolution(Embedder):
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
        """Documents `rows` [...] -> [..., width]."""
        ids, offsets = self.corpus.gather(rows)
        if ids.is_cpu and self.positions is None:
            return self._by_word(ids, offsets).unflatten(0, rows.shape)
        return self._by_token(rows, ids, offsets).unflatten(0, rows.shape)

    def _by_word(self, ids: Tensor, offsets: Tensor) -> Tensor:
        """Each distinct word meets the filters once, and only the best windows get a gradient.

        A GPU would have to wait for the number of those words.
        """
        distinct, slots = ids.unique(return_inverse=True)
        vectors = F.pad(self.corpus.table.index_select(0, distinct), (0, 0, 0, 1))
        reads = self._windows(slots, locate(offsets, len(ids))[0], len(distinct))
        reads = F.pad(reads, (0, 0, 0, 1), value=len(distinct))  # a window for empty documents
        outputs = []
        for layer, width in zip(self.layers, self.widths, strict=True):
            top, _ = _BestWindow.apply(layer.weight, vectors, reads[:, :width], offsets)
            outputs.append(top + layer.bias)
        return torch.cat(outputs, 1).relu().masked_fill((offsets.diff() == 0)[:, None], 0.0)

    def _by_token(self, rows: Tensor, ids: Tensor, offsets: Tensor) -> Tensor:
        """No shape depends on the data, and `ids` may end in padding."""
        vectors = self.corpus.table.index_select(0, ids)
        if self.positions is not None:
            vectors = torch.cat([vectors, self.positions(rows, offsets, len(ids))], 1)
        document, overflowed = locate(offsets, len(ids))
        # Padding is spread over spare rows: on a GPU, the maxima of one row wait for each other.
        count, places = rows.numel(), torch.arange(len(ids), device=ids.device)
        document = torch.where(document < count, document, count + places % max(count, 1))
        reads = self._windows(places, document, len(ids)).unbind(1)
        vectors, outputs = F.pad(vectors, (0, 0, 0, 1)), []
        for layer in self.layers:
            taps = layer.get_parameter("weight").permute(2, 1, 0).contiguous()  # [width,d,filters]
            terms = (
                (vectors @ tap).index_select(0, at) for tap, at in zip(taps, reads, strict=False)
            )
            outputs.append(sum(terms, layer.get_parameter("bias")))
        windows = torch.cat(outputs, 1)
        floor = windows.new_zeros(2 * count, self.width)  # which is also the ReLU
        top = floor.scatter_reduce(0, document[:, None].expand_as(windows), windows, "amax")
        return top[:count].masked_fill(overflowed[:, None], torch.nan)

    def _windows(self, slots: Tensor, document: Tensor, past_end: int) -> Tensor:
        """[tokens, widest]: the `slots` of each token and of its successors in its `document`."""
        reach = max(self.widths)
        ahead = F.pad(document, (0, reach), value=-1).unfold(0, reach, 1)[:-1]
        following = F.pad(slots, (0, reach)).unfold(0, reach, 1)[:-1]
        return torch.where(ahead == document[:, None], following, past_end)


class _BestWindow(torch.autograd.Function):
    """Each filter's largest response in each document [docs,filters], and that window's place.

    `weight` is [filters,d,width], and `reads` [tokens + 1,width] are rows of `vectors` [words,d].
    """

    @staticmethod
    def forward(weight: Tensor, vectors: Tensor, reads: Tensor, offsets: Tensor) -> Any:
        filters, _, width = weight.shape
        terms = (vectors @ weight.permute(1, 2, 0).flatten(1)).view(-1, filters)
        sums = F.embedding_bag(reads * width + torch.arange(width), terms, mode="sum")
        tokens = torch.arange(len(reads) - 1)
        top, _, _, best = torch.embedding_bag(sums, tokens, offsets[:-1], mode=_MAXIMUM)
        return top, best.clamp(min=0)  # an empty document has no place

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(inputs[1], inputs[2], output[1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Tensor | None, ...]:
        """A filter's gradient is a weighted sum of one window of each document."""
        vectors, reads, best = ctx.saved_tensors
        words = reads.T[:, best.T].flatten(0, 1)  # [width*filters,docs]
        shares = grad.T.to(vectors.dtype).repeat(reads.shape[1], 1)
        sums = F.embedding_bag(words, vectors, mode="sum", per_sample_weights=shares)
        return sums.unflatten(0, (reads.shape[1], -1)).permute(1, 2, 0), None, None, None
