"""fastfs.compare, under the name that it was released with."""

from fastfs.compare import Plan, Result, difference, load_results, read_plan, run

__all__ = ["Plan", "Result", "difference", "load_results", "read_plan", "run"]
