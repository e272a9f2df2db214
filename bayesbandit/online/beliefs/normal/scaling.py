"""Turn a prior and the evidence into a belief, scaling the prior to the data where it asks to be.

The manual's page on the model gives the rules and their reasons.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from bayesbandit.compiled import bridge, ordered
from bayesbandit.online.beliefs.gaussian import Belief, condition
from bayesbandit.online.beliefs.normal.structure import learn_slopes
from bayesbandit.online.beliefs.statistics import Evidence, rank
from bayesbandit.validate import Array

FIXED, FEATURES, SENSOR = 0, 1, 2

# The noise prior is worth this many rewards that differ from the typical one. Three is the least
# whole number at which the coefficients have a finite SD.
NOISE_WEIGHT = 3.0
# The standardised slopes' prior variances add up to at most this. Uncorrelated features cannot
# explain more than 1, so there is room for correlated ones. Until there are more rows than
# features the sum is only 1, as the room would pass for noise that the features have explained.
SIGNAL = 3.0
# A prior that the data contradict is widened by this factor, at most this many times.
WIDEN, MOST_WIDENINGS = 4.0, 6


class Start(NamedTuple):
    """A prior, in the units of the data. In block b,

    η | σ² ~ N(mean[b], (σ · stretch[b] / noise_sd[b])² factorᵀ factor)
    σ² ~ scaled inverse χ²(noise_dof[0], noise_var[b])
    """

    mean: Array  # (block, feature)
    factor: Array  # (feature, feature), shaped like a belief's
    stretch: Array  # (block,)
    noise_sd: Array  # (block,): the SD at which the prior of η has its nominal width
    noise_var: Array  # (block,)
    noise_dof: Array  # (1,)
    pattern: Array  # (feature, feature): a sensor's factor, for rewards of SD 1
    mode: int
    learns: bool  # whether the slopes' prior is learned, and not only scaled
    intercept: int  # its position, or -1


@ordered
def scale_prior(
    start: Start, evidence: Evidence, centre: Array, spread: Array, share: float
) -> None:
    """Fit `start` to the centres and spreads of the features and, last, the reward."""
    blocks, size = start.mean.shape
    first = start.intercept
    for j in range(size + 1):
        if spread[j] == 0:  # A constant has no scale, and its prior cannot affect the logged rows.
            spread[j] = abs(centre[j]) if centre[j] != 0 else 1.0
    unit = spread[size]
    weight = NOISE_WEIGHT / share if share > 0 else NOISE_WEIGHT
    start.noise_dof[0] = weight
    squares, spare, played = 0.0, 0.0, 0
    for block in range(blocks):
        played += evidence.pulls[block] > 0  # An arm with no rows must not affect the others.
        squares += evidence.data[block, size, size] ** 2
        spare += max(evidence.pulls[block] - rank(evidence.data[block]), 0.0)
    room = 0.0 if start.learns else 1 - np.exp(-spare / (max(played, 1) * weight))
    signal = 1 + (SIGNAL - 1) * room
    slope = np.sqrt(min(1.0, signal / max(size - (first >= 0), 1)))
    level = centre[first] if first >= 0 and centre[first] != 0 else 1.0
    for j in range(size):
        for i in range(size):
            start.factor[j, i] = unit * start.pattern[j, i]
        if start.mode == FEATURES and j != first:
            start.factor[j, j] = unit * slope / spread[j]
        if first >= 0:
            # The prior is on the reward at the features' centres, so shifting them changes nothing.
            offset = unit if j == first else 0.0
            for i in range(size):
                offset -= centre[i] * start.factor[j, i]
            start.factor[j, first] = offset / level

    # Least squares takes over fast, or precise rewards would inherit noise from their own signal.
    doubt = max(np.exp(-spare / weight), 1e-14)
    # Until then, guess that half the variance is noise, or nearly all of it for rare events.
    guess = (1 - share / 2) * unit**2
    pooled = min(doubt * guess + (1 - doubt) * squares / max(spare, 1.0), unit**2)
    for block in range(blocks):
        for j in range(size):
            start.mean[block, j] = centre[size] / level if j == first else 0.0
        fitted = rank(evidence.data[block])
        spare = max(evidence.pulls[block] - fitted, 0.0)
        # A few spare rows should not set the noise of an arm that has many more fitted ones.
        lean = weight + NOISE_WEIGHT * fitted / (spare + NOISE_WEIGHT)
        own = (lean * pooled + evidence.data[block, size, size] ** 2) / (lean + spare)
        start.noise_var[block] = own
        # Doubt about σ widens η as well. Allow for it, so that η's prior SD is the nominal one.
        inflation = 1 / (1 - 2 / (weight + evidence.pulls[block]))
        start.noise_sd[block] = np.sqrt(min(own, unit**2) * inflation)
    if start.learns:
        arrays = start.mean, start.factor, start.noise_var, evidence.data, evidence.pulls
        _learn_slopes((*arrays, first, unit, start.mode == SENSOR))


@bridge
def _learn_slopes(arguments: tuple[Any, ...]) -> None:
    # It runs a dozen times in a run. Compiled, it would double every first call's wait.
    with numba.objmode():
        learn_slopes(*arguments)


@ordered
def rebuild(belief: Belief, start: Start, evidence: Evidence) -> None:
    """Set `belief` to the posterior. Unless the prior is fixed, `scale_prior` must come first."""
    blocks, size = start.mean.shape
    weight = start.noise_dof[0]
    for block in range(blocks):
        data, count, noise = evidence.data[block], evidence.pulls[block], start.noise_var[block]
        start.stretch[block], squares = 1.0, 0.0
        for widenings in range(MOST_WIDENINGS + 1):
            scale = start.stretch[block] / start.noise_sd[block]
            squares = condition(belief, block, start.mean[block], start.factor, scale, data)
            # Under the prior, what it adds to the sum of squares is σ² χ²(rank).
            plausible = squares - data[size, size] ** 2 <= noise * (2 * rank(data) + 12)
            if plausible or start.mode == FIXED or widenings == MOST_WIDENINGS:
                break
            start.stretch[block] *= WIDEN
        if start.mode != FIXED:
            # A wide conjugate prior spends no degrees of freedom on η, and so underrates the
            # noise. Raise the noise prior until the posterior reaches the unbiased estimate.
            start.noise_var[block] = max(noise, noise + (count * noise - squares) / weight)
        prior = start.noise_var[block]
        belief.dof[block] = weight + count
        belief.var[block] = prior + (squares - count * prior) / (weight + count)
