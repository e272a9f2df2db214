"""The rows from which a learner reads the scales of its prior, as they arrive."""

from typing import NamedTuple

import numpy as np

from bayesbandit.compiled import aligned_zeros, step
from bayesbandit.validate import Array

# Scales come from evenly thinned rows, so memory is bounded. Rewards get a larger sample, because
# a click can be one row in a thousand. Both are powers of two.
FEATURE_SAMPLE, REWARD_SAMPLE = 128, 4096
SEEN, CONSTANT = 0, 1  # positions in `tally`


class ScaleSample(NamedTuple):
    """Evenly thinned rows, and which columns have shown a scale."""

    y: Array  # (FEATURE_SAMPLE, feature)
    reward: Array  # (REWARD_SAMPLE, 1)
    centre: Array  # (feature + 1,), the reward last
    constant: Array  # (feature + 1,): whether the column has never left its centre
    tally: Array  # the rows seen, and the columns that are still constant
    unit_steps: bool  # whether a feature's step of exactly 1, as an indicator's, needs no scale


def new_sample(
    features: int, intercept: int, needed: bool, unit_steps: bool = False
) -> ScaleSample:
    """Of no rows. If scales are not `needed`, no column counts as lacking one."""
    constant = (np.arange(features + 1) != intercept) & needed
    tally = aligned_zeros(2, dtype=np.int64)
    tally[CONSTANT] = constant.sum()
    return ScaleSample(
        np.zeros((FEATURE_SAMPLE, features)),
        np.zeros((REWARD_SAMPLE, 1)),
        np.zeros(features + 1),
        constant,
        tally,
        unit_steps,
    )


@step
def _needs_scale(sample: ScaleSample, j: int, value: float) -> bool:
    """Whether feature j, which has been constant, needs one at this value."""
    distance = abs(value - sample.centre[j])
    return distance != 0 and not (sample.unit_steps and distance == 1)


@step
def add_row(sample: ScaleSample, y: Array, reward: float, centred: bool) -> bool:
    """Keep the next row if it is due. Returns whether a column has varied for the first time."""
    seen, varied = sample.tally[SEEN], False
    slot = _slot(sample.y, seen)
    for j in range(len(y) if slot >= 0 else 0):
        sample.y[slot, j] = y[j]
    slot = _slot(sample.reward, seen)
    if slot >= 0:
        sample.reward[slot, 0] = reward
    if sample.tally[CONSTANT] and (seen or not centred):  # A first row only sets the centres.
        for j in range(len(y) + 1):
            if sample.constant[j] and (
                _needs_scale(sample, j, y[j]) if j < len(y) else reward != sample.centre[j]
            ):
                sample.constant[j], varied = False, True
    return varied


@step
def unscaled(sample: ScaleSample, y: Array, available: Array) -> bool:
    """Whether scoring the observations `y` would need a scale that no row has shown yet."""
    if sample.tally[CONSTANT] == 0:
        return False
    for j in range(y.shape[1]):
        if sample.constant[j]:
            for view in range(len(y)):
                if _needs_scale(sample, j, y[view, j]) and (len(y) == 1 or available[view]):
                    return True
    return bool(sample.constant[y.shape[1]])


@step
def kept(rows: Array, seen: int) -> int:
    """How many of `rows` are filled."""
    return -(-seen // _stride(rows, seen))


@step
def _stride(rows: Array, seen: int) -> int:
    stride = 1
    while seen > stride * len(rows):
        stride *= 2
    return stride


@step
def _slot(rows: Array, index: int) -> int:
    """Where row number `index` goes, or -1. A full sample first drops every other row."""
    stride = _stride(rows, index + 1)
    if index & (stride - 1):
        return -1
    if stride > 1 and 2 * index == stride * len(rows):
        for i in range(len(rows) // 2):
            for j in range(rows.shape[1]):
                rows[i, j] = rows[2 * i, j]
    return index // stride
