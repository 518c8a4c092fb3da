"""Several methods on the same episodes, with intervals and paired differences.

See docs/comparing.md for the methods, a plan's keys and the results.
"""

from fastfs.compare.plan import Plan, read_plan
from fastfs.compare.reports import table
from fastfs.compare.results import Result, difference, load_results
from fastfs.compare.runner import run
from fastfs.compare.suites import read_suite
from fastfs.experiments.lists import read_episodes, write_episodes

__all__ = [
    "Plan",
    "Result",
    "difference",
    "load_results",
    "read_episodes",
    "read_plan",
    "read_suite",
    "run",
    "table",
    "write_episodes",
]
