"""torch.compile for the dense parts of a baseline.

A whole ragged form cannot be one graph, since its loops and sizes depend on the data.
"""

from functools import cache, wraps

import torch

_wanted = False


def compilable(*, dynamic=False):
    """Marks a function to be compiled when it runs under `with_compiler`."""

    def mark(function):
        compiled = cache(lambda: torch.compile(function, dynamic=dynamic))

        @wraps(function)
        def run(*arguments):
            outermost = _wanted and not torch.compiler.is_compiling()
            return (compiled() if outermost else function)(*arguments)

        return run

    return mark


def with_compiler(call):
    torch.compiler.reset()  # or a sweep would reach the limit on recompiling, and run eagerly

    def run():
        global _wanted
        _wanted = True
        try:
            return call()
        finally:
            _wanted = False

    return run
