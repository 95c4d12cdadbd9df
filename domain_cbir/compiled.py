"""What all kernels share: Numba's settings, and the means to spell a few steps in LLVM's own terms."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from llvmlite import ir
from numba import njit
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.cgutils import get_or_insert_function
from numba.core.runtime import rtsys

# Sums may be reordered, which lets them vectorise. Roots and divisions stay exact.
_FAST_MATH = {"reassoc", "nsz", "nnan", "ninf"}


class _MachineCodeAlone(CompileResultCacheImpl):
    def reduce(self, compiled: Any) -> tuple[Any, ...]:
        """Leave out the Python objects of what a kernel calls. None is used, and they load much of Numba."""
        return *super().reduce(compiled)[:-1], ()


class _KernelCache(FunctionCache):
    """Numba's cache on disk, with two of its methods replaced.

    It uses private names, so pyproject.toml caps Numba's version. With the public `cache=True`, a query of
    1,000 photos took 1.3 s of CPU time in place of 1.1 s (Numba 0.68), and a full disk made it fail.
    """

    _impl_class = _MachineCodeAlone

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports its whole compiler, and SciPy, which takes a fifth of a query's time."""
        rtsys.initialize(context)  # all that compiled code needs; compiling loads the rest itself
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, code: Any) -> None:
        """Numba's own raises on a full disk or quota, from within the kernel's first call."""
        with suppress(OSError):
            super().save_overload(signature, code)


def kernel(
    *, inline: bool = False, fast_math: Collection[str] = _FAST_MATH
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile on first use, and keep the machine code on disk for later processes, if there is a place.

    `fast_math` names the liberties that LLVM may take with floats, for a kernel whose rounding matters.
    """
    compile_lazily = njit(
        nogil=True, fastmath=set(fast_math), error_model="numpy", inline="always" if inline else "never"
    )

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = compile_lazily(function)
        compiled._compilation_chain_init_hook = lambda: None  # it searches every package for extensions
        # A shared temporary folder is no such place: whoever could write there could plant code.
        with suppress(RuntimeError):  # neither the install folder nor the home folder can be written
            compiled._cache = _KernelCache(function)
        return compiled

    return decorate


def llvm_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, element: Any) -> Any:
    """In an intrinsic, point to the `index`-th value of the LLVM type `element` in a contiguous array."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, element.as_pointer()), [index])


def llvm_call(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    """In an intrinsic, call one of the functions that LLVM has for every kind of processor."""
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(get_or_insert_function(builder.module, kind, f"llvm.{name}"), values)
