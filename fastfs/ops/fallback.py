"""Plain PyTorch in place of a GPU kernel that is wrong or does not compile."""

import importlib
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

import torch


class KernelError(RuntimeError):
    """A kernel could not be compiled or started."""


class Guarded(ModuleType):
    """An op's GPU `kernels`, which give way to its `reference` for good once they fail."""

    def __init__(self, kernels: ModuleType, reference: ModuleType) -> None:
        super().__init__(kernels.__name__)
        self.kernels, self.reference, self.failed = kernels, reference, False
        self._checked: set[torch.device] = set()
        self._checking = threading.Lock()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.kernels, name)

    def trusted(self, device: torch.device) -> bool:
        """Whether the kernels may run. The first call for a device checks them on it."""
        if device not in self._checked and not self.failed and device.type != "meta":
            if _capturing(device):  # the check reads its results, so it waits for a later call
                return False
            with self._checking:
                if device not in self._checked and not self.failed:
                    self._check(device)
                    self._checked.add(device)
        return not self.failed

    def forward(self, *arguments: Any) -> Any:
        return self._run(lambda module: module.forward(*arguments))

    def backward(self, *arguments: Any) -> Any:
        return self._run(lambda module: module.backward(*arguments))

    def _run(self, call: Callable[[ModuleType], Any]) -> Any:
        try:
            return call(self.kernels)
        except KernelError as error:
            self._give_up(f"failed to compile or start ({error})")
        return call(self.reference)

    def _check(self, device: torch.device) -> None:
        selftest = importlib.import_module("fastfs.ops.selftest")  # which calls every op
        op, file = self.__name__.split(".")[-2:]
        backend = "triton" if file == "triton" else "native"
        try:
            # A new thread is free of the caller's autocast, grad mode and dispatch modes.
            with ThreadPoolExecutor(1) as thread:
                error = thread.submit(selftest.error, op, backend, device).result()
        except torch.OutOfMemoryError:  # no fault of the kernel
            raise
        except Exception as failure:
            return self._give_up(f"failed to compile or start ({failure})")
        if not error < selftest.TOLERANCE:
            self._give_up(f"gave a wrong result in its check (relative error {error:.1e})")

    def _give_up(self, cause: str) -> None:
        self.failed = True
        warnings.warn(
            f"a GPU kernel {cause}, so {self.__name__.split('.')[-2]} runs in plain PyTorch, "
            "which is slower",
            RuntimeWarning,
            stacklevel=1,
        )


def _capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()
