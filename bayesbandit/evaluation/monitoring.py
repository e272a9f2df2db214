"""Intervals that hold however often one looks: an asymptotic confidence sequence."""

from typing import NamedTuple

import numpy as np
from scipy.special import lambertw, ndtri

from bayesbandit.evaluation import estimators
from bayesbandit.evaluation.answer import Answer
from bayesbandit.evaluation.estimators import Contrast, Sample
from bayesbandit.evaluation.overlap import LEAST_ESS, LEAST_EVENTS
from bayesbandit.validate import Array

# Tuned to this many rounds, a 90% sequence is under twice as wide as one look's interval from a
# sixth of them to seventy times as many.
HORIZON = 3000
FIRST_CHECK = 64  # The log's own checks are run on this many rounds, and whenever those double.
MOST_LOOKS = 5000  # that a result stores


class Path(NamedTuple):
    """The estimate and its interval after each round. They are NaN while there is no answer."""

    value: Array
    lower: Array
    upper: Array

    @property
    def first_exclusion(self) -> int | None:
        """The position of the first interval without 0."""
        excludes = (self.lower > 0) | (self.upper < 0)
        return int(excludes.argmax()) if excludes.any() else None


def widening(rounds: Array, horizon: int, prob: float) -> Array:
    """By how much the sequence is wider than an interval for one look, after so many `rounds`.

    Its radius is √((1 + 1/x) log((1 + x) / α²)) standard errors, for α = 1 − prob and x in
    proportion to the rounds (Waudby-Smith, Arbour, Sinha, Kennedy and Ramdas, arXiv:2103.06476).
    That is least where x = −W₋₁(−α² / e) − 1, which is put at the `horizon`. So the tuning is fixed
    before any look, and has no units.
    """
    alpha = 1 - prob
    x = (-lambertw(-(alpha**2) * np.exp(-1), -1).real - 1) * rounds / horizon
    return np.sqrt((1 + 1 / x) * np.log((1 + x) / alpha**2)) / ndtri((1 + prob) / 2)


def checkpoints(rounds: int) -> list[int]:
    """The lengths at which a log is checked. They add up to under three times the last."""
    doubled = FIRST_CHECK * 2 ** np.arange(max(rounds // FIRST_CHECK, 1).bit_length())
    return [*doubled[doubled < rounds].tolist(), rounds]


def looks(rounds: int) -> Array:
    """The rounds at which a path is stored: every one, or every 2nd, 5th, 10th and so on."""
    steps = np.outer(10 ** np.arange(9), (1, 2, 5)).ravel()
    step = steps[steps * MOST_LOOKS >= rounds][0]
    return np.append(np.arange(step, rounds, step), rounds)


def path(
    sample: Sample, contrast: Contrast, shares: Array, answers: dict[int, Answer], factor: Array
) -> Path:
    """In one pass of running sums. `answers` has the interval for one look at each checkpoint.

    The rounds up to a checkpoint take from it whether there is an answer, and how many standard
    errors each end reaches, which allows for units, skew and thin overlap. The ends are then moved
    out by `factor`.
    """
    scores = estimators.doubly_robust_scores(sample, contrast.weights, contrast.logged)[0]
    level, squares = scores[-1], shares * shares
    scores, total = scores - level, shares.cumsum().clip(1e-300)
    mean = (shares * scores).cumsum() / total
    # Σ h² (Γ − mean)², with the square multiplied out
    spread = (squares * scores**2).cumsum() - 2 * mean * (squares * scores).cumsum()
    se = np.sqrt((spread + mean**2 * squares.cumsum()).clip(0)) / total

    reach, start = np.full((2, len(shares)), np.nan), 0
    for stop, (ends, _, _, problem, *_) in answers.items():
        if not problem:
            sides = np.array([[ends.value - ends.lower], [ends.upper - ends.value]])
            # Rewards that have not yet varied must not make an interval short.
            floor = np.sqrt(stop / np.arange(start + 1, stop + 1)) * (not se[stop - 1])
            reach[:, start:stop] = sides * np.maximum(se[start:stop] / (se[stop - 1] or 1), floor)
        start = stop
    ready = _enough(sample, contrast, shares) & ~np.isnan(reach[0])
    value = np.where(ready, level + mean, np.nan)
    return Path(value, value - factor * reach[0], value + factor * reach[1])


def _enough(sample: Sample, contrast: Contrast, shares: Array) -> Array:
    """(round,): whether each side has had the effective rounds and events that an answer needs."""

    def running_ess(weights: Array) -> Array:
        return weights.cumsum() ** 2 / (weights * weights).cumsum().clip(1e-300)

    carried = [shares * ratio for _, ratio in contrast.ratios(sample)]
    enough = np.all([running_ess(each) >= LEAST_ESS for each in carried], axis=0)
    if sample.events is not None:
        enough &= running_ess(np.sum(carried, axis=0) * sample.events) >= LEAST_EVENTS
    return enough
