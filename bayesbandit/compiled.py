"""The one way in which this package compiles a function."""

import math
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

from bayesbandit.caches import source_digest
from bayesbandit.validate import Array

CACHE_LINE = 64  # bytes
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    # Enough to vectorise sums, while infinities and NaN keep their meaning.
    "fastmath": {"reassoc", "contract"},
}

# Unpacking a tuple of thirty arrays for Python takes longer to compile than most kernels do.
_INNER = {"no_cpython_wrapper": True}


def cached(compiler: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    """Apply one of Numba's decorators, with a cache on disk that only this source can use."""
    # Numba names a function's cache files after it.
    function.__qualname__ += f"_{source_digest(function.__module__)}"
    try:
        return compiler(cache=True, **options)(function)
    except RuntimeError:  # Numba has found no folder that it can write to.
        return compiler(**options)(function)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile on first use, cache on disk, and release the GIL while running."""
    return cast(F, cached(numba.njit, function, **_OPTIONS))


def ordered[F: Callable[..., Any]](function: F) -> F:
    """A kernel that sums in the order written.

    Numba optimises a kernel again inside each caller, and which copy runs depends on whether it
    came from the cache. Where those would round differently, a seed would not fix every digit.
    """
    return cast(F, cached(numba.njit, function, **_OPTIONS | {"fastmath": False}))


def step[F: Callable[..., Any]](function: F) -> F:
    """Compile a piece of the per-round loop, which may not allocate or return arrays.

    Reference counting is off: on small problems it costs more than the arithmetic.
    """
    return cast(F, numba.njit(**_OPTIONS | _INNER, _nrt=False, forceinline=True)(function))


def ordered_step[F: Callable[..., Any]](function: F) -> F:
    """A piece of an `ordered` kernel."""
    return cast(F, numba.njit(**_OPTIONS | _INNER | {"fastmath": False}, _nrt=False)(function))


def inner[F: Callable[..., Any]](function: F) -> F:
    """A kernel that only other kernels call."""
    return cast(F, numba.njit(**_OPTIONS | _INNER)(function))


def bridge[F: Callable[..., Any]](function: F) -> F:
    """Compile a function whose `numba.objmode` block lets a kernel call plain Python."""
    return cast(F, cached(numba.njit, function))


def aligned_zeros(*shape: int, dtype: Any = float) -> Array:
    """Zeros on cache lines of their own. Vector loads then never straddle two, and no other
    thread writes to the same line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + 2 * CACHE_LINE, np.uint8)
    first = -room.__array_interface__["data"][0] % CACHE_LINE
    return room[first : first + size].view(dtype).reshape(shape)


@step
def dot(a: Array, b: Array, length: int) -> float:
    """The inner product of the first `length` entries."""
    total = 0.0
    for i in range(length):
        total += a[i] * b[i]
    return total
