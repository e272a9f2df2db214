"""Turn a prior and the sufficient statistics into a posterior, first scaling the prior to the data
where it asks to be. The manual's page on the model gives the reasons for these rules."""

from typing import Any

import numba
import numpy as np

from bayesbandit.compiled import bridge, ordered, ordered_step
from bayesbandit.online.beliefs.gaussian import Gaussian, condition, t_variance
from bayesbandit.online.beliefs.normal.structure import learn_slopes
from bayesbandit.online.beliefs.prior import FEATURES, FIXED, SENSOR, PriorArrays
from bayesbandit.online.beliefs.statistics import Statistics, rank
from bayesbandit.validate import Array

# The noise prior is worth this many rewards that differ from the typical one. Three is the least
# whole number at which the coefficients have a finite SD.
NOISE_WEIGHT = 3.0
# The standardised slopes' prior variances add up to at most this. Uncorrelated features cannot
# explain more than 1, so there is room for correlated ones. Until there are more rows than
# features the sum is only 1, as the room would pass for noise that the features have explained.
SIGNAL = 3.0
LEAST_GUESS = 1e-14  # the guess's least share in the noise variance, which keeps that above 0
# A χ² with k degrees of freedom passes 2 k + 12 at most 3 times in 10,000, whatever k.
CONFLICT_SLOPE, CONFLICT_MARGIN = 2, 12
# A prior that the data contradict is widened by this factor, at most this many times.
WIDEN, MOST_WIDENINGS = 4.0, 6


@ordered
def scale_prior(
    prior: PriorArrays, statistics: Statistics, centre: Array, spread: Array, share: float
) -> None:
    """Fit `prior` to the centres and spreads of the features and, last, the reward.

    `share` of the rewards differ from their centre. Below, u is the reward's spread,
    ν₀ = NOISE_WEIGHT / share, and m the residual degrees of freedom of all blocks.
    """
    blocks, size = prior.mean.shape
    for j in range(size + 1):
        if spread[j] == 0:  # A constant has no scale, and its prior cannot affect the logged rows.
            spread[j] = abs(centre[j]) if centre[j] != 0 else 1.0
    unit: Any = spread[size]
    prior.noise_dof[0] = noise_dof = NOISE_WEIGHT / share if share > 0 else NOISE_WEIGHT
    squares, spare, played = 0.0, 0.0, 0
    for block in range(blocks):
        played += statistics.pulls[block] > 0  # An arm with no rows must not affect the others.
        squares += statistics.root[block, size, size] ** 2
        spare += max(statistics.pulls[block] - rank(statistics.root[block]), 0.0)
    # The slopes' total variance rises from 1 to SIGNAL as 1 − exp(−m / (arms · ν₀)).
    room = 0.0 if prior.learns else 1 - np.exp(-spare / (max(played, 1) * noise_dof))
    _scale_coefficients(prior, centre, spread, 1 + (SIGNAL - 1) * room)

    # σ̄² = g (1 − share / 2) u² + (1 − g) RSS / m, with g = exp(−m / ν₀). The guess is that half
    # the variance is noise, or nearly all of it for rare events. Least squares takes over fast,
    # or precise rewards would inherit noise from their own signal.
    guessed = max(np.exp(-spare / noise_dof), LEAST_GUESS)
    guess = (1 - share / 2) * unit**2
    pooled = min(guessed * guess + (1 - guessed) * squares / max(spare, 1.0), unit**2)
    _scale_noise(prior, statistics, pooled, unit)
    if prior.learns:
        arrays = prior.mean, prior.factor, prior.noise_var, statistics.root, statistics.pulls
        _learn_slopes((*arrays, prior.intercept, unit, prior.mode == SENSOR))


@ordered_step
def _scale_coefficients(prior: PriorArrays, centre: Array, spread: Array, signal: float) -> None:
    """Slope j ~ N(0, min(1, signal / slopes) u² / spreadⱼ²), or as a sensor's pattern has it. The
    reward at the features' centres ~ N(its centre, u²), so shifting them changes nothing."""
    (blocks, size), intercept, unit = prior.mean.shape, prior.intercept, spread[-1]
    slope = np.sqrt(min(1.0, signal / max(size - (intercept >= 0), 1)))
    level = centre[intercept] if intercept >= 0 and centre[intercept] != 0 else 1.0
    for j in range(size):
        for i in range(size):
            prior.factor[j, i] = unit * prior.pattern[j, i]
        if prior.mode == FEATURES and j != intercept:
            prior.factor[j, j] = unit * slope / spread[j]
        if intercept >= 0:
            offset = unit if j == intercept else 0.0
            for i in range(size):
                offset -= centre[i] * prior.factor[j, i]
            prior.factor[j, intercept] = offset / level
        for block in range(blocks):
            prior.mean[block, j] = centre[size] / level if j == intercept else 0.0


@ordered_step
def _scale_noise(prior: PriorArrays, statistics: Statistics, pooled: float, unit: float) -> None:
    """A block of rank k with m spare rows gets σ² = (c σ̄² + its RSS) / (c + m).

    c = ν₀ + NOISE_WEIGHT k / (m + NOISE_WEIGHT), as a few spare rows should not set the noise of
    an arm that has many more fitted ones.
    """
    (blocks, size), noise_dof = prior.mean.shape, prior.noise_dof[0]
    for block in range(blocks):
        fitted, count = rank(statistics.root[block]), statistics.pulls[block]
        spare = max(count - fitted, 0.0)
        borrowed = noise_dof + NOISE_WEIGHT * fitted / (spare + NOISE_WEIGHT)
        own = (borrowed * pooled + statistics.root[block, size, size] ** 2) / (borrowed + spare)
        prior.noise_var[block] = own
        # Not knowing σ widens η as well. Allow for it, so that η's prior SD is the nominal one.
        prior.noise_sd[block] = np.sqrt(min(own, unit**2) * t_variance(noise_dof + count))


@bridge
def _learn_slopes(arguments: tuple[Any, ...]) -> None:
    # It runs a dozen times in a run. Compiled, it would double every first call's wait.
    with numba.objmode():
        learn_slopes(*arguments)


@ordered
def rebuild(gaussian: Gaussian, prior: PriorArrays, statistics: Statistics) -> None:
    """Set `gaussian` to the posterior. Unless the prior is fixed, `scale_prior` must come first.

    For n rows with the penalised sum of squares S: dof = ν₀ + n, var = (ν₀ σ₀² + S) / (ν₀ + n)
    (Gelman et al., Bayesian Data Analysis, 3rd edition, 14.8).
    """
    (blocks, size), noise_dof = prior.mean.shape, prior.noise_dof[0]
    for block in range(blocks):
        root, count, noise = statistics.root[block], statistics.pulls[block], prior.noise_var[block]
        prior.stretch[block], squares = 1.0, 0.0
        for widenings in range(MOST_WIDENINGS + 1):
            scale = prior.stretch[block] / prior.noise_sd[block]
            squares = condition(gaussian, block, prior.mean[block], prior.factor, scale, root)
            # Under the prior, S − RSS is σ² χ²(rank).
            limit = noise * (CONFLICT_SLOPE * rank(root) + CONFLICT_MARGIN)
            plausible = squares - root[size, size] ** 2 <= limit
            if plausible or prior.mode == FIXED or widenings == MOST_WIDENINGS:
                break
            prior.stretch[block] *= WIDEN
        if prior.mode != FIXED:
            # A wide conjugate prior spends no degrees of freedom on η, and so underrates the
            # noise. Raise the noise prior until the posterior reaches the unbiased estimate.
            prior.noise_var[block] = max(noise, noise + (count * noise - squares) / noise_dof)
        before = prior.noise_var[block]
        gaussian.dof[block] = noise_dof + count
        gaussian.var[block] = before + (squares - count * before) / (noise_dof + count)
