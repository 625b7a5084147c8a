"""Decorators that compile, with Numba, the loops that tensor operations cannot express."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compile_kernel(function: F, **options: Any) -> F:
    """Compile `function` on first use with the Numba `options`, and cache the machine code on disk.

    The compiled code releases the GIL, and checks neither array bounds nor division by zero.
    """
    options |= {"nogil": True, "error_model": "numpy", "forceinline": True}
    try:
        return cast(F, numba.njit(function, cache=True, **options))
    except RuntimeError:  # Neither the package directory nor the user's cache directory is writable.
        return cast(F, numba.njit(function, **options))


def compile_vectorized_kernel(function: F) -> F:
    """Compile `function` like `compile_kernel`, but assume finite values and allow reordered sums, to enable SIMD."""
    return compile_kernel(function, fastmath=True)
