"""Former names, until their users have moved."""

from fastfs.episodes.evaluation.result import hardest
from fastfs.episodes.samplers.base import Sampler

__all__ = ["SAMPLERS", "Sampler", "described", "fingerprint", "hardest"]
SAMPLERS, described, fingerprint = "a Sampler", Sampler.described, Sampler.fingerprint
