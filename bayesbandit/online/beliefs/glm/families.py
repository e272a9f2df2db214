"""The families. Each is made of one or two parts, and a part is a link and a variance function.

A part's reward has mean m = link⁻¹(s) and variance V = V₀(m) + φ V₁(m). Nothing else of its
distribution is used (Wedderburn 1974, Biometrika 61:439).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from bayesbandit.validate import Array

LINEAR, LOGIT, COUNT, AMOUNT = range(4)
LARGEST_LOG = 150.0  # The square of its exponential is still finite.
LARGEST_LOGIT = 30.0  # 1 − m is still above rounding.


class Family(NamedTuple):
    """What a belief assumes of a reward."""

    parts: tuple[int, ...]
    link: str  # from the expected reward to the score that policies compare
    reference: str  # the family of the `Reference` that is its exact model
    support: str = ""  # in words, unless it is all numbers
    holds: Callable[[Any], Any] = np.isfinite  # for a reward, or each of an array
    robust: bool = False


FAMILIES = {
    "normal": Family((LINEAR,), "identity", "normal"),
    "robust": Family((LINEAR,), "identity", "normal", robust=True),
    "bernoulli": Family((LOGIT,), "logit", "bernoulli", "0 or 1", lambda r: (r == 0) | (r == 1)),
    "negative_binomial": Family(
        (COUNT,),
        "log",
        "negative_binomial",
        "whole numbers from 0",
        lambda r: (r >= 0) & (r % 1 == 0),
    ),
    "hurdle_gamma": Family((LOGIT, AMOUNT), "log", "hurdle_gamma", "0 or more", lambda r: r >= 0),
}


@register_jitable
def moments(part: int, s: Any) -> tuple[Any, Any, Any, Any]:
    """m, dm/ds, V₀ and V₁, at one linear predictor or an array of them."""
    zero = 0.0 * s
    if part == LINEAR:
        return s, zero + 1, zero, zero + 1
    if part == LOGIT:
        m = 1 / (1 + np.exp(-np.minimum(np.maximum(s, -LARGEST_LOGIT), LARGEST_LOGIT)))
        slope = m * (1 - m)
        return m, slope, slope, zero
    m = np.exp(np.minimum(np.maximum(s, -LARGEST_LOG), LARGEST_LOG))
    return m, m, m if part == COUNT else zero, m * m


@register_jitable
def pseudo_observation(part: int, s: Any, reward: Any, dispersion: Any) -> tuple[Any, Any]:
    """The value z and precision w of the normal observation of s that has the reward's score and
    Fisher information there: z = s + (r − m) / m′, and w = m′² / V."""
    m, slope, fixed, scaled = moments(part, s)
    return s + (reward - m) / slope, slope * slope / (fixed + dispersion * scaled)


def skew(part: int, s: Array, dispersion: Array) -> Array:
    """The expected third derivative of a row's log likelihood in s, over its information."""
    m = moments(part, s)[0]
    if part == LOGIT:
        return 2 * m - 1
    return 1 - 2 / (1 + dispersion * m) if part == COUNT else np.ones(len(s))


@register_jitable
def outcome(part: int, reward: Any) -> Any:
    """What a part explains of a reward. An amount explains only those above 0."""
    return 1.0 * (reward > 0) if part == LOGIT else reward


def typical(part: int, outcomes: Array, weight: Array) -> float:
    """The predictor of the mean outcome. Half an event is added, so that it is finite."""
    total, count = weight @ outcomes, weight.sum()
    if part == LOGIT:
        return float(np.log((total + 0.5) / (count - total + 0.5)))
    if part == COUNT:
        return float(np.log((total + 0.5) / (count + 0.5)))
    return float(np.log(total / count)) if total > 0 else 0.0
