"""Estimates of a target's value, or of a difference, from per-round weights."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from bayesbandit.evaluation.propensities import Propensities
from bayesbandit.validate import Array

# A round's expected variance is read from the latest shares of the earlier rounds: with every
# arm's probability, and with the played arm's alone, which needs more rounds to show as much.
RECENT, RECENT_PLAYED = 1 / 4, 3 / 4
# The correction for skew is at most the first share of the interval's half-width, and counts as
# strong from the second on.
MOST_SHIFT, STRONG_SHIFT = 1 / 2, 1 / 5


class Interval(NamedTuple):
    """An estimate, and its ends."""

    value: float
    lower: float
    upper: float


class Sample(NamedTuple):
    """The rounds that judge the targets."""

    action: Array
    reward: Array
    propensities: Propensities
    predicted: Array  # (round, arm), from earlier rounds only
    events: Array | None = None  # the rounds with an event, where events are rare

    def ratio(self, weights: Array) -> Array:
        """The importance weights of a target's (round, arm) `weights`."""
        rounds = np.arange(len(weights)) if len(weights) > 1 else 0
        return weights[rounds, self.action] / self.propensities.played


def stabilisers(sample: Sample, weights: Array) -> Array:
    """Each round's share of the estimate: in inverse proportion to its score's expected SD.

    A share may depend only on earlier rounds. The score's variance grows with
    V = Σ weight² / propensity, which the latest of those rounds estimate, so no round revisits all
    the others. The share is 1 / √(1 + V), after the constant allocation of Hadad, Hirshberg, Zhan,
    Wager and Athey (2021, PNAS 118:e2014602118).
    """
    count, used = len(sample.action), np.flatnonzero(weights.any(0))
    ends = np.arange(count)

    def recent(values: Array, starts: Array) -> Array:
        total = np.concatenate([[0], np.broadcast_to(values, count).cumsum()])
        return total[ends] - total[starts]

    if (every := sample.propensities.every) is not None:
        starts = (ends * (1 - RECENT)).astype(int)
        spread = (weights[:, used] ** 2 / every[:, used].clip(1 / count)).sum(1)
        spread = recent(spread, starts) / (ends - starts).clip(1)
    else:
        # Only played arms show, so look further back. Few plays mean a low propensity.
        starts, ratio = (ends * (1 - RECENT_PLAYED)).astype(int), sample.ratio(weights)
        length = (ends - starts).clip(1)
        mass = recent(np.abs(weights[:, used]).sum(1), starts)
        spread = (
            np.maximum(recent(ratio**2, starts), mass**2 / (1 + recent(ratio != 0, starts)))
            / length
        )
    shares = 1 / np.sqrt(1 + spread)  # The 1 stands for the variation between observations.
    shares[0] = 0.0  # Nothing is known before the first round, not even the reward's level.
    return shares / max(shares.sum(), 1e-300)


def adaptive(sample: Sample, weights: Array, shares: Array, prob: float) -> tuple[Interval, float]:
    """The doubly robust estimate with adaptive weights, and its standard error.

    With target weights π, predictions m and shares h, it is Σ h Γ for the scores

        Γ = Σₐ πₐ mₐ + π(played) / propensity · (reward − m(played))

    and its variance is Σ h² (Γ − estimate)² (Hadad et al. 2021).

    A few rounds can carry most of the variance, so the interval allows for that, and for skew.
    """
    used, each = np.flatnonzero(weights.any(0)), np.arange(len(shares))
    ratio, residual = sample.ratio(weights), sample.reward - sample.predicted[each, sample.action]
    scores = np.vecdot(weights[:, used], sample.predicted[:, used]) + ratio * residual
    value = float(shares @ scores)
    se, carried = float(np.linalg.norm(shares * (scores - value))), shares * ratio
    if se == 0 or not carried.any():
        return normal_interval(value, se**2, prob), se
    length, z = np.linalg.norm(carried), ndtri((1 + prob) / 2)
    carried /= length
    squares = carried * carried
    # Satterthwaite's 1 / Σ squares² is too cautious here, as a large score widens its own interval.
    half = stdtrit(min(np.abs(carried).sum() ** 2, 2 / (squares @ squares)), (1 + prob) / 2)
    # The first Edgeworth term of a studentised mean, skew (2 z² + 1) / 6 (Hall 1992, The Bootstrap
    # and Edgeworth Expansion, 2.6). The scores' own skew would follow the estimate's error, so the
    # residuals' is used, which many more rounds determine.
    residual = residual[ratio != 0] - residual[ratio != 0].mean()
    sd = max(residual.std(), 1e-100)
    skew = (residual * residual) @ residual / len(residual) / sd**3
    shift = skew * (squares @ carried) * (2 * z * z + 1) / 6
    # Under strong skew, the heaviest rounds have usually just missed the long tail. So that side
    # reaches as far as their weights and all residuals say that it could.
    size, strong = min(abs(shift), MOST_SHIFT * half), STRONG_SHIFT * half
    could = se + (length * sd - se) * min(size / strong, 1)
    near, far = se * (half - min(size, strong)), max(se * (half + size), could * half)
    below, above = (near, far) if shift > 0 else (far, near)
    return Interval(value, value - below, value + above), se


def inverse_propensity(sample: Sample, weights: Array, prob: float) -> Interval:
    """The plain mean of weight × reward (Horvitz and Thompson 1952)."""
    scores = sample.ratio(weights) * sample.reward
    return normal_interval(scores.mean(), scores.var() / len(scores), prob)


def self_normalised(sample: Sample, target: Array, baseline: Array | None, prob: float) -> Interval:
    """Each policy's weighted mean reward, with the delta method's interval."""
    value, influence = 0.0, np.zeros(len(sample.action))
    for sign, weights in ((1, target), (-1, baseline)):
        if weights is not None:
            if not (ratio := sample.ratio(weights)).any():
                return Interval(np.nan, np.nan, np.nan)
            mean = ratio @ sample.reward / ratio.sum()
            value += sign * mean
            influence += sign * ratio * (sample.reward - mean) / ratio.sum()
    return normal_interval(value, float(influence @ influence), prob)


def normal_interval(value: float, var: float, prob: float) -> Interval:
    """An estimate, plus and minus its normal quantile."""
    half = ndtri((1 + prob) / 2) * np.sqrt(var)
    return Interval(value, value - half, value + half)
