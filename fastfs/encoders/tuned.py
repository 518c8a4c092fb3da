"""A sentence model with a low-rank update, which a classifier learns and saves beside its name."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from fastfs.encoders.base import Encoder
from fastfs.encoders.native.model import NativeModel
from fastfs.encoders.sentence import SentenceEncoder
from fastfs.encoders.trainable import InMemoryEncoder, TrainableEncoder, with_update
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json, fingerprint_tensors

Update = dict[str, Tensor]  # the `state_dict` of a TrainableEncoder of low rank
_PREFIX = "update."


class TunedEncoder(InMemoryEncoder):
    """`base` with an `update` merged into its weights. It is saved as `base` and the update."""

    def __init__(self, base: SentenceEncoder, update: Update) -> None:
        assert isinstance(base.model, NativeModel)
        self.base, self.update, self.bundled_in = base, update, base.bundled_in
        model = base.model.with_checkpoint(
            with_update(base.model, update), base.precision, base.device
        )
        fingerprint = fingerprint_json([base.fingerprint, fingerprint_tensors(update.values())])
        identity = replace(base._folder, commit=None, fingerprint=fingerprint)
        super().__init__(model, identity, base.prompt, base.long, base.device)
        self.truncated = base.truncated  # so that it does not warn again

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the weights once, since the merged ones can be made again."""
        return TunedEncoder, (self.base, self.update)

    @classmethod
    def restore(cls, base: Encoder, tensors: dict[str, Tensor]) -> "TunedEncoder":
        """`base` with the update in the `tensors` of a `saved_state`."""
        update = {name.removeprefix(_PREFIX): each for name, each in tensors.items()}
        widths = {name: each.shape[1] for name, each in update.items()}
        if not (
            isinstance(base, SentenceEncoder)
            and isinstance(base.model, NativeModel)
            and widths == base.model.spec.factors()
        ):
            raise InputError(
                f"{base.name} is not the encoder that the classifier was tuned from; give the "
                "original with `encoder=`"
            )
        return cls(base, update)

    @property
    def untuned(self) -> SentenceEncoder:
        return self.base

    def saved_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        tensors = {_PREFIX + name: each for name, each in self.update.items()}
        return self.base.saved_state()[0], tensors

    def as_options(self) -> dict[str, Any]:
        return self.base.as_options()

    def files(self) -> dict[str, Path]:
        return self.base.files()


def tunable(encoder: Encoder) -> SentenceEncoder | None:
    """The encoder, if it runs natively and has files to which an update can be added again."""
    if isinstance(encoder, SentenceEncoder) and not isinstance(encoder, InMemoryEncoder):
        return encoder if isinstance(encoder.model, NativeModel) else None
    return None


def trainable(base: SentenceEncoder, rank: int = 8) -> TrainableEncoder:
    """A module that starts with the vectors of `base`, and learns an update for it."""
    device = "cpu" if base.precision == "int8" else base.device
    return TrainableEncoder(
        base.find_again(), rank=rank, precision=base.precision, device=device, prompt=base.prompt
    )
