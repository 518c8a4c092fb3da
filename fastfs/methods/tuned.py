"""A sentence encoder that is meta-trained through a head, as a low-rank update of its weights."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.arguments import at_least
from fastfs.encoders.base import Encoder
from fastfs.encoders.memory import Memory
from fastfs.episodes.batches import Batch
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_tensors
from fastfs.methods.composed import Composed, Embedder, logits_of, rows_by_class
from fastfs.methods.registry import Parts, register
from fastfs.methods.settings import head_of, keywords
from fastfs.nn import NearestNeighborHead, PrototypeHead, RidgeHead
from fastfs.nn.learners import AfterRidge, ProtoNet

# These were chosen on the validation classes of HuffPost, Banking77 and 20 Newsgroups.
_RECIPE = {
    "max_steps": 120,
    "learning_rate": 5e-4,
    "warmup": 0.1,
    "decay": "linear",
    "way": 12,
    "shot": 4,
    "query": 1,
    "validate_every": 120,
    "validation_episodes": 150,
    "validation_way": 10,
    "validation_shot": 2,
    "validation_query": 3,
}
LAM, SCALE = 1.0, 5.0  # of a head on vectors of unit length
_SHARES = (0.6, 1.0)  # of the update; all of it fits the training classes too closely
_CENTRING = 0.6  # of the training classes' mean, which is only partly that of new classes
_CENTRING_ROWS = 200


@dataclass
class _Encoded:
    """What has been encoded since the weights last changed."""

    weights: str = ""  # their fingerprint
    memory: Memory = field(default_factory=Memory)
    encoders: dict[float, Encoder] = field(default_factory=dict)  # by share; only the latest


class Tuned(Embedder):
    """Each document's vector from an encoder that learns an update of this `rank`.

    Training and validation read only the first `opening` tokens of a text, which bounds their
    time. Outside training, the encoder has the `share` of its update that validated best, and
    encodes each text once. Vectors are centred, and have unit length.
    """

    share: Tensor  # []
    centre: Tensor  # [width]
    _pace: float  # if it is set, the share of the learning rate that its weights get

    def __init__(
        self, parts: Parts, *, rank: int = 8, opening: int = 64, anchor: float = 10.0
    ) -> None:
        super().__init__()
        if not (isinstance(anchor, int | float) and 0 <= anchor < math.inf):
            raise InputError(f"anchor must be a number, 0 or more; got {anchor!r}")
        self.anchor = anchor
        inputs = parts.inputs
        self.encoder = inputs.trainable_encoder(at_least("rank", rank, 1))
        self.width, self.opening = self.encoder.dim, at_least("opening", opening, 1)
        self.register_buffer("share", torch.ones((), dtype=torch.float64))
        self.register_buffer("centre", torch.zeros(self.width))
        self._texts, self._long = inputs.documents.raw, inputs.long
        rows = torch.isin(inputs.documents.labels, parts.classes).nonzero()[:, 0]
        self._centring_rows = rows[:: max(1, len(rows) // _CENTRING_ROWS)]
        self._openings: dict[str, str] = {}
        self._cuts, self._encoded = False, _Encoded()

    def forward(self, rows: Tensor) -> Tensor:
        """Documents `rows` [..., docs] -> [..., docs, width]. Training centres each episode."""
        if self.training:
            return self._centred(self.encoder, rows)
        return F.normalize(self._frozen_vectors(rows) - self.centre, dim=-1)

    def training_loss(self, batch: Batch, head: nn.Module) -> Tensor:
        """The head's loss, plus `anchor` times the mean squared change in an episode's cosines."""
        drifts = []

        def embed(rows: Tensor) -> Tensor:
            now, before = self(rows), self._centred(self.encoder.base.encode, rows)
            drifts.append(F.mse_loss(now @ now.mT, before @ before.mT))
            return now

        if batch.padded:
            loss = batch.cross_entropy(logits_of((embed, head), batch))
        else:
            loss = _loss_in_turns(embed, head, batch)
        return loss + self.anchor * torch.stack(drifts).mean()

    def tune_on_validation(self, measure: Callable[[], float]) -> float:
        """Raise the share for as long as that gains, and give the best one's accuracy."""
        learned = any(p.any() for name, p in self.encoder.named_parameters() if name.endswith("up"))
        best, chosen = -math.inf, _SHARES[0]
        with self.on_openings():
            for share in _SHARES if learned else _SHARES[:1]:
                self._keep(share)
                if (accuracy := measure()) <= best:
                    self._keep(chosen)
                    break
                best, chosen = accuracy, share
        return best

    @contextmanager
    def on_openings(self) -> Iterator[None]:
        """Read only the texts' openings in eval mode too, as validation does."""
        before, self._cuts = self._cuts, True
        try:
            yield
        finally:
            self._cuts = before

    def _centred(self, encode: Callable[[list[str]], Tensor], rows: Tensor) -> Tensor:
        texts, slots = self._distinct(rows, cut=True)
        vectors = F.embedding(slots, F.normalize(encode(texts)).to(self.centre))
        return F.normalize(vectors - vectors.mean(-2, keepdim=True), dim=-1)

    def _keep(self, share: float) -> None:
        self.share.fill_(share)
        self.centre.copy_(_CENTRING * self._frozen_vectors(self._centring_rows).mean(0))

    def _frozen_vectors(self, rows: Tensor) -> Tensor:
        weights, share = fingerprint_tensors(self.encoder.parameters()), float(self.share)
        if self._encoded.weights != weights:
            self._encoded = _Encoded(weights)
        done = self._encoded
        if share not in done.encoders:
            frozen = self.encoder.frozen(share, long=self._long)
            done.encoders = {share: frozen.with_memory(done.memory)}
        texts, slots = self._distinct(rows, cut=self._cuts)
        vectors = torch.cat([each for _, each in done.encoders[share].in_chunks(texts)])
        return F.embedding(slots.to(self.centre.device), F.normalize(vectors).to(self.centre))

    def _distinct(self, rows: Tensor, *, cut: bool) -> tuple[list[str], Tensor]:
        """The distinct texts of `rows` [...], or their openings, and each row's place there."""
        texts = [self._texts[row] for row in rows.flatten().tolist()]
        if cut:
            new = [text for text in dict.fromkeys(texts) if text not in self._openings]
            self._openings.update(
                zip(new, self.encoder.base.openings(new, self.opening)[0], strict=True)
            )
            texts = [self._openings[text] for text in texts]
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        return [*places], rows.new_tensor([places[text] for text in texts]).view(rows.shape)


def _loss_in_turns(embed: Callable[[Tensor], Tensor], head: nn.Module, batch: Batch) -> Tensor:
    """Each row of a class takes its turn as a query. Beside encoding, that costs nothing."""
    way = batch.classes.shape[1]
    rows, shot = rows_by_class(batch), batch.support.shape[1] // way
    vectors = embed(rows.flatten(1)).unflatten(1, (way, -1))  # [count,way,rows,width]
    turns = torch.cat([vectors.roll(turn, 2) for turn in range(rows.shape[2])])
    support, query = turns[:, :, :shot].flatten(1, 2), turns[:, :, shot:].flatten(1, 2)
    slots = torch.arange(way, device=rows.device)
    order = torch.randperm(query.shape[1], device=rows.device)  # as a user's head expects
    logits = head(support, slots.repeat_interleave(shot), query[:, order], way=way)
    labels = slots.repeat_interleave(rows.shape[2] - shot)[order]
    return F.cross_entropy(logits.flatten(0, 1), labels.repeat(len(turns)))


# What the registry is told of each method that holds a Tuned.
TRAITS: dict[str, Any] = {
    "settings": keywords(Tuned, 1),
    "recipe": _RECIPE,
    "chosen": lambda model: {"share": float(head_of(model, Tuned).share)},
}


@register("tuned", reads=("encoder",), **TRAITS)
def _build(parts: Parts) -> nn.Module:
    model = Composed(Tuned(parts, **parts.options), parts.head)
    _suit_unit_vectors(model.head)
    return model


@torch.no_grad()
def _suit_unit_vectors(head: nn.Module) -> None:
    """Start one of our heads at `LAM` and `SCALE`, which so few steps could not reach.

    A user's settings are filled in afterwards.
    """
    if isinstance(head, AfterRidge | ProtoNet):
        head = head.ridge if isinstance(head, AfterRidge) else head.head
    if isinstance(head, RidgeHead | PrototypeHead | NearestNeighborHead):
        head.log_scale.fill_(math.log10(SCALE))
    if isinstance(head, RidgeHead):
        head.log_lam.fill_(math.log10(LAM))
