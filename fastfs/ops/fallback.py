"""Plain PyTorch in place of a Triton kernel that does not compile, unless Triton was asked for."""

import warnings
from types import ModuleType
from typing import Any


class KernelError(RuntimeError):
    """A kernel could not be compiled or started."""


class Guarded(ModuleType):
    """An op's `kernels` until one of them fails, and from then on its `reference`."""

    def __init__(self, kernels: ModuleType, reference: ModuleType) -> None:
        super().__init__(kernels.__name__)
        self.kernels, self.reference, self.failed = kernels, reference, False

    def supports(self, *given: Any) -> bool:
        limits = getattr(self.kernels, "supports", None)
        return not self.failed and (limits is None or limits(*given))

    def forward(self, *arguments: Any) -> Any:
        return self._run("forward", arguments)

    def backward(self, *arguments: Any) -> Any:
        return self._run("backward", arguments)

    def _run(self, name: str, arguments: tuple[Any, ...]) -> Any:
        try:
            return getattr(self.kernels, name)(*arguments)
        except KernelError as error:
            warnings.warn(
                f"a Triton kernel failed to compile or start, so {self.__name__.split('.')[-2]} "
                f"runs in plain PyTorch, which is slower. {error}",
                RuntimeWarning,
                stacklevel=1,
            )
            self.failed = True
        return getattr(self.reference, name)(*arguments)
