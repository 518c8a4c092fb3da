"""HiCE (Hu, Chen, Chang and Sun, ACL 2019): K masked contexts and a spelling give a vector.

`HiCE` encodes the contexts. Its two subclasses differ in how they read the spelling, and in how
they join it to the contexts.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.profiler import record_function

from fastfs import ops
from fastfs.arguments import as_list, checks_types
from fastfs.errors import InputError
from fastfs.nn.transformer import Block, run_blocks
from fastfs.oov.contexts import ABSENT, Contexts, mean_pool, offsets_of
from fastfs.oov.hice.characters import CharacterCNN
from fastfs.oov.hice.config import HiCEConfig
from fastfs.oov.hice.gate import Gate
from fastfs.oov.hice.ngrams import NgramPath, Spelled
from fastfs.ops.tensors import upload


class Tokens(NamedTuple):
    """The known tokens of some contexts, on the model's device."""

    slots: Tensor  # [tokens], each one's place in its window
    ids: Tensor  # [tokens], rows of the table
    by_context: Tensor  # [contexts + 1], offsets into the tokens
    by_word: Tensor  # [words + 1], offsets into the contexts

    @property
    def spans(self) -> Tensor:
        """Each word's offsets [words + 1] into the tokens."""
        return self.by_context[self.by_word]


class HiCE(nn.Module):
    """Maps `Contexts` to directions in the space of `table` [words, dim], which stays frozen.

    `words` spells the table's rows for the n-gram path, which leaves out a row spelled "".
    The table is shared with the caller, and neither it nor `words` is part of `state_dict`.
    """

    table: Tensor
    centre: Tensor
    spread: Tensor
    token_score: nn.Linear  # the linear path's weights for the tokens

    def __init__(
        self, table: Tensor, config: HiCEConfig | None = None, *, words: Sequence[str] | None = None
    ) -> None:
        super().__init__()
        if not (isinstance(table, Tensor) and table.ndim == 2 and table.is_floating_point()):
            raise InputError("`table=` must be a floating-point tensor [words, dim]")
        words = None if words is None else as_list("words", words, str, "a string")
        if words is not None and len(words) != len(table):
            raise InputError(f"`words=` has {len(words):,} entries for {len(table):,} rows")
        self.config = config = (config or HiCEConfig()).settled(words is not None)
        slots, width = 2 * config.radius, config.width if config.ngrams else table.shape[1]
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
        self._add_layers(table.shape[1], words or ())

    @checks_types
    def __new__(
        cls, table: Any = None, config: HiCEConfig | None = None, *, words: Any = None
    ) -> "HiCE":
        if cls is HiCE:
            ngrams = (config or HiCEConfig()).settled(words is not None).ngrams
            cls = NgramHiCE if ngrams else CharacterHiCE
        return super().__new__(cls)

    # Copying and unpickling call `__new__` with no `table`, but a caller must see it as required.
    __new__.__wrapped__ = __init__  # type: ignore[attr-defined]

    @property
    def spells(self) -> bool:
        """Internal: whether it reads spellings."""
        return self.config.morphology != "none"

    @checks_types
    def forward(self, contexts: Contexts) -> Tensor:
        """Each word's direction [words, dim], as a vector of no particular length.

        Leave `contexts` on the CPU, so that a GPU need not wait.
        """
        contexts = contexts.to("cpu").crop(self.config.radius)
        with record_function("hice.morphology"):
            spelled = self._spell(contexts.spellings)
        with record_function("hice.encode"):
            tokens, embedded = self._embed(contexts, spelled)
            hidden = run_blocks(self.encoder, embedded, tokens.by_context)
            sentences = mean_pool(hidden, tokens.by_context)
        with record_function("hice.aggregate"):
            sentences = run_blocks(self.aggregator, sentences, tokens.by_word)
            meaning = mean_pool(sentences, tokens.by_word)
        with record_function("hice.linear_path"):
            return self._join(spelled, meaning, hidden, tokens)

    @checks_types
    def attention(self, contexts: Contexts) -> tuple[Tensor, Tensor]:
        """Weights [contexts, 2 * radius] within each context, and [contexts] within each word.

        They are the linear path's pooling weights or, without that path, the self-attention
        received in the last block of each stack. `contexts` must be cropped to the radius.
        """
        tokens, embedded = self._embed(contexts, self._spell(contexts.spellings))
        known, offsets = contexts.ids != ABSENT, tokens.by_context
        weights = self.table.new_zeros(contexts.ids.shape)
        hidden = run_blocks(self.encoder, embedded, offsets)
        if self.config.linear_path:
            scores = torch.full_like(weights, -torch.inf)
            scores[known] = self.token_score(hidden)[:, 0]
            totals = scores.logsumexp(1).split(contexts.shots.tolist())
            return scores.softmax(1), torch.cat([total.softmax(0) for total in totals])

        def received(stack: nn.ModuleList, rows: Tensor, offsets: Tensor) -> Tensor:
            *earlier, last = stack
            assert isinstance(last, Block)
            return last.attention_received(run_blocks(earlier, rows, offsets), offsets)

        weights[known] = received(self.encoder, embedded, offsets)
        return weights, received(self.aggregator, mean_pool(hidden, offsets), contexts.offsets)

    def start_from(self, alacarte: Tensor) -> None:
        """Internal: start the linear path as a la carte's map [dim, dim]."""
        raise NotImplementedError

    def finished(self, directions: Tensor) -> Tensor:
        """Internal: the directions that a user gets, from those that training scores."""
        return directions

    def _add_layers(self, dim: int, words: Sequence[str]) -> None:
        raise NotImplementedError

    def _spell(self, spellings: Sequence[str]) -> Any:
        raise NotImplementedError

    def _inputs(self, centred: Tensor, tokens: Tokens, spelled: Any) -> Tensor:
        """What the context encoder reads [tokens, width], from centred vectors [tokens, dim]."""
        return centred.div_(self.spread)

    def _join(self, spelled: Any, meaning: Tensor, hidden: Tensor, tokens: Tokens) -> Tensor:
        """[words, dim], from the aggregator's `meaning` and the encoder's `hidden` states."""
        raise NotImplementedError

    def _embed(self, contexts: Contexts, spelled: Any) -> tuple[Tokens, Tensor]:
        known = contexts.ids != ABSENT
        cells = known.flatten().nonzero().squeeze(1)
        slots, ids = cells % known.shape[1], contexts.ids.flatten()[cells]
        offsets = offsets_of(known.sum(1)), contexts.offsets
        tokens = Tokens(*upload(self.table.device, slots, ids, *offsets))
        centred = self.table.index_select(0, tokens.ids).sub_(self.centre)
        vectors = self._inputs(centred, tokens, spelled)
        weights = self.position_weight.index_select(0, tokens.slots)
        codes = F.embedding(tokens.slots, self.position_code)
        return tokens, torch.addcmul(codes, vectors, weights)

    def _weighted_means(self, hidden: Tensor, tokens: Tokens) -> list[Tensor]:
        """The linear path's means [words, dim] of the context vectors, one for each score."""
        scores = self.token_score(hidden)[: len(tokens.ids)].to(self.table.dtype).unbind(1)
        spans = tokens.spans
        return [ops.attention_pool(self.table, each, spans, ids=tokens.ids) for each in scores]


class NgramHiCE(HiCE):
    """The default network, which reads a spelling through the known words that share its parts."""

    def _add_layers(self, dim: int, words: Sequence[str]) -> None:
        width = self.config.width
        self.ngrams = NgramPath(words, self.table)
        self.narrow, self.cues = nn.Linear(dim, width, bias=False), nn.Linear(2, width)
        self.token_score, self.mix = nn.Linear(width, 2, bias=False), Gate(dim, width)
        nn.init.zeros_(self.token_score.weight)

    @torch.no_grad()
    def start_from(self, alacarte: Tensor) -> None:
        common = F.normalize(self.ngrams.common, dim=0)  # which all vectors share
        self.mix.start_from(alacarte - torch.outer(alacarte @ common, common))

    def finished(self, directions: Tensor) -> Tensor:
        return self.ngrams.with_common(directions)

    def _spell(self, spellings: Sequence[str]) -> Spelled:
        return self.ngrams(spellings, self.table)

    def _inputs(self, centred: Tensor, tokens: Tokens, spelled: Spelled) -> Tensor:
        """A token also shows its length, and how well it agrees with the word's spelling."""
        guess = spelled.guess.repeat_interleave(tokens.spans.diff(), 0, output_size=len(centred))
        lengths = centred.norm(dim=1).clamp_min(1e-12)
        usual = self.spread * centred.shape[1] ** 0.5
        agreement = guess.mul_(centred).sum(1) / lengths
        cues = self.cues(torch.stack([4 * agreement, 2 * lengths / usual - 2], 1))
        return torch.addmm(cues, centred, self.narrow.weight.T / self.spread)

    def _join(self, spelled: Spelled, meaning: Tensor, hidden: Tensor, tokens: Tokens) -> Tensor:
        """Two weighted means of the context vectors meet two of the n-grams' at the gate."""
        shots = tokens.by_word.diff().to(self.table.dtype)
        means = torch.stack(self._weighted_means(hidden, tokens), 1)
        said = (means - self.centre) / self.spread * (shots > 0)[:, None, None]
        share = tokens.spans.diff() / (len(self.position_weight) * shots.clamp_min(1))
        return self.mix(spelled, said, meaning, shots, share)


class CharacterHiCE(HiCE):
    """The paper's network, which reads a spelling with a character CNN, and a linear path."""

    def _add_layers(self, dim: int, words: Sequence[str]) -> None:
        config = self.config
        if self.spells:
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

    @torch.no_grad()
    def start_from(self, alacarte: Tensor) -> None:
        if self.config.linear_path:
            self.linear_map.weight.copy_(alacarte.T * 0.3 * self.config.radius)
        else:
            self.out.bias.copy_(self.centre / self.spread)

    def _spell(self, spellings: Sequence[str]) -> Tensor | None:
        return self.characters(spellings) if self.spells else None

    def _join(self, spelled: Tensor, meaning: Tensor, hidden: Tensor, tokens: Tokens) -> Tensor:
        shots = tokens.by_word.diff()[:, None]
        if self.config.morphology == "concat":
            meaning = torch.cat([meaning, spelled], 1)
        elif self.config.morphology == "gate":
            share = torch.sigmoid(self.gate[0] * shots + self.gate[1])
            meaning = share * meaning + (1 - share) * spelled
        vectors = self.out(meaning)
        if not self.config.linear_path:
            return vectors
        [mean] = self._weighted_means(hidden, tokens)
        trust = (shots > 0) * shots.to(mean.dtype).clamp(1, 32) ** self.confidence
        return vectors + trust * self.linear_map((mean - self.centre) / self.spread)
