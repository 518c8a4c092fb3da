"""torch.compile for the dense parts of a plain form, which the benchmarks can ask for.

A whole ragged form cannot be one graph, since its loops and sizes depend on the data.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch

from fastfs.profiling.plain import Form

_wanted = False


def compilable(*, dynamic: bool = False) -> Callable[[Form], Form]:
    """Marks a function to be compiled when it runs under `with_compiler`."""

    def mark(function: Form) -> Form:
        compiled = cache(lambda: torch.compile(function, dynamic=dynamic))

        @wraps(function)
        def run(*arguments: Any) -> Any:
            outermost = _wanted and not torch.compiler.is_compiling()
            return (compiled() if outermost else function)(*arguments)

        return run

    return mark


def with_compiler(call: Callable[[], Any]) -> Callable[[], Any]:
    torch.compiler.reset()  # or a sweep would reach the limit on recompiling, and run eagerly

    def run() -> Any:
        global _wanted
        _wanted = True
        try:
            return call()
        finally:
            _wanted = False

    return run
