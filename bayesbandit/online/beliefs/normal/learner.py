"""A belief that learns row by row, and re-scales its prior whenever the row count doubles."""

from typing import Any, NamedTuple

import numpy as np

from bayesbandit.compiled import aligned_zeros, kernel, step
from bayesbandit.online.beliefs.gaussian import Belief, new_belief, observe, tighten
from bayesbandit.online.beliefs.normal.scaling import FIXED, Start, rebuild, scale_prior
from bayesbandit.online.beliefs.prior import Prior
from bayesbandit.online.beliefs.statistics import Evidence, enqueue, flush, new_evidence
from bayesbandit.robust import spreads
from bayesbandit.validate import Array

# Scales come from evenly thinned rows, so memory is bounded. Rewards get a larger sample, because
# a click can be one row in a thousand. Both are powers of two.
FEATURE_SAMPLE, REWARD_SAMPLE = 128, 4096
SEEN, CONSTANT = 0, 1


class Sample(NamedTuple):
    """What the prior's scales are read from."""

    y: Array  # (FEATURE_SAMPLE, feature)
    reward: Array  # (REWARD_SAMPLE, 1)
    centre: Array  # (feature + 1,), the reward last
    constant: Array  # (feature + 1,): whether the column has never left its centre
    tally: Array  # the rows seen, and the columns that are still constant


class Learner(NamedTuple):
    """All that a policy remembers."""

    belief: Belief
    evidence: Evidence
    start: Start
    sample: Sample
    rebuilds: bool  # whether `refresh` may be called again, which needs the evidence kept


def new_learner(
    prior: Prior, blocks: int, features: int, intercept: bool, rebuilds: bool = False
) -> Learner:
    """A learner that has seen nothing. Any intercept is the first feature."""
    start = prior.start(blocks, features, 0 if intercept else -1)
    constant = np.full(features + 1, start.mode != FIXED)
    constant[0] &= not intercept
    sample = Sample(
        np.zeros((FEATURE_SAMPLE, features)),
        np.zeros((REWARD_SAMPLE, 1)),
        np.zeros(features + 1),
        constant,
        np.array([0, constant.sum()], np.int64),
    )
    belief = new_belief(blocks, features, start.intercept)
    rebuilds = rebuilds or start.mode != FIXED
    learner = Learner(belief, new_evidence(blocks, features), start, sample, rebuilds)
    refresh(learner)
    return learner


def with_another_block(learner: Learner) -> Learner:
    """A copy in which the last block appears twice."""

    def extend[T: Any](part: T, *names: str) -> T:
        longer = {}
        for name in names:
            old = getattr(part, name)
            longer[name] = aligned_zeros(len(old) + 1, *old.shape[1:]).view(old.dtype)
            longer[name][:-1], longer[name][-1] = old, old[-1]
        return part._replace(**longer)

    return learner._replace(
        belief=extend(learner.belief, "mean", "factor", "var", "dof", "bound"),
        evidence=extend(learner.evidence, *Evidence._fields),
        start=extend(learner.start, "mean", "stretch", "noise_sd", "noise_var"),
    )


@step
def learn(learner: Learner, arm: int, y: Array, reward: float, weight: float) -> bool:
    """Take in one reward. Returns whether `upkeep` is due before anything else."""
    belief, evidence, start, sample, _ = learner
    block = min(arm, len(belief.var) - 1)
    observe(belief, block, y, reward, weight)
    full = learner.rebuilds and enqueue(evidence, block, y, reward, weight)
    seen = sample.tally[SEEN]
    sample.tally[SEEN] += 1
    if start.mode != FIXED:
        slot = _slot(sample.y, seen)
        for j in range(len(y) if slot >= 0 else 0):
            sample.y[slot, j] = y[j]
        slot = _slot(sample.reward, seen)
        if slot >= 0:
            sample.reward[slot, 0] = reward
    # With an intercept, the first row only sets the centres.
    if sample.tally[CONSTANT] and (seen or start.intercept < 0):
        for j in range(len(y) + 1):
            if sample.constant[j] and (y[j] if j < len(y) else reward) != sample.centre[j]:
                sample.constant[j], full = False, True
    return full or seen & (seen + 1) == 0


@kernel
def upkeep(learner: Learner) -> None:
    """Do what `learn` left: empty a full queue, and re-scale if the count or a scale is new."""
    evidence, sample = learner.evidence, learner.sample
    for block in range(len(evidence.queued)):
        if evidence.queued[block] == evidence.queue.shape[2]:
            flush(evidence, block)
    seen, constant = sample.tally[SEEN], 0
    for flag in sample.constant:
        constant += flag
    if seen & (seen - 1) == 0 or constant < sample.tally[CONSTANT]:
        sample.tally[CONSTANT] = constant
        if learner.start.mode == FIXED:
            tighten(learner.belief)
        else:
            refresh(learner)


@kernel
def refresh(learner: Learner) -> None:
    """Rebuild the belief from the evidence, under a prior scaled to the rows so far."""
    belief, evidence, start, sample, _ = learner
    blocks, size = belief.mean.shape
    for block in range(blocks):
        flush(evidence, block)
    if start.mode != FIXED:
        seen, centred = sample.tally[SEEN], start.intercept >= 0
        centres, scales, _ = spreads(sample.y[: _kept(sample.y, seen)], centred)
        level, unit, share = spreads(sample.reward[: _kept(sample.reward, seen)], centred)
        spread = np.empty(size + 1)
        for j in range(size + 1):
            sample.centre[j] = centres[j] if j < size else level[0]
            spread[j] = scales[j] if j < size else unit[0]
            if spread[j] == 0 and not sample.constant[j] and j != start.intercept:
                spread[j] = _root_mean_square(evidence, j, sample.centre[j])
        scale_prior(start, evidence, sample.centre, spread, max(share[0], 1 / max(seen, 1)))
    rebuild(belief, start, evidence)
    tighten(belief)


@step
def unscaled(sample: Sample, y: Array, available: Array) -> bool:
    """Whether scoring the observations `y` would need a scale that no row has shown yet."""
    if sample.tally[CONSTANT] == 0:
        return False
    for j in range(y.shape[1]):
        if sample.constant[j]:
            for view in range(len(y)):
                if y[view, j] != sample.centre[j] and (len(y) == 1 or available[view]):
                    return True
    return bool(sample.constant[y.shape[1]])


@step
def _root_mean_square(evidence: Evidence, column: int, centre: float) -> float:
    """The spread of a column that varies too rarely for the sample to have caught it."""
    squares, count = 0.0, 0.0
    for block in range(len(evidence.pulls)):
        count += evidence.pulls[block]
        for row in evidence.data[block]:
            squares += (row[column] - centre * row[0]) ** 2
    return np.sqrt(squares / count) if count else 0.0


@step
def _stride(sample: Array, seen: int) -> int:
    stride = 1
    while seen > stride * len(sample):
        stride *= 2
    return stride


@step
def _kept(sample: Array, seen: int) -> int:
    return -(-seen // _stride(sample, seen))


@step
def _slot(sample: Array, index: int) -> int:
    """Where row number `index` goes, or -1. A full sample first drops every other row."""
    stride = _stride(sample, index + 1)
    if index & (stride - 1):
        return -1
    if stride > 1 and 2 * index == stride * len(sample):
        for i in range(len(sample) // 2):
            for j in range(sample.shape[1]):
                sample[i, j] = sample[2 * i, j]
    return index // stride
