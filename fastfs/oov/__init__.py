"""Vectors for unseen words from a few sentences: HiCE, its baselines and its evaluations.

See docs/new-words.md for a guide. Bad text, options and saved folders raise `InputError`.
"""

from fastfs.oov.benchmarks.evaluation import evaluate
from fastfs.oov.contexts import Contexts
from fastfs.oov.embedder import Embedder
from fastfs.oov.hice.adaptation import adapt
from fastfs.oov.hice.config import HiCEConfig
from fastfs.oov.hice.fitting import train
from fastfs.oov.hice.model import HiCE
from fastfs.oov.hice.objective import Objective
from fastfs.oov.tokens.adding import add_tokens

__all__ = [
    "Contexts",
    "Embedder",
    "HiCE",
    "HiCEConfig",
    "Objective",
    "adapt",
    "add_tokens",
    "evaluate",
    "train",
]
