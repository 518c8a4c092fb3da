"""The gate that weighs a word's spelling against its contexts, by how much each knows."""

import torch
from torch import Tensor, nn

from fastfs import ops
from fastfs.oov.hice.ngrams import TRAITS, Spelled, unit

CUES, SIGNS = 4, 8  # measures of an n-gram, and of a word
MOST_SHOTS = 16  # that the gate tells apart


class Gate(nn.Module):
    """Joins the n-grams' guess to the contexts'. Untrained, it adds a la carte's to the first."""

    def __init__(self, dim: int, width: int) -> None:
        super().__init__()
        # For each side, a map of its two means. Three axes leave them to Adam, which is far
        # cheaper than Muon on wide vectors.
        self.maps = nn.Parameter(torch.zeros(2, 2 * dim, dim))
        self.start_from(torch.eye(dim))
        self.gram_code = nn.Linear(TRAITS + CUES, width)
        self.word_code = nn.Linear(2 * width, width, bias=False)
        self.gram_hidden, self.rescore = nn.Linear(width, width), nn.Linear(width, 2, bias=False)
        self.judge = nn.Linear(2 * width + SIGNS, 4 * width)
        self.shares, self.rest = nn.Linear(4 * width, 2), nn.Linear(4 * width, dim)
        for layer in (self.rescore, self.shares, self.rest):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    @torch.no_grad()
    def start_from(self, alacarte: Tensor) -> None:
        dim = len(alacarte)
        for side, matrix in zip(self.maps, (torch.eye(dim), alacarte), strict=True):
            side[:dim] = matrix * (0.3 * dim / matrix.norm().clamp_min(1e-12))

    def forward(
        self, spelled: Spelled, said: Tensor, meaning: Tensor, shots: Tensor, known: Tensor
    ) -> Tensor:
        """Directions [words, dim], from the contexts' means `said` [words, 2, dim] and `meaning`.

        `shots` [words] counts the contexts, and `known` is the share of their slots that are full.
        """
        dim = said.shape[2]
        context, context_length = unit(said.flatten(1) @ self.maps[1] / dim)
        written, summary = self._reread(spelled, context, meaning)
        spelling, spelling_length = unit(written @ self.maps[0] / dim**0.5)
        signs = [
            context_length.log()[:, 0] * (shots > 0),  # a mean is short where its parts disagree
            spelling_length.log()[:, 0] * (spelled.offsets.diff() > 0),
            4 * torch.linalg.vecdot(context, spelling),
            4 * torch.linalg.vecdot(unit(said[:, 0])[0], spelled.guess),
            shots.clamp(1, MOST_SHOTS).log(),
            2 * known,
            (shots == 0).to(said.dtype),
            (spelled.offsets.diff() == 0).to(said.dtype),
        ]
        judged = self.judge(torch.cat([summary, meaning, torch.stack(signs, 1)], 1)).relu()
        shares = 2 * self.shares(judged).sigmoid()
        return shares[:, :1] * spelling + shares[:, 1:] * context + self.rest(judged) / dim**0.5

    def _reread(self, spelled: Spelled, context: Tensor, meaning: Tensor) -> tuple[Tensor, Tensor]:
        """Two means of the n-grams [words, 2 * dim], and what weighed in them [words, width].

        An n-gram's weight depends on its traits, and on how it agrees with the rest.
        """
        means, offsets, dtype = spelled.means, spelled.offsets, spelled.means.dtype
        owners = torch.repeat_interleave(offsets.diff(), output_size=len(means))
        with_guess, with_context = (
            (means * each.index_select(0, owners)).sum(1) for each in (spelled.guess, context)
        )
        lengths = means.norm(dim=1).clamp_min(1e-6)  # a mean is long where its holders agree
        cues = [3 * lengths, 6 * with_guess, 3 * with_guess / lengths, 6 * with_context / lengths]
        codes = self.gram_code(torch.cat([spelled.traits, torch.stack(cues, 1)], 1)).relu()
        others = ops.attention_pool(codes.to(dtype), spelled.scores, offsets)
        word = self.word_code(torch.cat([others, meaning], 1))
        codes = (self.gram_hidden(codes) + word.index_select(0, owners)).relu().to(dtype)
        first, second = (3 * self.rescore(codes)).to(dtype).unbind(1)
        first = first + spelled.scores
        pools = [ops.attention_pool(means, each, offsets) for each in (first, second)]
        return torch.cat(pools, 1), ops.attention_pool(codes, first, offsets)
