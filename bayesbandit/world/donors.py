"""Rewards with a given mean, drawn from what a log's own rounds paid."""

from typing import NamedTuple

import numpy as np

from bayesbandit.compiled import kernel
from bayesbandit.validate import Array

# What a donor's value d is, and the reward that it gives for a mean m:
# a residual, m + scale × d; a ratio to the mean, m × d, which COUNT rounds at random; a reward, d.
RESIDUAL, RATIO, COUNT, REWARD = range(4)


class Donors(NamedTuple):
    """Each arm draws from a pool. A pool is cut into groups of rounds that had a like mean."""

    kind: int
    pool: Array  # (arm,)
    first_group: Array  # (pool + 1,)
    group_mean: Array  # (group,): rising within a pool
    first_donor: Array  # (group + 1,)
    donor: Array


@kernel
def pay(donors: Donors, mean: Array, scale: Array, rng: np.random.Generator) -> Array:
    """(round, arm): rewards whose expectation is exactly `mean`.

    A mean that lies between two groups' takes the upper with probability (m − lower) / (upper −
    lower). In each group residuals average 0, ratios 1, and rewards the group's mean.
    """
    reward, knots = np.empty(mean.shape), donors.group_mean
    for i in range(mean.shape[0]):
        for arm in range(mean.shape[1]):
            m, pool = mean[i, arm], donors.pool[arm]
            group, end = donors.first_group[pool], donors.first_group[pool + 1]
            left = end - group
            while left > 1:  # to the last group whose mean is at most m, or else the first
                half = left // 2
                group, left = group + half * (knots[group + half] <= m), left - half
            if group + 1 < end:
                group += rng.random() * (knots[group + 1] - knots[group]) < m - knots[group]
            at, size = donors.first_donor[group], donors.first_donor[group + 1]
            value = donors.donor[at + int(rng.random() * (size - at))]
            if donors.kind == RESIDUAL:
                value = m + scale[i, arm] * value
            elif donors.kind == RATIO:
                value *= m
            elif donors.kind == COUNT:
                value = np.floor(m * value + rng.random())
            reward[i, arm] = value
    return reward
