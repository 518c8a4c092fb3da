"""Vectors for unseen words from a few sentences: HiCE, its baselines and its evaluations."""

from fastfs.oov.adaptation import adapt
from fastfs.oov.contexts import Contexts
from fastfs.oov.embedder import Embedder
from fastfs.oov.evaluation import evaluate
from fastfs.oov.fitting import train
from fastfs.oov.model import HiCE, HiCEConfig
from fastfs.oov.objective import Objective

__all__ = ["Contexts", "Embedder", "HiCE", "HiCEConfig", "Objective", "adapt", "evaluate", "train"]
