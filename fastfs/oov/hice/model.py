"""HiCE (Hu, Chen, Chang and Sun, ACL 2019): K masked contexts and a spelling give a vector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.profiler import record_function

from fastfs import ops
from fastfs.arguments import as_list, at_least, check_type
from fastfs.errors import InputError
from fastfs.nn.transformer import Block, run_blocks
from fastfs.oov.contexts import ABSENT, Contexts, mean_pool, offsets_of
from fastfs.oov.hice.characters import CharacterCNN
from fastfs.oov.hice.gate import Gate
from fastfs.oov.hice.ngrams import NgramPath, Spelled
from fastfs.oov.hice.upload import upload

MORPHOLOGIES = ("concat", "gate", "none")


@dataclass(frozen=True, kw_only=True)
class HiCEConfig:
    """The network's shape. Without `linear_path` it is the paper's.

    - `radius` is the number of tokens on each side of the word.
    - `blocks` is the number of transformer blocks in the context encoder, and again in the
      aggregator. They have `heads` and `dropout`.
    - `morphology` says how the spelling joins the contexts: `"concat"`, `"gate"` or `"none"`.
    - `linear_path` adds a weighted mean of the context vectors, mapped linearly.
    - `ngrams` reads a spelling through the known words that share its character n-grams. That
      needs `linear_path` and `"concat"`, and `None` chooses it wherever it is possible.
    - `width` is that of the blocks, with `ngrams`. Without, they are as wide as the vectors.
    - `filters`, of each width, and `character_dim` size the character CNN, which reads the
      spelling without `ngrams`. Changing either makes `ngrams=None` choose that network.
    """

    radius: int = 12  # tokens on each side of the word
    blocks: int = 1  # in the context encoder, and again in the aggregator
    heads: int = 2
    dropout: float = 0.0
    morphology: str = "concat"  # how the spelling joins the contexts
    filters: int = 64  # of each width, in the character CNN
    character_dim: int = 32
    linear_path: bool = True  # add a weighted mean of the context vectors, mapped linearly
    ngrams: bool | None = None
    width: int = 32

    def __post_init__(self) -> None:
        if self.morphology not in MORPHOLOGIES:
            raise InputError(f"`morphology=` is one of {MORPHOLOGIES}, not {self.morphology!r}")
        for name in ("radius", "blocks", "heads", "filters", "character_dim", "width"):
            object.__setattr__(self, name, at_least(name, getattr(self, name), 1))  # a plain int
        if not isinstance(self.dropout, Real) or not 0 <= float(self.dropout) < 1:
            raise InputError(f"`dropout=` must be at least 0 and under 1, not {self.dropout!r}")
        check_type("ngrams", self.ngrams, bool | None, "True, False or None")
        if self.ngrams and not self._admits_ngrams:
            raise InputError('`ngrams=True` needs `linear_path=True` and `morphology="concat"`')

    @property
    def _admits_ngrams(self) -> bool:
        return bool(self.linear_path) and self.morphology == "concat"

    def settled(self, has_words: bool) -> "HiCEConfig":
        """Internal: the same, with `ngrams` either True or False."""
        if self.ngrams is None:
            sizes = self.filters, self.character_dim
            wants_cnn = sizes != (HiCEConfig.filters, HiCEConfig.character_dim)
            return replace(self, ngrams=has_words and self._admits_ngrams and not wants_cnn)
        if self.ngrams and not has_words:
            raise InputError("`ngrams=True` needs the spellings of the table's rows, as `words=`")
        return self


class HiCE(nn.Module):
    """Maps `Contexts` to directions in the space of `table` [words, dim], which stays frozen.

    `words` spells the table's rows for the n-gram path, which leaves out a row spelled "".
    The table is shared with the caller, and neither it nor `words` is part of `state_dict`.
    """

    table: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(
        self, table: Tensor, config: HiCEConfig | None = None, *, words: Sequence[str] | None = None
    ) -> None:
        super().__init__()
        check_type("config", config, HiCEConfig | None, "a HiCEConfig")
        if not (isinstance(table, Tensor) and table.ndim == 2 and table.is_floating_point()):
            raise InputError("`table=` must be a floating-point tensor [words, dim]")
        words = None if words is None else as_list("words", words, str, "a string")
        if words is not None and len(words) != len(table):
            raise InputError(f"`words=` has {len(words):,} entries for {len(table):,} rows")
        self.config = config = (config or HiCEConfig()).settled(words is not None)
        dim, slots = table.shape[1], 2 * config.radius
        width = config.width if config.ngrams else dim
        self.register_buffer("table", table.detach(), persistent=False)
        # Standardised inputs let one learning rate serve vectors of any scale.
        variance, centre = torch.var_mean(self.table, 0, correction=0)
        self.register_buffer("centre", centre)
        self.register_buffer("spread", variance.mean().sqrt().clamp_min(1e-12))

        def blocks() -> nn.ModuleList:
            count = range(config.blocks)
            return nn.ModuleList(Block(width, config.heads, config.dropout) for _ in count)

        self.position_weight = nn.Parameter(torch.ones(slots, 1))
        self.position_code = nn.Parameter(0.3 * torch.randn(slots, width))
        self.encoder, self.aggregator = blocks(), blocks()
        self.characters, self.ngrams = None, None
        if config.ngrams:
            self.ngrams = NgramPath(words or (), self.table)
            self.narrow, self.cues = nn.Linear(dim, width, bias=False), nn.Linear(2, width)
            self.token_score, self.mix = nn.Linear(width, 2, bias=False), Gate(dim, width)
            nn.init.zeros_(self.token_score.weight)
            return
        if config.morphology != "none":
            self.characters = CharacterCNN(dim, config.filters, config.character_dim)
        if config.morphology == "gate":
            self.gate = nn.Parameter(torch.tensor([0.2, 0.0]))  # sigmoid(a K + b) is the contexts'
        self.out = nn.Linear(2 * dim if config.morphology == "concat" else dim, dim)
        if config.linear_path:
            self.token_score = nn.Linear(dim, 1, bias=False)
            self.linear_map = nn.Linear(dim, dim, bias=False)
            self.confidence = nn.Parameter(torch.tensor(0.5))  # the path grows as K to this power
            nn.init.zeros_(self.token_score.weight)
            nn.init.eye_(self.linear_map.weight)
            with torch.no_grad():
                self.out.weight *= 0.1  # start close to the linear path alone
                self.out.bias.zero_()

    @property
    def spells(self) -> bool:
        """Internal: whether it reads spellings."""
        return self.config.morphology != "none"

    @torch.no_grad()
    def start_from(self, alacarte: Tensor) -> None:
        """Internal: start the linear path as a la carte's map, or else the output as the mean."""
        if self.ngrams is not None:  # less the direction that all vectors share
            common = F.normalize(self.ngrams.common, dim=0)
            self.mix.start_from(alacarte - torch.outer(alacarte @ common, common))
        elif self.config.linear_path:
            self.linear_map.weight.copy_(alacarte.T * 0.3 * self.config.radius)
        else:
            self.out.bias.copy_(self.centre / self.spread)

    def forward(self, contexts: Contexts) -> Tensor:
        """Each word's direction [words, dim], as a vector of no particular length.

        Leave `contexts` on the CPU, so that a GPU need not wait.
        """
        check_type("contexts", contexts, Contexts, "a Contexts")
        contexts = contexts.to("cpu").crop(self.config.radius)
        with record_function("hice.morphology"):
            spelled = self._spell(contexts)
        with record_function("hice.encode"):
            tokens, token_offsets, ids, offsets = self._embed(contexts, spelled)
            hidden = run_blocks(self.encoder, tokens, token_offsets)
            sentences = mean_pool(hidden, token_offsets)
        with record_function("hice.aggregate"):
            sentences = run_blocks(self.aggregator, sentences, offsets)
            meaning = mean_pool(sentences, offsets)
        if spelled is not None:
            with record_function("hice.linear_path"):
                return self._mix(spelled, meaning, hidden, ids, token_offsets, offsets)
        with record_function("hice.morphology"):
            vectors = self.out(self._join(meaning, contexts.spellings, offsets))
        if not self.config.linear_path:
            return vectors
        with record_function("hice.linear_path"):
            scores = self.token_score(hidden)[: len(ids), 0].to(self.table.dtype)
            pooled = ops.attention_pool(self.table, scores, token_offsets[offsets], ids=ids)
            shots = offsets.diff()[:, None].to(pooled.dtype)
            trust = (shots > 0) * shots.clamp(1, 32) ** self.confidence
            return vectors + trust * self.linear_map((pooled - self.centre) / self.spread)

    def attention(self, contexts: Contexts) -> tuple[Tensor, Tensor]:
        """Weights [contexts, 2 * radius] within each context, and [contexts] within each word.

        They are the linear path's pooling weights or, without that path, the self-attention
        received in the last block of each stack. `contexts` must be cropped to the radius.
        """
        check_type("contexts", contexts, Contexts, "a Contexts")
        tokens, offsets, *_ = self._embed(contexts, self._spell(contexts))
        known = contexts.ids != ABSENT
        weights = self.table.new_zeros(contexts.ids.shape)
        hidden = run_blocks(self.encoder, tokens, offsets)
        if self.config.linear_path:
            scores = torch.full_like(weights, -torch.inf)
            scores[known] = self.token_score(hidden)[:, 0]
            totals = scores.logsumexp(1).split(contexts.shots.tolist())
            return scores.softmax(1), torch.cat([total.softmax(0) for total in totals])

        def received(stack: nn.ModuleList, rows: Tensor, offsets: Tensor) -> Tensor:
            *earlier, last = stack
            assert isinstance(last, Block)
            return last.attention_received(run_blocks(earlier, rows, offsets), offsets)

        weights[known] = received(self.encoder, tokens, offsets)
        return weights, received(self.aggregator, mean_pool(hidden, offsets), contexts.offsets)

    def _spell(self, contexts: Contexts) -> Spelled | None:
        return None if self.ngrams is None else self.ngrams(contexts.spellings, self.table)

    def _embed(self, contexts: Contexts, spelled: Spelled | None) -> tuple[Tensor, ...]:
        """The known tokens: position-weighted vectors, each context's offsets in them, and ids.

        Last come the words' offsets in the contexts. All are on the model's device.
        """
        known = contexts.ids != ABSENT
        cells = known.flatten().nonzero().squeeze(1)
        slots, ids, token_offsets, offsets = upload(
            self.table.device,
            *(cells % known.shape[1], contexts.ids.flatten()[cells]),
            *(offsets_of(known.sum(1)), contexts.offsets),
        )
        vectors = self.table.index_select(0, ids).sub_(self.centre)
        if spelled is None:
            vectors = vectors.div_(self.spread)
        else:
            # A token also shows its length, and how well it agrees with the word's spelling.
            counts = token_offsets[offsets].diff()
            guess = spelled.guess.repeat_interleave(counts, 0, output_size=len(ids))
            lengths = vectors.norm(dim=1).clamp_min(1e-12)
            usual = self.spread * vectors.shape[1] ** 0.5
            agreement = guess.mul_(vectors).sum(1) / lengths
            cues = self.cues(torch.stack([4 * agreement, 2 * lengths / usual - 2], 1))
            vectors = torch.addmm(cues, vectors, self.narrow.weight.T / self.spread)
        weights = self.position_weight.index_select(0, slots)
        tokens = torch.addcmul(F.embedding(slots, self.position_code), vectors, weights)
        return tokens, token_offsets, ids, offsets

    def _mix(
        self,
        spelled: Spelled,
        meaning: Tensor,
        hidden: Tensor,
        ids: Tensor,
        token_offsets: Tensor,
        offsets: Tensor,
    ) -> Tensor:
        """Two weighted means of the context vectors meet two of the n-grams' at the gate."""
        spans, shots = token_offsets[offsets], offsets.diff().to(self.table.dtype)
        scores = self.token_score(hidden)[: len(ids)].to(self.table.dtype)
        pools = [ops.attention_pool(self.table, each, spans, ids=ids) for each in scores.unbind(1)]
        said = (torch.stack(pools, 1) - self.centre) / self.spread * (shots > 0)[:, None, None]
        share = spans.diff() / (len(self.position_weight) * shots.clamp_min(1))
        return self.mix(spelled, said, meaning, shots, share)

    def _join(self, meaning: Tensor, spellings: Sequence[str], offsets: Tensor) -> Tensor:
        if self.characters is None:
            return meaning
        spelling = self.characters(spellings)
        if self.config.morphology == "concat":
            return torch.cat([meaning, spelling], 1)
        share = torch.sigmoid(self.gate[0] * offsets.diff()[:, None] + self.gate[1])
        return share * meaning + (1 - share) * spelling
