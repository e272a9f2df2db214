"""The normal-inverse-gamma belief, and its one update rule.

There is one *block* for each arm, or a single block if the arms share a parameter. In a block,

    σ² ~ scaled inverse χ²(dof, var)      η | σ² ~ N(mean, σ² FᵀF)

FᵀF is the paper's B⁻¹, and an infinite `dof` is its fixed v. Keeping the square root F holds the
precision of a QR solve, and allows the singular prior that a sensor can induce.
"""

from typing import NamedTuple

import numpy as np

from bayesbandit.compiled import aligned_zeros, dot, kernel, step
from bayesbandit.validate import Array


class Belief(NamedTuple):
    """The state that a policy acts on."""

    mean: Array  # (block, feature)
    factor: Array  # F, padded with zeros for the kernels; row j is zero past max(j, reach)
    var: Array  # (block,)
    dof: Array  # (block,)
    bound: Array  # (block, feature): ‖F y‖² ≤ Σ bound · y²
    work: Array  # two rows of scratch
    reach: int  # the intercept's position, which every row of F may touch


def new_belief(blocks: int, features: int, intercept: int) -> Belief:
    """Room for a belief, which `condition` fills."""
    rows, width = -(-features // 4) * 4, -(-features // 8) * 8
    return Belief(
        np.zeros((blocks, features)),
        aligned_zeros(blocks, rows, width),
        np.zeros(blocks),
        np.zeros(blocks),
        np.zeros((blocks, features)),
        aligned_zeros(2, width),
        max(intercept, 0),
    )


def roots(belief: Belief) -> Array:
    """(block, feature, feature): F without its padding."""
    size = belief.mean.shape[1]
    return belief.factor[:, :size, :size]


@step
def project(factor: Array, reach: int, y: Array, size: int, out: Array) -> float:
    """Write F y to `out`, and return its squared length, yᵀB⁻¹y."""
    total = 0.0
    # Four rows at a time share the loads of y and the cost of starting a loop.
    for j in range(0, len(factor), 4):
        rows = factor[j : j + 4]
        a = b = c = d = 0.0
        for i in range(min((max(j, reach) | 7) + 1, size)):
            a += rows[0, i] * y[i]
            b += rows[1, i] * y[i]
            c += rows[2, i] * y[i]
            d += rows[3, i] * y[i]
        out[j], out[j + 1], out[j + 2], out[j + 3] = a, b, c, d
        total += a * a + b * b + c * c + d * d
    return total


@step
def _rotation(spread: float, along: float) -> tuple[float, float, float]:
    """One step of Carlson's filter: the new spread, and how a row of F mixes with the gain."""
    wider = spread + along * along
    inverse = 1 / np.sqrt(spread * wider)
    return wider, spread * inverse, along * inverse


@step
def update(belief: Belief, block: int, y: Array, reward: float, weight: float) -> float:
    """Equations (7) and (8), by Carlson's square-root filter. The row counts `weight` times.

    Returns the row's share of the sum of squares. The caller adds it to `var`.
    """
    factor, mean = belief.factor[block], belief.mean[block]
    along, gain = belief.work[0], belief.work[1]
    size = len(mean)
    project(factor, belief.reach, y, size, along)
    for i in range(len(gain)):
        gain[i] = 0.0
    spread = 1 / weight
    for j in range(0, len(factor), 4):
        rows = factor[j : j + 4]
        a, b, c, d = along[j], along[j + 1], along[j + 2], along[j + 3]
        if a == 0 and b == 0 and c == 0 and d == 0:  # as for the leading zeros of a QR row
            continue
        spread, keep_a, take_a = _rotation(spread, a)
        spread, keep_b, take_b = _rotation(spread, b)
        spread, keep_c, take_c = _rotation(spread, c)
        spread, keep_d, take_d = _rotation(spread, d)
        # Running on to a multiple of 8 only meets zeros, and spares a scalar remainder loop.
        for i in range((max(j, belief.reach) | 7) + 1):
            g = gain[i]
            rows[0, i], g = keep_a * rows[0, i] - take_a * g, g + a * rows[0, i]
            rows[1, i], g = keep_b * rows[1, i] - take_b * g, g + b * rows[1, i]
            rows[2, i], g = keep_c * rows[2, i] - take_c * g, g + c * rows[2, i]
            rows[3, i], g = keep_d * rows[3, i] - take_d * g, g + d * rows[3, i]
            gain[i] = g
    error = reward - dot(mean, y, size)
    for i in range(size):
        mean[i] += gain[i] * (error / spread)
    return error * error / spread


@step
def observe(belief: Belief, block: int, y: Array, reward: float, weight: float) -> None:
    """Learn from one row: the coefficients, then the noise variance."""
    square = update(belief, block, y, reward, weight)
    belief.dof[block] += weight
    belief.var[block] += (square - weight * belief.var[block]) / belief.dof[block]


@kernel
def condition(
    belief: Belief, block: int, mean: Array, factor: Array, scale: float, data: Array
) -> float:
    """Restart a block from the prior (`mean`, `scale` × `factor`), and learn from `data`.

    `data` is the triangular factor of the block's rows [y, r], whose few rows carry the same
    information about η as the rows themselves. Returns their sum of squares.
    """
    size = len(mean)
    for j in range(size):
        belief.mean[block, j] = mean[j]
        for i in range(size):
            belief.factor[block, j, i] = scale * factor[j, i]
    squares = data[size, size] ** 2
    for j in range(size):
        if data[j, j] != 0:
            squares += update(belief, block, data[j], data[j, size], 1.0)
    return squares


@kernel
def tighten(belief: Belief) -> None:
    """Renew `bound`, by Gershgorin's theorem on the correlations. Updates never invalidate it."""
    blocks, size = belief.mean.shape
    inverse_sd = belief.work[0]
    for block in range(blocks):
        cov = np.dot(belief.factor[block].T, belief.factor[block])
        for j in range(size):
            inverse_sd[j] = 1 / np.sqrt(cov[j, j]) if cov[j, j] > 0 else 0.0
        for j in range(size):
            total = 0.0
            for i in range(size):
                total += abs(cov[j, i]) * inverse_sd[i]
            belief.bound[block, j] = total * np.sqrt(cov[j, j]) * (1 + 1e-9)
