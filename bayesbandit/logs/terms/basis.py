"""Terms as tables of numbers, and the kernel that makes their columns from an observation."""

from typing import NamedTuple

import numpy as np

from bayesbandit.compiled import kernel, step
from bayesbandit.validate import Array

# A LINE is a spline's straight part: its feature, which levels off where the spline does.
LINEAR, LINE, LOG, LOG1P, SQRT, SPLINE, LEVELS = range(7)
MOST_FACTORS = 3  # in a product
KIND, FEATURE, SIZE, FIRST = range(4)  # the columns of `Basis.factors`


class Basis(NamedTuple):
    """Each factor writes its values to a list that starts with a 1. A column is a product of
    those."""

    factors: Array  # (factor, 4)
    knots: Array  # (factor, knot): a spline's knots, or a category's levels and then NaN
    columns: Array  # (column, MOST_FACTORS): positions among the values


@step
def expand(basis: Basis, y: Array, values: Array, out: Array) -> None:
    """Write one observation's columns to `out`. `values` is scratch."""
    values[0] = 1.0
    for at in range(len(basis.factors)):
        factor, knots = basis.factors[at], basis.knots[at]
        kind, x, first = factor[KIND], y[factor[FEATURE]], factor[FIRST]
        if kind == LINEAR:
            values[first] = x
        elif kind == LINE:
            values[first] = min(max(x, knots[0]), knots[1]) if knots[0] < knots[1] else x
        elif kind < SPLINE:
            values[first] = (
                np.log(x) if kind == LOG else np.log1p(x) if kind == LOG1P else np.sqrt(x)
            )
        else:
            for j in range(factor[SIZE]):
                values[first + j] = kind == LEVELS and x == knots[j]
            if kind == SPLINE and knots[0] < knots[factor[SIZE]]:
                _quadratic(knots, factor[SIZE], x, values, first)
    for j in range(len(basis.columns)):
        at = basis.columns[j]
        out[j] = values[at[0]] * values[at[1]] * values[at[2]]


@step
def _quadratic(t: Array, size: int, x: float, values: Array, first: int) -> None:
    """The three quadratic B-splines that are not 0 at x, which stays within the knots t (de Boor
    1972, Journal of Approximation Theory 6:50)."""
    x, i = min(max(x, t[0]), t[size]), 2
    while i < size - 1 and x >= t[i + 1]:
        i += 1
    up = (x - t[i]) / (t[i + 1] - t[i]) if t[i + 1] > t[i] else 0.0
    low = (1 - up) * (t[i + 1] - x) / (t[i + 1] - t[i - 1]) if t[i + 1] > t[i - 1] else 0.0
    high = up * (x - t[i]) / (t[i + 2] - t[i]) if up else 0.0
    values[first + i - 2], values[first + i - 1], values[first + i] = low, 1 - low - high, high


@kernel
def expand_rows(basis: Basis, y: Array, values: int) -> Array:
    """(row, column), from y (row, feature)."""
    out, scratch = np.empty((len(y), len(basis.columns))), np.empty(values)
    for row in range(len(y)):
        expand(basis, y[row], scratch, out[row])
    return out
