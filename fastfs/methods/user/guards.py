"""What stands between a user's code and the episodes.

That code is handed no padding, and no row numbers that tell a query's class. What it gives back is
checked, and a fault is reported under its name. `evaluate` and `train` shuffle its queries.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.episodes.batches import Batch, EpisodeBatch, PlainBatch
from fastfs.episodes.model import UsersModel, evaluating
from fastfs.episodes.shuffling import check_logits
from fastfs.episodes.stock import UsersCode
from fastfs.errors import InputError, NotFiniteError
from fastfs.methods.composed import Embedder, logits_of
from fastfs.methods.settings import learnable
from fastfs.methods.unpadded import by_layout, layouts, part_of, without_padding


class GuardedHead(UsersCode):
    """A user's head, which gets float32 episodes of one layout at a time."""

    def forward(self, support: Tensor, labels: Tensor, query: Tensor, *, way: int) -> Tensor:
        def of_layout(episodes: Tensor, slots: Tensor, classes: int) -> Tensor:
            # Training is in float32, so testing is too, whatever the features' file holds.
            rows, queries = support[episodes, : len(slots)].float(), query[episodes].float()
            logits = self.own(rows, slots.repeat(len(rows), 1), queries, way=classes)
            check_logits(f"the head {self.__name__}", logits, [*queries.shape[:2], classes])
            if (spoiled := logits.isnan().flatten(1).any(1).to(query.device)).any():
                read = torch.cat([rows[spoiled], queries[spoiled]], 1)
                if read.isfinite().flatten(1).all(1).any():
                    raise NotFiniteError(f"the head {self.__name__} gave NaN for finite features")
            return logits.to(query)

        return by_layout(labels.expand(len(support), -1), way, of_layout)


class GuardedRepresentation(UsersCode, Embedder):
    """Maps the file's rows [...] to [..., width]. `places` [docs] are their anonymous numbers."""

    places: Tensor

    def __init__(self, name: str, own: Callable[[Tensor], Tensor], places: Tensor) -> None:
        super().__init__(name, own)
        self.register_buffer("places", places, persistent=False)
        self.width = 0  # until the first call shows it
        rows = places[:2].sort().values
        try:
            with torch.no_grad(), evaluating(own):
                self.width = self._embed(rows).shape[1]
        except AttributeError as error:
            if error.obj is not rows:
                raise
            raise InputError(
                f"{name} was given documents' numbers, as a representation is, and asked them for "
                f'`{error.name}`; a model of whole episodes must have kind = "whole"'
            ) from error

    def forward(self, rows: Tensor) -> Tensor:
        distinct, slots = self.places[rows].unique(return_inverse=True)  # which also sorts them
        return F.embedding(slots, self._embed(distinct))

    def training_loss(self, batch: Batch, head: nn.Module) -> Tensor:
        """With a loss of the user's own, a head that has weights learns on detached vectors."""
        own = getattr(self.own, "training_loss", None)
        if own is None or isinstance(self.own, Embedder):
            return super().training_loss(batch, head)
        loss = _own_loss(self.__name__, own, batch, self.places)
        if not learnable(head):
            return loss
        return loss + batch.cross_entropy(logits_of((torch.no_grad()(self.forward), head), batch))

    def in_order(self, rows: Tensor) -> Tensor:
        """`rows` [m], so ordered that cutting them into calls does not sort them by class."""
        return rows[self.places[rows].argsort().to(rows.device)]

    def _embed(self, rows: Tensor) -> Tensor:
        return checked_vectors(self.__name__, self.own(rows), len(rows), self.width).float()


class GuardedModel(UsersModel):
    """A user's whole model, which gets its rows' anonymous `places` [docs]."""

    places: Tensor

    def __init__(self, name: str, own: Callable[..., Any], places: Tensor) -> None:
        super().__init__(name, own)
        self.register_buffer("places", places, persistent=False)

    @without_padding
    def forward(self, batch: EpisodeBatch) -> Tensor:
        logits = self.own(_handed(batch, self.places))
        shape = [*batch.query.shape, batch.classes.shape[1]]
        check_logits(f"the model {self.__name__}", logits, shape)
        if logits.isnan().any():
            raise NotFiniteError(f"the model {self.__name__} gave NaN")
        return logits.to(batch.query.device, torch.float32)

    def training_loss(self, batch: Batch) -> Tensor:
        if self.own_loss is None:
            return super().training_loss(batch)
        return _own_loss(self.__name__, self.own_loss, batch, self.places)


def _own_loss(name: str, loss_of: Callable[[Any], Any], batch: Batch, places: Tensor) -> Tensor:
    """The mean of a user's `training_loss`, which alone is told the queries' labels."""
    whole, losses = batch.labelled(), []
    for layout in layouts(whole.support_labels):
        handed = _handed(part_of(whole, *layout), places)
        handed.query_labels = whole.query_labels[layout[0]]
        loss = loss_of(handed)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise InputError(f"the training_loss of {name} must be a tensor of one number")
        if loss.isnan():
            raise NotFiniteError(f"the training_loss of {name} must be a number, not NaN")
        if torch.is_grad_enabled() and not loss.requires_grad:
            raise InputError(f"the training_loss of {name} has no gradient, so nothing would learn")
        losses.append(loss.reshape(()) * len(handed.query))
    return torch.stack(losses).sum() / len(batch.query)


def _handed(batch: EpisodeBatch, places: Tensor) -> PlainBatch:
    support, query = places[batch.support], places[batch.query]
    return PlainBatch.of(batch.classes.clone(), support, batch.shared_labels(), query)


def checked_vectors(name: str, given: Any, rows: int, width: int | None = None) -> Tensor:
    """Check what the representation `name` has `given` for that many documents."""
    shape = list(given.shape) if isinstance(given, Tensor) else []
    if len(shape) != 2 or not shape[1] or shape != [rows, width or shape[1]]:
        got = shape if isinstance(given, Tensor) else type(given).__name__
        raise InputError(
            f"the representation {name} must give a tensor of shape [{rows}, {width or 'd'}], "
            f"a vector for each document; got {got}"
        )
    if not given.isfinite().all():
        raise NotFiniteError(f"the representation {name} gave NaN or infinity")
    return given
