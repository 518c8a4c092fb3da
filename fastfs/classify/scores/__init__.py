"""How good a classifier is: the figures, and their tables."""

from fastfs.classify.scores.assessment import Assessment
from fastfs.classify.scores.scoring import from_probabilities

__all__ = ["Assessment", "from_probabilities"]
