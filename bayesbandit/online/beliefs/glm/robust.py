"""What the robust family adds: bounds on wild rewards and features, and a model of the noise."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from scipy import special

from bayesbandit.compiled import step
from bayesbandit.online.beliefs.glm.families import AMOUNT
from bayesbandit.online.beliefs.glm.part import Dispersion, Part
from bayesbandit.online.beliefs.glm.pooling import Learning
from bayesbandit.online.beliefs.glm.priors import LEVEL, SLOPES
from bayesbandit.validate import Array

# No residual may be over a third of its arm's sum of squares. So a wild reward moves a mean by
# under one SD, while three alike count in full, and the limit grows as the root of the count (Wang,
# Zheng, Zhou and Zhou 2021, Statistica Sinica 31:2153).
DOMINANT = 3
LEAST_LIMIT = 4.0  # in the robust SDs of all arms' residuals
FAR = 6.0  # A row with a feature this many SDs out counts for less,
LEVELLING = 4.0  # and the noise levels off at this many.
MEAN_SIZE = 0.8  # E|z| for a standard normal
MOST_LOG_RATIO = 4.0  # between a row's noise variance and its arm's
NOISE_SLOPE = 0.5  # the unit of the prior of the log variance, for one SD of a feature
NOISE_LEVEL, MOST_NOISE_TERMS = 0.01, 8  # of the test that admits one, over all columns and arms
PASSES = 3  # of clipping, fitting and weighing


class Guards(NamedTuple):
    """What a learner needs to treat a new row as the fit treated the others."""

    centre: Array  # (feature,)
    spread: Array  # (feature,): infinite for a constant
    limit: Array  # (block,): on a residual's size, over the root of the row's relative variance
    noise: Array  # (block, 2, feature): the log variance's slopes in z and in |z| − MEAN_SIZE


def no_guards(blocks: int, features: int) -> Guards:
    """Those that change nothing."""
    far = np.full(features, np.inf)
    return Guards(np.zeros(features), far, np.full(blocks, np.inf), np.zeros((blocks, 2, features)))


@register_jitable
def trust(distance: Any) -> Any:
    """What a row counts for, at that many SDs. Its leverage falls with the distance past `FAR`."""
    return (FAR / np.maximum(distance, FAR)) ** 4


@register_jitable
def bounded(value: Any, limit: Any) -> Any:
    """Within ± `limit`."""
    return np.minimum(np.maximum(value, -limit), limit)


@step
def guard(guards: Guards, block: int, y: Array) -> tuple[float, float]:
    """One row's trust, and its precision relative to its arm's."""
    distance, log_variance = 0.0, 0.0
    for j in range(len(y)):
        z = (y[j] - guards.centre[j]) / guards.spread[j]
        distance, z = max(distance, abs(z)), bounded(z, LEVELLING)
        log_variance += guards.noise[block, 0, j] * z + guards.noise[block, 1, j] * (
            abs(z) - MEAN_SIZE
        )
    return trust(distance), np.exp(-bounded(log_variance, MOST_LOG_RATIO))


def fit_robustly(part: Part, y: Array, centre: Array, spread: Array, unit: float) -> Guards:
    """Fit `part` to clipped rewards, weighted by their precision. `y` are its rows' features, and
    `unit` the rewards' robust spread. Weights that depend only on y leave the mean what it was."""
    reward, z = part.outcome, (y - centre) / spread
    part.weight = part.weight * trust(np.abs(z).max(1, initial=0))
    z, noise = bounded(z, LEVELLING), np.zeros((part.blocks, 2, len(centre)))
    sizes = np.hstack([z, (np.abs(z) - MEAN_SIZE) * np.isfinite(spread)])
    for count in range(PASSES):
        root = np.sqrt(part.relative)
        residual = (reward - part.predictor) * root
        least = LEAST_LIMIT * (min(unit, np.sqrt(part.dispersion.max())) if count else unit)
        limit = np.array([max(_limit(residual[rows]), least) for rows in part.slices])
        part.outcome = part.predictor + bounded(residual, limit[part.block]) / root
        if count == PASSES - 1 and len(y):
            slopes = _noise_slopes(part, sizes)
            noise = slopes.reshape(noise.shape) * np.isfinite(spread)
            part.relative = np.exp(-bounded(np.vecdot(sizes, slopes[part.block]), MOST_LOG_RATIO))
            limit = np.maximum(limit, least) * np.sqrt(np.median(part.relative))
        part.fit()
    return Guards(centre, spread, limit, noise)


def _limit(residual: Array) -> float:
    """The τ at which Σ min(e², τ²) = DOMINANT τ²."""
    squares = np.sort(residual**2)
    return min(np.sqrt(squares[: len(squares) - k].sum() / (DOMINANT - k)) for k in range(DOMINANT))


def _noise_slopes(part: Part, sizes: Array) -> Array:
    """(block, column): a gamma regression of the squared residuals, shrunk and pooled over arms."""
    squares = (part.outcome - part.predictor) ** 2 / part.dispersion[part.block]
    slopes = np.zeros((part.blocks, sizes.shape[1]))
    if not len(chosen := _screened(part, sizes, squares)):
        return slopes
    sizes = sizes[:, chosen]
    x = np.column_stack([np.ones(len(sizes)), NOISE_SLOPE * sizes])
    group = np.append(LEVEL, np.full(sizes.shape[1], SLOPES))
    zeros, learning = np.zeros(len(x)), Learning(group, slopes=True, pooled=part.blocks > 1)
    noise = Dispersion(2.0, 10, 30)  # A normal's square has the dispersion 2.
    model = Part(
        AMOUNT, x, zeros, squares, part.weight, part.block, part.blocks, learning, noise, zeros
    )
    model.fit()
    slopes[:, chosen] = NOISE_SLOPE * model.solution.mean[:, 1:]
    return slopes


def _screened(part: Part, sizes: Array, squares: Array) -> Array:
    """The columns that the noise plainly follows, in some arm or in all alike.

    A few large residuals may as well be a mean that is not yet learned, and weighing them down
    would keep it so. For scores u, (Σ u)² / Σ u² is χ²(1), and at most the number of large ones.
    """
    sums = np.zeros((2, part.blocks + 1, sizes.shape[1]))
    for block, rows in enumerate(part.slices):
        if (weight := part.weight[rows]).any():
            both = np.column_stack([sizes[rows], squares[rows]])
            both -= np.average(both, 0, weight)
            u = both[:, :-1] * (weight * both[:, -1])[:, None]
            sums[:, block] = u.sum(0), np.vecdot(u.T, u.T)
    sums[:, -1] = sums.sum(1)
    chi2 = (sums[0] ** 2 / sums[1].clip(1e-100)).max(0, initial=0)
    strongest = np.argsort(-chi2)[:MOST_NOISE_TERMS]
    return strongest[special.chdtrc(1, chi2[strongest]) * sums[0].size < NOISE_LEVEL]
