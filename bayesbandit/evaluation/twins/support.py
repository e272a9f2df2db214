"""What kind of number a log's reward is, which sets a twin's fit and how it pays."""

from typing import NamedTuple

import numpy as np

from bayesbandit.errors import InputError
from bayesbandit.validate import Array
from bayesbandit.world.donors import COUNT, RATIO, RESIDUAL, REWARD

MOST_LEVELS = 12  # distinct rewards, as in a rating from 0 to 10
SPARSE = 3  # Whole numbers that use fewer than one value in so many are prices, and not counts.
ATOM = 0.02  # An end that holds this share of the rewards is a bound, and not the end of a tail.
SKEWED = 0.35  # With an SD of this share of the mean, 0 is within reach, and noise must respect it.
BEYOND = 1.0  # An unbounded mean may pass the rewards' range by this many times that range.


class Support(NamedTuple):
    """Rewards are `origin` + `unit` × standard ones, whose means lie from `lowest` to `highest`."""

    name: str
    family: str  # of the belief that is fitted
    kind: int  # of the donors
    origin: float
    unit: float
    lowest: float
    highest: float


def support_of(reward: Array) -> Support:
    """From the values that the log holds."""
    values, counts = np.unique(reward, return_counts=True)
    low, high = float(values[0]), float(values[-1])
    if len(values) == 1:
        raise InputError(f"every reward is {low:g}, so the log has nothing to make a twin from")
    if len(values) == 2:
        return Support("one of two values", "bernoulli", REWARD, low, high - low, 0.0, 1.0)
    whole = low >= 0 and bool((values % 1 == 0).all())
    # One round at an end shows no bound, however short the log.
    floor = counts[0] > max(ATOM * len(reward), 1)
    ceiling = counts[-1] > max(ATOM * counts[1:].sum(), 1)
    small_counts = whole and low == 0 and high < SPARSE * len(values)
    bounded = len(values) <= MOST_LEVELS and not small_counts
    unit = 2.0 ** round(np.log2(high - low))  # A power of two changes no reward's digits.
    if bounded or ceiling or (low >= 0 and high <= 1 and high > 1 - ATOM):
        return Support("bounded", "normal", REWARD, 0.0, unit, low / unit, high / unit)
    most = high + BEYOND * (high - low)
    if whole:
        return Support("counts", "negative_binomial", COUNT, 0.0, 1.0, 0.0, most)
    if floor or (low >= 0 and reward.std() > SKEWED * reward.mean()):
        origin = low if floor else 0.0
        return Support("amounts", "hurdle_gamma", RATIO, origin, 1.0, 0.0, most - origin)
    least = low - BEYOND * (high - low)
    return Support("continuous", "normal", RESIDUAL, 0.0, unit, least / unit, most / unit)
