"""The settings of a HiCE network."""

from dataclasses import dataclass, replace
from numbers import Real

from fastfs.arguments import at_least
from fastfs.errors import InputError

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
      spelling without `ngrams`.
    """

    radius: int = 12
    blocks: int = 1
    heads: int = 2
    dropout: float = 0.0
    morphology: str = "concat"
    filters: int = 64
    character_dim: int = 32
    linear_path: bool = True
    ngrams: bool | None = None
    width: int = 32

    def __post_init__(self) -> None:
        if self.morphology not in MORPHOLOGIES:
            raise InputError(f"`morphology=` is one of {MORPHOLOGIES}, not {self.morphology!r}")
        for name in ("radius", "blocks", "heads", "filters", "character_dim", "width"):
            object.__setattr__(self, name, at_least(name, getattr(self, name), 1))  # a plain int
        if not isinstance(self.dropout, Real) or not 0 <= float(self.dropout) < 1:
            raise InputError(f"`dropout=` must be at least 0 and under 1, not {self.dropout!r}")
        if self.ngrams not in (None, True, False):
            raise InputError(f"`ngrams=` is True, False or None, not {self.ngrams!r}")
        if self.ngrams and not self._admits_ngrams:
            raise InputError('`ngrams=True` needs `linear_path=True` and `morphology="concat"`')

    @property
    def _admits_ngrams(self) -> bool:
        return bool(self.linear_path) and self.morphology == "concat"

    def settled(self, has_words: bool) -> "HiCEConfig":
        """Internal: the same, with `ngrams` either True or False."""
        if self.ngrams is None:
            return replace(self, ngrams=has_words and self._admits_ngrams)
        if self.ngrams and not has_words:
            raise InputError("`ngrams=True` needs the spellings of the table's rows, as `words=`")
        return self
