"""Keeps a forked process, such as a web server's worker, from waiting for its parent's threads.

A child has only the thread that forked. Importing this module sets up the hooks.
"""

import ctypes
import os
import threading
from contextlib import AbstractContextManager

import torch

_SOFT_PAUSE = 1
_CAN_FORK = os.name == "posix"


def fork_safe_lock() -> AbstractContextManager[bool]:
    """A lock that a fork waits for, so that no child finds it held. Make it once, in a module."""
    lock = threading.RLock()
    if _CAN_FORK:
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


def _leave_thread_pools_behind() -> None:
    # Once paused, torch's OpenMP runtime starts new threads in whichever process needs them next.
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        os.register_at_fork(before=lambda: pause(_SOFT_PAUSE))
    else:
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
    os.register_at_fork(after_in_child=lambda: os.environ.update(TOKENIZERS_PARALLELISM="false"))


if _CAN_FORK:
    _leave_thread_pools_behind()
