"""Locks on files and folders. They leave nothing behind, and end when their process does."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_held: set[tuple[int, str]] = set()  # threads and paths


@contextmanager
def locked(path: str | os.PathLike[str], *, wait: bool = True) -> Iterator[bool]:
    """Keeps other processes and threads out of their own `locked(path)`. Blocks may nest.

    Gives False if it took no lock: the path is missing, the system has no such locks, or the lock
    is held, by this thread or, without `wait`, by anyone.
    """
    key, taken = (threading.get_ident(), os.path.realpath(path)), False
    with ExitStack() as stack:
        if sys.platform != "win32" and key not in _held:
            import fcntl

            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a fork shares the file
                stack.callback(_held.discard, key)
                _held.add(key)
                taken = True
        yield taken
