"""Sufficient statistics that do not depend on the prior: the QR factor of each block's [y, r].

With rootᵀ root = Σ w [y, r]ᵀ[y, r], the last diagonal entry squared is least squares' residual sum
of squares.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from bayesbandit.compiled import aligned_zeros, dot, inner, kernel, step
from bayesbandit.grouping import entry
from bayesbandit.validate import Array

QUEUE = 64  # rows: enough to fill the vector registers, and few enough to stay in cache
# A column that adds less than 1e-11 of its length is a combination of earlier ones.
COLLINEAR = 1e-22
FORGOTTEN = 1e-30  # Fainter rows are dropped, before their squares underflow.


class Statistics(NamedTuple):
    """Rows wait in a queue, because folding many in at once is several times cheaper."""

    root: Array  # (block, feature + 1, feature + 1): upper triangular; redundant rows are zero
    pulls: Array  # (block,): the rows' total weight
    queue: Array  # (block, feature + 1, QUEUE)
    queued: Array  # (block,)


def new_statistics(blocks: int, features: int) -> Statistics:
    """The statistics of no rows."""
    return Statistics(
        np.zeros((blocks, features + 1, features + 1)),
        aligned_zeros(blocks),
        aligned_zeros(blocks, features + 1, QUEUE),
        aligned_zeros(blocks, dtype=np.int64),
    )


@inner
def flush(statistics: Statistics, block: int) -> None:
    """Fold a block's queue into its `root`, by Householder reflections."""
    root, rows, size = statistics.root[block], statistics.queue[block], statistics.root.shape[1]
    if statistics.queued[block] == 0:
        return
    # Loops of constant length unroll completely, so pad the queue with zeros.
    for j in range(size):
        for i in range(statistics.queued[block], QUEUE):
            rows[j, i] = 0.0
    statistics.queued[block] = 0
    # Two reflections share each pass over the later columns, as memory is what limits the speed.
    first, second = np.empty(QUEUE), np.zeros(QUEUE)
    for j in range(0, size, 2):
        head_first, rate_first = _reflection(root, j, rows[j], first)
        if j + 1 == size:
            break
        amount = _reflect(root[j], j + 1, head_first, rate_first, dot(first, rows[j + 1], QUEUE))
        for i in range(QUEUE):
            rows[j + 1, i] -= amount * first[i]
        head_second, rate_second = _reflection(root, j + 1, rows[j + 1], second)
        overlap = dot(first, second, QUEUE)
        for k in range(j + 2, size):
            a = b = 0.0
            for i in range(QUEUE):
                a += first[i] * rows[k, i]
                b += second[i] * rows[k, i]
            a = _reflect(root[j], k, head_first, rate_first, a)
            b = _reflect(root[j + 1], k, head_second, rate_second, b - a * overlap)
            for i in range(QUEUE):
                rows[k, i] -= a * first[i] + b * second[i]


@step
def _reflection(root: Array, j: int, column: Array, pivot: Array) -> tuple[float, float]:
    """Fold `column` into root[j, j], and keep it in `pivot`. Returns the reflection's first entry
    and its rate, which is 0 if the column adds nothing."""
    for i in range(QUEUE):
        pivot[i] = column[i]
    top, length, explained = root[j, j], dot(pivot, pivot, QUEUE), 0.0
    for i in range(j if top == 0 else 0):
        explained += root[i, j] ** 2
    if length <= COLLINEAR * explained:
        return 0.0, 0.0
    root[j, j] = np.sqrt(top * top + length)
    return top + root[j, j], 1 / (root[j, j] * (top + root[j, j]))


@step
def _reflect(row: Array, k: int, head: float, rate: float, product: float) -> float:
    """Reflect row[k]. Returns how much of the pivot to take from the queue's column k."""
    amount = (head * row[k] + product) * rate
    if rate:
        row[k] = head * amount - row[k]
    return amount


@step
def enqueue(statistics: Statistics, block: int, y: Array, reward: float, weight: float) -> bool:
    """Queue one row. Returns whether the block's queue is now full, and needs `flush`."""
    slot, scale = statistics.queued[block], np.sqrt(weight)
    for j in range(len(y)):
        statistics.queue[block, j, slot] = scale * y[j]
    statistics.queue[block, len(y), slot] = scale * reward
    statistics.queued[block] += 1
    statistics.pulls[block] += weight
    return slot + 1 == QUEUE


@kernel
def gather(statistics: Statistics, y: Array, action: Array, reward: Array, weight: Array) -> None:
    """Add a batch of rows, and flush."""
    blocks = len(statistics.pulls)
    for t in range(len(action)):
        block = entry(action[t], blocks)
        if enqueue(statistics, block, y[t], reward[t], weight[t]):
            flush(statistics, block)
    for block in range(blocks):
        flush(statistics, block)


@register_jitable
def rank(root: Array) -> int:
    """The number of independent features among a block's rows."""
    total = 0
    for j in range(len(root) - 1):
        total += root[j, j] != 0
    return total


@step
def fade(statistics: Statistics, block: int, rate: float) -> None:
    """Multiply the weight of a block's flushed rows by `rate`."""
    rate = rate if statistics.pulls[block] > FORGOTTEN else 0.0
    statistics.pulls[block] *= rate
    for row in statistics.root[block]:
        for j in range(len(row)):
            row[j] *= np.sqrt(rate)
