"""The one way in which this package compiles a function."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

from bayesbandit.validate import Array

_OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    # Enough to vectorise sums, while infinities and NaN keep their meaning.
    "fastmath": {"reassoc", "contract"},
}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile on first use, cache on disk, and release the GIL while running."""
    return cast(F, numba.njit(**_OPTIONS)(function))


def ordered[F: Callable[..., Any]](function: F) -> F:
    """A kernel that sums in the order written.

    Numba optimises a kernel again inside each caller, and which copy runs depends on whether it
    came from the cache. Where those would round differently, a seed would not fix every digit.
    """
    return cast(F, numba.njit(**_OPTIONS | {"fastmath": False})(function))


def step[F: Callable[..., Any]](function: F) -> F:
    """Compile a piece of the per-round loop, which may not allocate or return arrays.

    Reference counting is off: on small problems it costs more than the arithmetic.
    """
    return cast(F, numba.njit(**_OPTIONS, _nrt=False, forceinline=True)(function))


def bridge[F: Callable[..., Any]](function: F) -> F:
    """Compile a function whose `numba.objmode` block lets a kernel call plain Python."""
    return cast(F, numba.njit(cache=True)(function))


def aligned_zeros(*shape: int) -> Array:
    """Zeros that start on a cache line, so that vector loads and stores never straddle two."""
    size = int(np.prod(shape))
    room = np.zeros(size + 8)
    first = -room.ctypes.data % 64 // 8
    return room[first : first + size].reshape(shape)


@step
def dot(a: Array, b: Array, length: int) -> float:
    """The inner product of the first `length` entries."""
    total = 0.0
    for i in range(length):
        total += a[i] * b[i]
    return total
