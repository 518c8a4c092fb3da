"""The clock of a training run: its time limit, and its reports of the time that is left."""

import logging
from dataclasses import dataclass, field
from math import inf
from time import monotonic

FIRST_REPORT, REPORT_EVERY = 5.0, 30.0  # seconds; each report comes with a checkpoint
log = logging.getLogger("fastfs.oov")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@dataclass
class Pace:
    """The clock of a run. `spent` counts its seconds, those before a resumption too."""

    max_steps: int
    limit: float = inf
    spent: float = 0.0
    shortened_by: str = "max_minutes"  # the caller's argument, which a long run advises
    _reported: float | None = field(default=None, init=False)

    def start(self, step: int) -> None:
        self._first_step, self._first_spent = step, self.spent
        self._origin = monotonic() - self.spent

    def tick(self) -> bool:
        """Read the clock, and say whether a report is due."""
        self.spent = monotonic() - self._origin
        if self._reported is None:
            return self.spent >= self._first_spent + FIRST_REPORT
        return self.spent >= self._reported + REPORT_EVERY

    def position(self, step: int) -> float:
        """The place in the schedule of `max_steps`, which a time limit hurries along."""
        return max(step, self.max_steps * min(self.spent / self.limit, 1.0))

    def report(self, step: int, note: str) -> None:
        each = (self.spent - self._first_spent) / (step - self._first_step)
        left = max(min(each * (self.max_steps - step), self.limit - self.spent), 0.0)
        advise = self._reported is None and self.limit == inf and left > 60
        advice = f" `{self.shortened_by}=` sets a limit." if advise else ""
        log.info(f"Step {step:,}, {note}; about {duration(left)} left.{advice}")
        self._reported = self.spent
