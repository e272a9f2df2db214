"""Links between a linear predictor s and an expected reward."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesbandit.validate import Array

# A grid of standard scores. The trapezoid rule's error for the logistic function of a normal is
# about exp(−2π² / (step · SD)), which is under 1e-4 up to an SD of 10.
_STEP = 0.2
_SCORES = np.arange(-40, 41) * _STEP
_MASS = np.exp(-(_SCORES**2) / 2) * _STEP / np.sqrt(2 * np.pi)
EDGE = 1e-12  # A mean outside a link's range is moved this far inside it.
LARGEST_LOG = 300.0  # exp of twice this is still finite.


class Link(NamedTuple):
    """A link, and the mean and SD of the expected reward when s is normal."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    slope: Callable[[Array], Array]  # of the inverse
    moments: Callable[[Array, Array], tuple[Array, Array]]  # from the mean and SD of s
    lowest: float  # of the expected rewards that it can give
    highest: float


def _logistic_moments(mean: Array, sd: Array) -> tuple[Array, Array]:
    centre = special.expit(mean)  # Differences from it keep a small SD from rounding away.
    first, second = np.zeros((2, *np.shape(mean)))
    for score, mass in zip(_SCORES, _MASS, strict=True):
        gap = special.expit(mean + sd * score) - centre
        first, second = first + mass * gap, second + mass * gap**2
    return centre + first, np.sqrt((second - first**2).clip(0))


def _lognormal_moments(mean: Array, sd: Array) -> tuple[Array, Array]:
    """E = exp(m + s²/2), and SD = E √(exp(s²) − 1)."""
    expected = _exp(mean + sd**2 / 2)
    return expected, expected * np.sqrt(np.expm1(np.minimum(sd**2, LARGEST_LOG)))


def _exp(predictor: Array) -> Array:
    return np.exp(np.minimum(predictor, LARGEST_LOG))


LINKS = {
    "identity": Link(
        np.asarray, np.asarray, np.ones_like, lambda mean, sd: (mean, sd), -np.inf, np.inf
    ),
    "logit": Link(
        lambda mean: special.logit(mean.clip(EDGE, 1 - EDGE)),
        special.expit,
        lambda predictor: special.expit(predictor) * special.expit(-predictor),
        _logistic_moments,
        0,
        1,
    ),
    "log": Link(lambda mean: np.log(mean.clip(EDGE)), _exp, _exp, _lognormal_moments, 0, np.inf),
}
