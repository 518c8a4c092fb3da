"""Several methods on the same episodes, with intervals and paired differences."""

from fastfs.classify.compare.plan import Plan, read_plan
from fastfs.classify.compare.results import Result, difference, load_results
from fastfs.classify.compare.runner import run

__all__ = ["Plan", "Result", "difference", "load_results", "read_plan", "run"]
