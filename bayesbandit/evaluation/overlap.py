"""Whether a log has explored enough of what a target would play."""

from typing import NamedTuple

import numpy as np

from bayesbandit.evaluation.estimators import Sample
from bayesbandit.validate import Array

LEAST_ESS, LEAST_EVENTS = 10.0, 5.0
MOST_UNEXPLORED = 0.02
# A choice counts as unexplored if one play of it would carry more than this share of the estimate.
THIN = 0.25
NOISE_SDS = 4.0  # by which mean weights must miss, to count against a log
LARGEST = 5


class Overlap(NamedTuple):
    """The diagnostics, and what is wrong, if anything."""

    ess: float
    unexplored: float
    largest: Array  # the positions of the rounds with the largest importance weights
    problem: str


def overlap(sample: Sample, weights: Array, shares: Array, logged: int = 0) -> Overlap:
    """For a target's (round, arm) `weights`, or a difference of two, and the rounds' `shares`.
    `logged` is the sign of the logging policy, if that is a side."""
    used = np.flatnonzero(weights.any(0))
    ratio = np.abs(signed := sample.ratio(weights))
    top = np.argpartition(-ratio, min(LARGEST, len(ratio)) - 1)[:LARGEST]
    top = top[np.argsort(-ratio[top], kind="stable")]
    if not used.size:  # the logging policy, or a policy against itself
        problem = _too_few(sample, shares, [shares]) if logged else ""
        return Overlap(float(len(ratio)), 0.0, top, problem)
    mass = np.broadcast_to(np.abs(weights[:, used]), (len(ratio), len(used)))
    carried, whole = shares * ratio, max(float(shares @ mass.sum(1)), 1e-300)
    # In a difference, neither policy may hide behind the other's rounds.
    sides = [carried * (sign * signed > 0) for sign in (1, -1) if (sign * weights > 0).any()]
    if (every := sample.propensities.every) is not None:
        thin = shares[:, None] * mass > THIN * every[:, used]
        unexplored = surely = shares @ (mass * thin).sum(1) / whole
        excess = 0.0
    else:
        # Importance weights average to the mass that was explored, up to their own noise.
        explored = carried.sum() / whole
        noise = NOISE_SDS * sample.dependence.noise(carried - shares * mass.sum(1)) / whole
        never = np.bincount(sample.action, minlength=weights.shape[1])[used] == 0
        never = never if sample.available is None else never | ~sample.available[:, used]
        known = shares @ np.vecdot(mass, never) / whole if never.any() else 0.0
        unexplored, surely = max(1 - explored, known), max(1 - explored - noise, known)
        excess = explored - 1 - noise

    ess, problem = min(map(effective, sides)), _too_few(sample, carried, sides)
    if surely > MOST_UNEXPLORED:
        problem = f"the log hardly explored {unexplored:.0%} of what the target would play"
        if every is None and known <= MOST_UNEXPLORED:
            problem += ", or else its propensities are too large"
    elif excess > MOST_UNEXPLORED and ess >= LEAST_ESS:
        problem = (
            f"the propensities look too small: weights are {explored:.2f} times their due. Each "
            "must be the played arm's, among the arms that the log has"
        )
    # A shortfall within the noise says nothing.
    return Overlap(ess, float(unexplored if problem else surely), top, problem)


def _too_few(sample: Sample, carried: Array, sides: list[Array]) -> str:
    """Rounds, events or units, given the weight that each round carries in all and on each side."""
    if (ess := min(map(effective, sides))) < LEAST_ESS:
        return f"the effective sample is {ess:.1f} rounds, and {LEAST_ESS:g} are needed"
    if sample.events is not None and (events := effective(carried * sample.events)) < LEAST_EVENTS:
        return f"there are {events:.1f} effective events, and {LEAST_EVENTS:g} are needed"
    group = sample.dependence.group
    if group is not None and not all(np.ptp(group[side > 0]) for side in sides):
        return "only one unit played it, so the arm's effect cannot be told from that unit's own"
    return ""


def effective(weights: Array) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0
