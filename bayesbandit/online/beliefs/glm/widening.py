"""Make a likelihood as wide as its residuals say."""

import numpy as np
from scipy import special

from bayesbandit.validate import Array

GROUPS_PER_COEFFICIENT = 3  # At this many, the sandwich and the model count alike.
NEGLIGIBLE = 1e-10  # of the largest eigenvalue of the information
MOST_LEVERAGE = 0.9
UPPER = 0.95  # Few groups widen an interval as a t does, at this quantile.


def widened(
    information: Array, shift: Array, scores: Array, means: Array, weight: Array
) -> tuple[Array, Array]:
    """One arm's H and h, for the likelihood whose covariance is the sandwich H⁻¹ M H⁻¹ (Müller
    2013, Econometrica 81:1805). Each group of rows has its `scores` u, its `weight` W, and its
    `means` x̄.

    M lies between H and Σ u uᵀ, with each u corrected for its group's leverage W x̄ᵀH⁻¹x̄.
    """
    values, axes = np.linalg.eigh(information)
    kept = values > NEGLIGIBLE * values[-1]
    axes, root = axes[:, kept], np.sqrt(values[kept])
    u, s, model = scores @ (axes / root), means @ (axes / root), np.eye(len(root))
    leverage = (weight * np.vecdot(s, s)).clip(max=MOST_LEVERAGE)
    groups = 1 / np.sum((weight / weight.sum()) ** 2)
    trust = groups / (groups + GROUPS_PER_COEFFICIENT * len(root))
    meat = (1 - trust) * model + trust * (u.T / (1 - leverage)) @ u
    meat *= (special.stdtrit(max(groups - 1, 2) / trust**2, UPPER) / special.ndtri(UPPER)) ** 2
    spread, turn = np.linalg.eigh(meat)
    loadings = axes * root @ turn / spread.clip((1 - trust) / 2)
    return loadings @ (axes * root @ turn).T, loadings @ (turn.T @ (shift @ axes / root))
