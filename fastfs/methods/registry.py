"""Models by name, as in "idf+ridge": a representation, then a learner."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fastfs.errors import InputError
from fastfs.methods.baselines.representations import Convolution, Fixed, idf_means
from fastfs.methods.composed import Composed
from fastfs.methods.inputs import Inputs
from fastfs.methods.signatures.model import ABLATIONS, VARIANTS, Signatures
from fastfs.methods.signatures.plus import SignaturesPlus
from fastfs.methods.source import SourcePool
from fastfs.nn import NearestNeighborHead, PrototypeHead, RidgeHead
from fastfs.nn.learners import MAML, FineTuner, ProtoNet

_SIGNATURES: dict[str, dict[str, str]] = {
    "signatures": {},
    "signatures-paper": {"variant": "paper"},
    **{f"signatures-{name}": {"ablation": name} for name in ABLATIONS},
}
_WHOLE = ("signatures-plus", "signatures-plus-sentence")  # they have a head of their own
REPRESENTATIONS = ("avg", "idf", "cnn", "sentence", "features", *_SIGNATURES, *_WHOLE)

# From the documents' width, the way and the training classes.
LEARNERS: dict[str, Callable[[int, int, Tensor], nn.Module]] = {
    "ridge": lambda *_: RidgeHead(),
    "nearest": lambda *_: NearestNeighborHead(),
    "prototype": lambda *_: PrototypeHead(),
    "proto": lambda width, *_: ProtoNet(width),
    "maml": lambda width, way, _: MAML(width, way),
    "fomaml": lambda width, way, _: MAML(width, way, second_order=False),
    "finetune": lambda width, _, classes: FineTuner(width, classes),
}
_PAPER_NAMES = {"rr": "ridge", "nn": "nearest", "ft": "finetune"}


@dataclass(frozen=True)
class Method:
    representation: str
    learner: str

    @classmethod
    def parse(cls, name: str) -> "Method":
        """The learner is ridge unless one is named."""
        representation, plus, learner = (part.strip() for part in name.lower().partition("+"))
        learner = _PAPER_NAMES.get(learner, learner) if plus else "ridge"
        if representation not in REPRESENTATIONS or learner not in LEARNERS:
            raise InputError(
                f"unknown model {name!r}; give a representation ({', '.join(REPRESENTATIONS)}), "
                f"and after a + a learner ({', '.join(LEARNERS)})"
            )
        if representation in _WHOLE and learner != "ridge":
            raise InputError(f"{representation} has a head of its own, and takes no learner")
        if representation in _SIGNATURES and learner == "finetune":
            raise InputError(
                f"{name}: finetune pre-trains outside episodes, and signatures need a support set"
            )
        return cls(representation, learner)

    @property
    def name(self) -> str:
        whole = self.representation.startswith("signatures") and self.learner == "ridge"
        return self.representation if whole else f"{self.representation}+{self.learner}"

    @property
    def reads(self) -> tuple[str, ...]:
        """Which of the inputs "vectors", "encoder" and "features" it needs."""
        return {
            "sentence": ("encoder",),
            "features": ("features",),
            "signatures-plus-sentence": ("vectors", "encoder"),
        }.get(self.representation, ("vectors",))

    @property
    def trains(self) -> bool:
        fixed = self.representation in ("avg", "idf", "sentence", "features")
        return not (fixed and self.learner in ("nearest", "prototype"))

    @property
    def batch_size(self) -> int:
        """The paper's episodes a step."""
        return 10 if self.learner in ("maml", "fomaml") else 1

    @property
    def has_variants(self) -> bool:
        return self.representation in _SIGNATURES

    def options(self, inputs: Inputs, given: dict[str, Any]) -> dict[str, Any]:
        """The keyword arguments of the representation: `given`, and positions on relation data."""
        variant = given.get("variant", "released")
        if variant not in VARIANTS:
            raise InputError(f"unknown variant {variant!r}; choose from {', '.join(VARIANTS)}")
        if not self.has_variants and variant != "released":
            raise InputError(f"{self.name} has no variant {variant!r}; `signatures` has")
        options = {key: given[key] for key in given if key != "variant" or self.has_variants}
        options |= _SIGNATURES.get(self.representation, {})
        reads_order = self.representation.startswith(("cnn", "signatures"))
        if reads_order and inputs.documents.spans is not None and inputs.corpus.spans is not None:
            options.setdefault("positions", True)
        return options

    def build(
        self,
        inputs: Inputs,
        source: SourcePool | None,
        options: dict[str, Any],
        *,
        way: int,
        classes: list[int],
    ) -> nn.Module:
        """Untrained. `source` is None if it reads no vectors; `classes` are those of training."""
        kind = self.representation

        def head(width: int) -> nn.Module:
            return LEARNERS[self.learner](width, way, torch.tensor(classes, dtype=torch.int64))

        representation: Fixed | Convolution
        if source is None:
            representation = Fixed(inputs.sentences if kind == "sentence" else inputs.feature_table)
        elif kind in _SIGNATURES:
            width = inputs.corpus.table.shape[1]
            return Signatures(inputs.corpus, source, head=head(width), **options)
        elif kind in _WHOLE:
            sentences = inputs.sentences if "encoder" in self.reads else None
            return SignaturesPlus(inputs.corpus, source, sentences=sentences, **options)
        elif kind == "cnn":
            representation = Convolution(inputs.corpus, **options)
        elif kind == "idf":
            representation = Fixed(idf_means(inputs.corpus, source))
        else:
            representation = Fixed(inputs.corpus.means())
        return Composed(representation, head(representation.width))
