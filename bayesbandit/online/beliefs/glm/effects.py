"""Effects for each unit, and for each unit and arm, as the population's fit allows for them.

A cell is one unit's rounds with one arm. If they share an effect of variance τ², and have the
precisions w without it, their inverse covariance is diag(w) − k τ² w wᵀ, for k = 1 / (1 + τ² Σ w).
That is the exchangeable estimating equation of Liang and Zeger (1986, Biometrika 73:13). It counts
a cell's many rounds as little more than one, so a policy that gives each person the arm that suits
them does not flatter that arm.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numba.extending import register_jitable
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from bayesbandit.grouping import summing
from bayesbandit.online.beliefs.glm.pooling import Solution
from bayesbandit.validate import Array

# Until pairs of rounds show otherwise, units and cells each take this share of a round's noise,
# which is worth this many pairs. A share that has been learned stays above the least.
GUESSED_SHARE, GUESSED_PAIRS, LEAST_SHARE = 0.1, 10, 0.002
LEAST_OWN_SHARE = 0.05  # of a round's variance that is left once its unit's effects are taken out
MOST_ITERATIONS, TOLERANCE = 100, 1e-4  # of conjugate gradients, on the error that it starts with


class Effects(NamedTuple):
    """The variances of a unit's effect, and of a unit's with one arm, on the link's scale."""

    unit: float = 0.0
    cell: float = 0.0


@register_jitable
def own_precision(precision: Any, between: float) -> Any:
    """A round's, once effects of variance `between` are taken out."""
    return precision / np.maximum(1 - between * precision, LEAST_OWN_SHARE)


def effects_of(
    unit: Array, cell: Array, residual: Array, precision: Array, guess: Effects
) -> Effects:
    """By moments. Two rounds' residuals have the covariance `unit`, and within a cell `cell` more.
    A pair counts by the product of its rounds' precisions, each times the k that `guess` gives."""
    if not len(precision):
        return Effects()
    noise = 1 / precision.mean()
    weight = precision * noise / (1 + sum(guess) * np.bincount(cell, precision))[cell]
    weight /= weight.max()

    def pairs(group: Array) -> Array:
        both = weight * residual / np.sqrt(noise), weight
        return np.array([(np.bincount(group, x) ** 2).sum() - x @ x for x in both]) / 2

    def share(total: Array, guess: float) -> float:
        worth = GUESSED_PAIRS * weight.mean() ** 2
        return float((total[0] + worth * guess) / (total[1] + worth))

    within = pairs(cell)
    of_cell = max(share(within, 2 * GUESSED_SHARE), 0.0)
    of_unit = np.clip(share(pairs(unit) - within, of_cell / 2), 0, of_cell)
    return Effects(float(of_unit * noise), float(max(of_cell - of_unit, LEAST_SHARE) * noise))


class JointRows(NamedTuple):
    """Pseudo-observations z of x times their block's coefficients, with their own precisions."""

    x: Array
    z: Array
    precision: Array
    block: Array
    unit: Array


def joint_mean(rows: JointRows, effects: Effects, own: Array, apart: Solution) -> Array:
    """(block, column): the posterior mean with both effects, under the prior N(c, `own`).

    With each cell's effect integrated out, a unit's effect u has the precision P = 1 / var(u) + Σ k
    W (see `persons`). The coefficients' precision then loses t tᵀ / P for each unit, where t holds
    its cells' k Σ w x. Conjugate gradients solve that, starting from the arms taken `apart`.
    """
    (blocks, size), columns = apart.mean.shape, np.column_stack([rows.x, rows.z])
    add = summing(rows.unit * blocks + rows.block)
    first = add.indices[add.indptr[:-1]]
    block, unit, total = rows.block[first], pd.factorize(rows.unit[first])[0], add @ rows.precision
    k, sums = 1 / (1 + effects.cell * total), add @ (columns * rows.precision[:, None])
    moments = np.zeros((blocks, size + 1, size + 1))
    for each in np.unique(block):
        own_rows, cells = columns[rows.block == each], sums[block == each]
        moments[each] = (own_rows.T * rows.precision[rows.block == each]) @ own_rows
        moments[each] -= (cells.T * (effects.cell * k[block == each])) @ cells
    places = np.repeat(unit, size), (block[:, None] * size + np.arange(size)).ravel()
    shape = unit.max() + 1, blocks * size
    t = sparse.csr_array(((k[:, None] * sums[:, :-1]).ravel(), places), shape)
    unknown = effects.unit / (1 + effects.unit * np.bincount(unit, k * total))

    def times_precision(flat: Array) -> Array:
        z = flat.reshape(blocks, size)
        return (np.matvec(moments[:, :-1, :-1], z) + z / own).ravel() - (unknown * (t @ flat)) @ t

    def times_apart(flat: Array) -> Array:
        return np.matvec(apart.given_common, flat.reshape(blocks, size)).ravel()

    shift = (moments[:, -1, :-1] + apart.common / own).ravel()
    shift -= (unknown * np.bincount(unit, k * sums[:, -1])) @ t + times_precision(
        apart.mean.ravel()
    )
    precision, guess = (
        LinearOperator(shape[1:] * 2, f, dtype=float) for f in (times_precision, times_apart)
    )
    step = cg(precision, shift, rtol=TOLERANCE, maxiter=MOST_ITERATIONS, M=guess)[0]
    return apart.mean + step.reshape(blocks, size)
