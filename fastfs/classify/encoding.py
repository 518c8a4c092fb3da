"""The classifier's encoders. Each gives unit vectors, or zeros for a text with nothing to read."""

import os
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs import storage
from fastfs.classify.static import State, StaticWords
from fastfs.encoders.sentence import SentenceEncoder
from fastfs.errors import InputError
from fastfs.text.vectors.table import TABLE_FILE


@dataclass(frozen=True, eq=False)
class Sentences:
    """A SentenceEncoder, or any other object with `encode(texts)`."""

    model: Any
    device: torch.device
    chunk = 1024  # texts a call

    @property
    def sources(self) -> dict[str, Any]:
        """The arguments with which `open_encoder` finds it again."""
        return {"encoder": self.model.name, "vectors": None}

    def encode(self, texts: list[str]) -> Tensor:
        found = torch.as_tensor(self.model.encode(texts)).detach().to(self.device, torch.float32)
        if found.dim() != 2 or len(found) != len(texts) or not found.isfinite().all():
            raise InputError("the encoder must give one row of finite numbers for each text")
        blank = torch.tensor([not text for text in texts], dtype=torch.bool, device=self.device)
        return F.normalize(found, dim=1).masked_fill(blank[:, None], 0.0)

    def state(self) -> State:
        if not isinstance(self.model, SentenceEncoder):
            raise InputError("to save a classifier, give its encoder as a hub name or a folder")
        return {
            "kind": "sentences",
            "name": self.model.name,
            "fingerprint": self.model.fingerprint,
        }, {}

    @classmethod
    def restore(
        cls, state: State, moved: storage.PathLike | None, device: torch.device
    ) -> "Sentences":
        config = state[0]
        try:
            model = SentenceEncoder(moved or config["name"], device=device)
        except InputError as error:
            raise InputError(f"{error}. If the model has moved, give it with --encoder") from error
        if model.fingerprint != config["fingerprint"]:
            raise InputError(
                f"{model.name} is not the encoder that the classifier was fitted with: its "
                f"fingerprint is {model.fingerprint}, not {config['fingerprint']}; give the "
                "original one with --encoder"
            )
        return cls(model, device)


Encoder = Sentences | StaticWords


def _is_saved_model(folder: storage.PathLike) -> bool:
    try:
        return bool(storage.saved_kind(folder))
    except InputError:
        return False


def open_encoder(encoder: Any, vectors: storage.PathLike | None, device: torch.device) -> Encoder:
    """A sentence model by name or folder, a folder from `fastfs train`, or an object."""
    if isinstance(encoder, str | os.PathLike):
        if _is_saved_model(encoder):
            return StaticWords.open(encoder, vectors, device)
        if os.path.isfile(encoder) or os.path.isfile(os.path.join(encoder, TABLE_FILE)):
            raise InputError(
                f"{encoder} is not an encoder. For word vectors, give the folder that "
                "`fastfs train --vectors` makes from them"
            )
    elif not hasattr(encoder, "encode"):
        raise InputError("encoder must be a hub name, a folder, or an object with encode(texts)")
    if vectors is not None:
        raise InputError("--vectors is for an --encoder that `fastfs train` made")
    named = isinstance(encoder, str | os.PathLike)
    return Sentences(SentenceEncoder(encoder, device=device) if named else encoder, device)
