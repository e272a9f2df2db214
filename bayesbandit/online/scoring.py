"""How each policy picks an arm. The simulator and the agent both call `choose`."""

from typing import NamedTuple

import numpy as np

from bayesbandit.compiled import step
from bayesbandit.online.belief import Belief, dot, project
from bayesbandit.online.learner import Learner, unscaled
from bayesbandit.validate import Array

DRAW, BOUND, UNIFORM, ORACLE = 0, 1, 2, 3


class Rule(NamedTuple):
    """A policy's settings."""

    kind: int
    explore: float
    floor: float
    work: Array  # (4, at least arms and features): scratch


@step
def choose(
    learner: Learner, rule: Rule, y: Array, available: Array, rng: np.random.Generator
) -> int:
    """The position of the arm to play. `y` has a row for each arm, or one row for all."""
    arms, scores = len(available), rule.work[0]
    at_random = rule.kind == UNIFORM or unscaled(learner.sample, y, available)
    if rule.floor > 0 and not at_random:
        open_arms = 0
        for flag in available:
            open_arms += flag
        at_random = rng.random() < rule.floor * open_arms
    if at_random:
        for arm in range(arms):
            scores[arm] = 0.0
    elif rule.kind == DRAW and len(learner.belief.var) == 1:
        _score_together(learner.belief, rule, y, arms, rng)
    else:
        _score_apart(learner.belief, rule, y, available, rng)
    return best(scores, available, rng)


@step
def best(scores: Array, available: Array, rng: np.random.Generator) -> int:
    """The available arm with the highest score, with ties broken at random."""
    top, winner, ties = -np.inf, 0, 0
    for arm in range(len(available)):
        if available[arm]:
            if scores[arm] > top:
                top, winner, ties = scores[arm], arm, 1
            elif scores[arm] == top:
                ties += 1
    if ties > 1:
        skip = int(rng.random() * ties)
        while skip:
            winner += 1
            skip -= available[winner] and scores[winner] == top
    return winner


@step
def _score_together(
    belief: Belief, rule: Rule, y: Array, arms: int, rng: np.random.Generator
) -> None:
    """With a shared parameter the scores are correlated, so draw one whole η̃: equation (6)."""
    drawn, size, dof = rule.work[1], y.shape[1], belief.dof[0]
    variance = belief.var[0] * (dof / rng.chisquare(dof) if dof < np.inf else 1.0)
    for i in range(size):
        drawn[i] = belief.mean[0, i]
    for j in range(size):
        z = rule.explore * np.sqrt(variance) * rng.standard_normal()
        for i in range(max(j, belief.reach) + 1):
            drawn[i] += z * belief.factor[0, j, i]
    for arm in range(arms):
        rule.work[0, arm] = dot(drawn, y[min(arm, len(y) - 1)], size)


@step
def _score_apart(
    belief: Belief, rule: Rule, y: Array, available: Array, rng: np.random.Generator
) -> None:
    """Score each arm as mean + z ‖F y‖, which is how yᵀη̃ is distributed.

    ‖F y‖ is the costly part. Cheap bounds on it leave each score in an interval, and it is
    computed only where the intervals do not settle the winner. Losers keep their lower bound.
    """
    low, high, mean, z = rule.work[0], rule.work[1], rule.work[2], rule.work[3]
    blocks, size = belief.mean.shape
    bar, leader = -np.inf, 0
    for arm in range(len(available)):
        high[arm] = -np.inf
        if available[arm]:
            block, view = min(arm, blocks - 1), min(arm, len(y) - 1)
            centre, most = 0.0, 0.0
            for i in range(size):
                centre += belief.mean[block, i] * y[view, i]
                most += belief.bound[block, i] * y[view, i] * y[view, i]
            mean[arm], z[arm] = centre, rule.explore * np.sqrt(belief.var[block])
            if rule.kind == DRAW:
                dof = belief.dof[block]
                z[arm] *= rng.standard_t(dof) if dof < np.inf else rng.standard_normal()
            most = z[arm] * np.sqrt(most)
            low[arm], high[arm] = centre + min(most, 0.0), centre + max(most, 0.0)
            bar = max(bar, low[arm])
            if high[arm] > high[leader]:
                leader = arm
    rivals = 0
    for arm in range(len(available)):
        rivals += high[arm] >= bar
    if rivals > 1:
        # The likeliest winner goes first, as its exact score tends to rule the others out.
        for turn in range(-1, len(available)):
            arm = leader if turn < 0 else turn
            if high[arm] >= bar and low[arm] < high[arm]:
                factor, view = belief.factor[min(arm, blocks - 1)], min(arm, len(y) - 1)
                length = np.sqrt(project(factor, belief.reach, y[view], belief.work[0]))
                low[arm] = high[arm] = mean[arm] + z[arm] * length
                bar = max(bar, low[arm])
