"""Rounds of an all-normal world, drawn without x. Most of a simulation's time is spent here."""

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address

from bayesbandit.compiled import dot, kernel
from bayesbandit.validate import Array

CHUNK = 2**14  # numbers that are drawn, mixed and scored while they are still in cache

# BLAS's triangular product works in place, in two thirds of the time of `np.dot`. SciPy's Python
# wrapper would hold the GIL. Binding it by name, not by address, keeps the kernel cacheable.
add_symbol("bayesbandit_dtrmm", get_cython_function_address("scipy.linalg.cython_blas", "dtrmm"))
_dtrmm = types.ExternalFunction("bayesbandit_dtrmm", types.void(*[types.voidptr] * 11))
_LEFT, _UPPER, _TRANSPOSED, _NOT_UNIT = b"LUTN"


@kernel
def gaussian_rounds(
    rng: np.random.Generator,
    rounds: int,
    views: int,
    lower: Array,
    intercept: bool,
    eta: Array,
    residual_sd: Array,
) -> tuple[Array, Array, Array]:
    """y = `lower` z, then each arm's expected reward yᵀη and its reward."""
    arms, features = eta.shape
    y, noise = np.empty((rounds, views, features)), np.empty(rounds)
    value, reward = np.empty((rounds, arms)), np.empty((rounds, arms))
    chunk = max(CHUNK // (views * features), 1)
    for first in range(0, rounds, chunk):
        last = min(first + chunk, rounds)
        for t in range(first, last):
            for view in range(views):
                for j in range(features):
                    y[t, view, j] = 1.0 if intercept and j == 0 else rng.standard_normal()
            noise[t] = rng.standard_normal()
        _mix(lower, y[first:last], (last - first) * views)
        for t in range(first, last):
            for arm in range(arms):
                value[t, arm] = dot(y[t, min(arm, views - 1)], eta[arm], features)
                reward[t, arm] = value[t, arm] + residual_sd[arm] * noise[t]
    return y, value, reward


@kernel
def _mix(lower: Array, rows: Array, count: int) -> None:
    """Replace each row z by `lower` z. Fortran sees both arrays transposed."""
    flags = np.array([_LEFT, _UPPER, _TRANSPOSED, _NOT_UNIT], np.uint8)
    sizes, one = np.array([len(lower), count], np.int32), np.ones(1)
    side, half, turn, unit = flags[0:].ctypes, flags[1:].ctypes, flags[2:].ctypes, flags[3:].ctypes
    m, n = sizes[0:].ctypes, sizes[1:].ctypes
    _dtrmm(side, half, turn, unit, m, n, one.ctypes, lower.ctypes, m, rows.ctypes, m)
