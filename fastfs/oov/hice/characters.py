"""HiCE's spelling path."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fastfs.nn.transformer import filler_rows
from fastfs.ops.tensors import upload


class CharacterCNN(nn.Module):
    """Filters that start at each character of a word, then a maximum over the word."""

    WIDTHS = (2, 4, 6, 8)
    PAD, START, END = 0, 1, 2
    CODES = 2048  # ASCII has a code a character; the other scripts share the rest by remainder
    LONGEST = 64

    def __init__(self, dim: int, filters: int, embedding: int) -> None:
        super().__init__()
        self.characters = nn.Embedding(self.CODES, embedding, padding_idx=self.PAD)
        with torch.no_grad():
            self.characters.weight[128:] *= 0.1  # a character that training never saw says little
        self.filters = nn.ModuleList(nn.Linear(w * embedding, filters) for w in self.WIDTHS)
        self.out = nn.Linear(len(self.WIDTHS) * filters, dim)

    @classmethod
    def encode(cls, word: str) -> list[int]:
        points = map(ord, word[: cls.LONGEST])
        codes = (p if p < 128 else 128 + p % (cls.CODES - 128) for p in points)
        return [cls.START, *codes, cls.END]

    def forward(self, words: Sequence[str]) -> Tensor:
        """Each spelling's vector [words, dim], which is zeros for an empty word."""
        device, widest = self.out.weight.device, self.WIDTHS[-1]
        codes: list[int] = []
        starts: list[int] = []
        owners: list[int] = []
        for place, word in enumerate(words):
            spelled = self.encode(word) if word else []
            starts += range(len(codes), len(codes) + len(spelled))
            owners += [place] * len(spelled)
            codes += spelled + [self.PAD] * widest
        filler = filler_rows(len(starts), device)
        starts, owners = starts + [0] * filler, owners + [len(words)] * filler
        lists = (codes, starts, owners, [bool(word) for word in words])
        code, start, owner, known = upload(
            device, *(torch.tensor(each, dtype=torch.long, device="cpu") for each in lists)
        )
        windows = self.characters(code[start[:, None] + torch.arange(widest, device=device)])
        responses = torch.cat(
            [f(windows[:, :w].flatten(1)) for w, f in zip(self.WIDTHS, self.filters, strict=True)],
            1,
        )
        # Starting the maximum from zero is the ReLU.
        pooled = responses.new_zeros(len(words) + 1, responses.shape[1]).scatter_reduce(
            0, owner[:, None].expand_as(responses), responses, "amax"
        )
        return self.out(pooled[:-1]) * known[:, None]
