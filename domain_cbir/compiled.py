"""Numba settings that every kernel shares."""

from collections.abc import Callable
from typing import Any

from numba import njit

# Sums may be reordered, which lets them vectorise. Roots and divisions stay exact.
_FAST_MATH = {"reassoc", "nsz", "nnan", "ninf"}


def kernel(
    *, parallel: bool = False, inline: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile on first use, and keep the machine code on disk for later processes."""
    return njit(
        cache=True,
        nogil=True,
        fastmath=_FAST_MATH,
        error_model="numpy",
        parallel=parallel,
        inline="always" if inline else "never",
    )
