"""Each op and module in plain PyTorch, which `fastfs profile` and the benchmarks time beside it.

A form takes the arguments of its workload. The forms are the fastest that a user might sensibly
write, so they check nothing, and assume even classes in order. Where the shape decides which is
fastest, a module's `forms(shape)` lists the candidates, and all of those are timed.
"""

from collections.abc import Callable
from typing import Any

Form = Callable[..., Any]
