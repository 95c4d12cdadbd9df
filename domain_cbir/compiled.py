"""Numba settings that every kernel shares."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

# Sums may be reordered, which lets them vectorise. Roots and divisions stay exact.
_FAST_MATH = {"reassoc", "nsz", "nnan", "ninf"}


class _KernelCache(FunctionCache):
    """Numba's cache on disk, with two of its methods replaced.

    It uses private names, so pyproject.toml caps Numba's version. With the public `cache=True`, a query of
    1,000 photos took 1.3 s of CPU time in place of 1.1 s (Numba 0.68), and a full disk made it fail.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports its whole compiler, and SciPy, which takes a fifth of a query's time."""
        rtsys.initialize(context)  # all that compiled code needs; compiling loads the rest itself
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, code: Any) -> None:
        """Numba's own raises on a full disk or quota, from within the kernel's first call."""
        with suppress(OSError):
            super().save_overload(signature, code)


def kernel(*, inline: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile on first use, and keep the machine code on disk for later processes, if there is a place."""
    compile_lazily = njit(
        nogil=True, fastmath=_FAST_MATH, error_model="numpy", inline="always" if inline else "never"
    )

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = compile_lazily(function)
        # A shared temporary folder is no such place: whoever could write there could plant code.
        with suppress(RuntimeError):  # neither the install folder nor the home folder can be written
            compiled._cache = _KernelCache(function)
        return compiled

    return decorate
