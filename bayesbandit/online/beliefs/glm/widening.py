"""Make a likelihood as wide as its residuals say: under uneven noise, and where units come back."""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesbandit.grouping import summing
from bayesbandit.validate import Array

GROUPS_PER_COEFFICIENT = 3  # At this many, the sandwich and the model count alike.
NEGLIGIBLE = 1e-10  # of the largest eigenvalue of the information
MOST_LEVERAGE = 0.9
UPPER = 0.95  # Few groups widen an interval as a t does, at this quantile.
# Until pairs of rounds show otherwise, units and cells each take this share of a round's noise,
# which is worth this many pairs. A share that has been learned stays above the least.
GUESSED_SHARE, GUESSED_PAIRS, LEAST_SHARE = 0.1, 10, 0.002


class Effects(NamedTuple):
    """The variances of a unit's effect, and of a unit's with one arm, on the link's scale."""

    unit: float = 0.0
    cell: float = 0.0


def effects_of(unit: Array, cell: Array, residual: Array, precision: Array) -> Effects:
    """By moments. Two rounds' residuals have the covariance `unit`, and within a cell `cell` more.
    Each pair counts by the product of its precisions."""
    noise = 1 / precision.mean() if len(precision) else 1.0

    def pairs(group: Array) -> Array:
        both = (precision * noise * x for x in (residual / np.sqrt(noise), 1))
        return np.array([(np.bincount(group, x) ** 2).sum() - x @ x for x in both]) / 2

    def share(total: Array, guess: float) -> float:
        return float((total[0] + GUESSED_PAIRS * guess) / (total[1] + GUESSED_PAIRS))

    within = pairs(cell)
    of_cell = max(share(within, 2 * GUESSED_SHARE), 0.0)
    of_unit = np.clip(share(pairs(unit) - within, of_cell / 2), 0, of_cell)
    return Effects(float(of_unit * noise), float(max(of_cell - of_unit, LEAST_SHARE) * noise))


def widened(
    x: Array, precision: Array, residual: Array, shift: Array, cell: Array | None, variance: float
) -> tuple[Array, Array]:
    """One arm's H and h, for the likelihood whose covariance is the sandwich H⁻¹ M H⁻¹ (Müller
    2013, Econometrica 81:1805). The groups are the `cell`s, whose effects have `variance`, or the
    rows.

    In coordinates where H is I, let u be a group's Σ w e x and s its Σ w x. M is between Σ u uᵀ,
    corrected for leverage, and the I + variance (Σ s sᵀ − Σ w² x xᵀ) that the effects imply.
    """
    values, axes = np.linalg.eigh((x.T * precision) @ x)
    kept = values > NEGLIGIBLE * values[-1]
    axes, root = axes[:, kept], np.sqrt(values[kept])
    s = x @ (axes / root) * precision[:, None]
    u, total, model = s * residual[:, None], precision, np.eye(len(root))
    if cell is not None:
        add, model = summing(cell), model - variance * s.T @ s
        u, s, total = add @ u, add @ s, add @ precision
        model += variance * s.T @ s
    leverage = (np.vecdot(s, s) / total.clip(1e-300)).clip(max=MOST_LEVERAGE)
    groups = total.sum() ** 2 / (total @ total)
    trust = groups / (groups + GROUPS_PER_COEFFICIENT * len(root))
    meat = (1 - trust) * model + trust * (u.T / (1 - leverage)) @ u
    meat *= (special.stdtrit(max(groups - 1, 2) / trust**2, UPPER) / special.ndtri(UPPER)) ** 2
    spread, turn = np.linalg.eigh(meat)
    loadings = axes * root @ turn / spread.clip((1 - trust) / 2)
    return loadings @ (axes * root @ turn).T, loadings @ (turn.T @ (shift @ axes / root))
