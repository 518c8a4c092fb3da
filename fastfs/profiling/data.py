"""The sizes of a problem, and random data of those sizes."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.episodes import EpisodeSampler
from fastfs.errors import InputError
from fastfs.nn.names import HEADS


@dataclass(frozen=True, kw_only=True)
class Shape:
    """`batch` episodes, each of `way` classes with `shot` support and `query` query documents."""

    batch: int = 32
    way: int = 5
    shot: int = 5
    query: int = 25
    width: int = 300  # of a vector
    length: int = 12  # mean tokens in a document
    hidden: int = 25  # units of each direction of the biLSTM
    words: int = 20_000  # in the table
    classes: int = 16  # that episodes are drawn from
    rows: int = 900  # in each of those classes

    @property
    def episode_documents(self) -> int:
        return self.way * (self.shot + self.query)

    @property
    def documents(self) -> int:
        return self.batch * self.episode_documents


_SUPPORT = ("batch", "way", "shot")
_EPISODE = (*_SUPPORT, "query")

# What can be profiled: its usual shape, and the sizes that matter to it.
TARGETS = {
    "ridge": (Shape(batch=256), (*_EPISODE, "width")),
    "path": (Shape(batch=256), _SUPPORT),
    "pool": (Shape(), (*_EPISODE, "width", "length", "words")),
    "attention": (Shape(batch=4), (*_EPISODE, "width", "length")),
    "bilstm": (Shape(), (*_EPISODE, "length", "hidden")),
    "signal": (Shape(), (*_EPISODE, "width", "length", "words")),
    "draw": (Shape(batch=4096), (*_EPISODE, "classes", "rows")),
    "gather": (Shape(), (*_EPISODE, "length", "classes", "rows")),
    "episodes": (Shape(batch=4096), (*_EPISODE, "width", "classes", "rows")),
    "logistic": (Shape(batch=256), (*_EPISODE, "width")),
    "soft-kmeans": (Shape(batch=256), (*_EPISODE, "width")),
    "tim": (Shape(), (*_EPISODE, "width")),
    "ridge_solve": (Shape(batch=256), (*_SUPPORT, "width")),
    "ridge_path": (Shape(), (*_EPISODE, "width")),
    "ridge_loo": (Shape(), (*_SUPPORT, "width")),
    "kernel_ridge_solve": (Shape(batch=256), _SUPPORT),
    "AttentionPool": (Shape(length=64, width=384), ("batch", "width", "length")),
    "BiLSTMScorer": (Shape(), (*_EPISODE, "length", "hidden")),
    **{
        head.__name__: (Shape(batch=4), (*_EPISODE, "width"))
        for name, head in HEADS.items()
        if name not in ("soft-kmeans", "tim")
    },
    "evaluate": (Shape(batch=1000), (*_EPISODE, "width", "classes", "rows")),
    "signatures": (Shape(), tuple(vars(Shape()))),
    "encoder": (Shape(batch=256), ("batch", "length")),
    "hice": (Shape(batch=64, shot=10, width=100), ("batch", "shot", "width", "words")),
}
_OTHER_NAMES = {
    "ridge_predict": "ridge",
    "kernel_ridge_loo": "path",
    "attention_pool": "pool",
    "ragged_attention": "attention",
    "bilstm_score": "bilstm",
    "SoftKMeansHead": "soft-kmeans",
    "TIMHead": "tim",
    **{name: head.__name__ for name, head in HEADS.items() if name not in TARGETS},
}


def target_named(name: str) -> str:
    """The key of `TARGETS` for a name such as "ridge", "prototype" or "fastfs.nn.RidgeHead"."""
    target = name.rpartition(".")[2]
    target = _OTHER_NAMES.get(target, target)
    if target not in TARGETS:
        raise InputError(f"cannot profile {name!r}; choose from {', '.join(TARGETS)}")
    return target


def shape_for(target: str, **sizes: int) -> Shape:
    """The usual shape with `sizes` changed. The pool grows, unless given, to hold an episode."""
    usual, known = TARGETS[target]
    for name in sizes:
        if name not in known:
            raise InputError(f"{target} has no {name}; its sizes are {', '.join(known)}")
    shape = replace(usual, **sizes)
    pool = {
        "classes": max(usual.classes, shape.way),
        "rows": max(usual.rows, shape.shot + shape.query),
    }
    return replace(shape, **(pool | sizes))


def sizes_of(target: str, shape: Shape) -> dict[str, int]:
    return {name: getattr(shape, name) for name in TARGETS[target][1]}


class RandomData:
    """Tensors for a shape. The values depend on the seed and the device, and not on the dtype."""

    def __init__(self, shape: Shape, dtype: torch.dtype, device: torch.device, seed: int) -> None:
        self.shape, self.dtype, self.device, self.seed = shape, dtype, device, seed
        self._generator = torch.Generator(device).manual_seed(seed)

    def normal(self, *size: int) -> Tensor:
        """Rows of about unit length."""
        values = torch.empty(size, device=self.device)
        return values.normal_(std=size[-1] ** -0.5, generator=self._generator).to(self.dtype)

    def uniform(self, *size: int) -> Tensor:
        return torch.rand(size, device=self.device, generator=self._generator)

    def offsets(self, documents: int) -> Tensor:
        """Lengths are uniform from 1 to twice the mean."""
        lengths = 1 + (self.uniform(documents) * (2 * self.shape.length - 1)).long()
        return F.pad(lengths.cumsum(0), (1, 0))

    def ids(self, offsets: Tensor) -> Tensor:
        """Word k has a chance in proportion to about 1 / k, as in text."""
        ranks = (self.shape.words + 1) ** self.uniform(int(offsets[-1]))
        return ranks.long().clamp_(max=self.shape.words) - 1

    def labels(self) -> Tensor:
        return torch.arange(self.shape.classes, device=self.device).repeat_interleave(
            self.shape.rows
        )

    def features(self) -> Tensor:
        """A row for each label; classes overlap, so that accuracy is neither chance nor perfect."""
        classes, rows, width = self.shape.classes, self.shape.rows, self.shape.width
        return (
            self.normal(classes, rows, width).add_(self.normal(classes, 1, width) / 5).flatten(0, 1)
        )

    def sampler(self) -> EpisodeSampler:
        way, shot, query = self.shape.way, self.shape.shot, self.shape.query
        return EpisodeSampler(self.labels(), way=way, shot=shot, query=query, seed=self.seed)
