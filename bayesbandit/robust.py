"""Centres and scales that a few wild rows cannot move."""

from typing import Any

import numpy as np

from bayesbandit.compiled import ordered, step
from bayesbandit.validate import Array

CLIP_QUANTILE = 0.95  # so that up to one row in twenty may be wild
RARE = 0.2  # Rewards that differ from the commonest are events, if at most this share do.
_MULTIPLIER, _MODULUS = 48271, 2**31 - 1  # Park and Miller's minimal random number generator


@ordered
def spreads(rows: Array, centred: bool) -> tuple[Array, Array, Array]:
    """Each column's centre, scale, and the share of its values that differ from the centre.

    The centre is the median if `centred`, and otherwise 0. The scale is the root mean square
    distance from it, with the largest 5% of the non-zero distances clipped. Unlike the median
    absolute deviation, this also suits indicators and columns that are mostly zero.
    """
    count, width = rows.shape
    centre, scale, share = np.zeros(width), np.zeros(width), np.zeros(width)
    work = np.empty(count)
    for j in range(width if count else 0):
        if centred:
            for i in range(count):
                work[i] = rows[i, j]
            centre[j] = _select(work, count, count // 2)
            if count % 2 == 0:
                below = work[0]
                for i in range(count // 2):
                    below = max(below, work[i])
                centre[j] = (centre[j] + below) / 2
        moved: Any = np.int64(0)  # A plain 0 would have `_select` compiled a second time.
        for i in range(count):
            work[moved] = abs(rows[i, j] - centre[j])
            moved += work[moved] > 0
        if moved:
            limit = _select(work, moved, int(CLIP_QUANTILE * (moved - 1)))
            total = 0.0
            for i in range(moved):
                total += (min(work[i], limit) / limit) ** 2
            scale[j], share[j] = limit * np.sqrt(total / count), moved / count
    return centre, scale, share


@step
def _select(values: Array, count: int, rank: int) -> float:
    """Partition `values[:count]` around the value of the given rank, and return it.

    Numba's `np.partition` copies its input, takes seconds to compile, and branches on every
    comparison, which made it the largest cost of re-scaling.
    """
    low, high, state = 0, count, 1
    while True:
        state = state * _MULTIPLIER % _MODULUS  # Scattered pivots: sorted input is no slower.
        pivot = values[low + state % (high - low)]
        split = low
        for i in range(low, high):
            value = values[i]
            values[i], values[split] = values[split], value
            split += value < pivot
        if rank < split:
            high = split
        elif split > low:
            low = split
        else:  # The pivot is the least value: set its ties aside.
            for i in range(low, high):
                value = values[i]
                values[i], values[split] = values[split], value
                split += value <= pivot
            if rank < split:
                return pivot
            low = split


def rare_events(reward: Array) -> Array | None:
    """Which rewards differ from the commonest, if those are rare."""
    events = reward != np.quantile(reward, 0.5, method="lower")
    return events if events.mean() <= RARE else None
