"""Sufficient statistics that do not depend on the prior: the QR factor of each block's [y, r]."""

from typing import NamedTuple

import numpy as np

from bayesbandit.compiled import aligned_zeros, dot, kernel, step
from bayesbandit.validate import Array

QUEUE = 64
# A column that adds less than 1e-11 of its length is a combination of earlier ones.
COLLINEAR = 1e-22


class Evidence(NamedTuple):
    """Rows wait in a queue, because folding many in at once is several times cheaper."""

    data: Array  # (block, feature + 1, feature + 1): upper triangular; redundant rows are zero
    pulls: Array  # (block,): the rows' total weight
    queue: Array  # (block, feature + 1, QUEUE)
    queued: Array  # (block,)


def new_evidence(blocks: int, features: int) -> Evidence:
    """The statistics of no rows."""
    return Evidence(
        np.zeros((blocks, features + 1, features + 1)),
        np.zeros(blocks),
        aligned_zeros(blocks, features + 1, QUEUE),
        np.zeros(blocks, np.int64),
    )


@kernel
def flush(evidence: Evidence, block: int) -> None:
    """Fold a block's queue into its `data`, by Householder reflections."""
    data, rows, size = evidence.data[block], evidence.queue[block], evidence.data.shape[1]
    if evidence.queued[block] == 0:
        return
    # Loops of constant length unroll completely, so pad the queue with zeros.
    for j in range(size):
        for i in range(evidence.queued[block], QUEUE):
            rows[j, i] = 0.0
    evidence.queued[block] = 0
    # Two reflections share each pass over the later columns, as memory is what limits the speed.
    one, two = np.empty(QUEUE), np.zeros(QUEUE)
    for j in range(0, size, 2):
        head_one, rate_one = _reflection(data, j, rows[j], one)
        if j + 1 == size:
            break
        amount = _reflect(data[j], j + 1, head_one, rate_one, dot(one, rows[j + 1], QUEUE))
        for i in range(QUEUE):
            rows[j + 1, i] -= amount * one[i]
        head_two, rate_two = _reflection(data, j + 1, rows[j + 1], two)
        overlap = dot(one, two, QUEUE)
        for k in range(j + 2, size):
            a = b = 0.0
            for i in range(QUEUE):
                a += one[i] * rows[k, i]
                b += two[i] * rows[k, i]
            a = _reflect(data[j], k, head_one, rate_one, a)
            b = _reflect(data[j + 1], k, head_two, rate_two, b - a * overlap)
            for i in range(QUEUE):
                rows[k, i] -= a * one[i] + b * two[i]


@step
def _reflection(data: Array, j: int, column: Array, pivot: Array) -> tuple[float, float]:
    """Fold `column` into data[j, j], and keep it in `pivot`. Returns the reflection's first entry
    and its rate, which is 0 if the column adds nothing."""
    for i in range(QUEUE):
        pivot[i] = column[i]
    top, length, explained = data[j, j], dot(pivot, pivot, QUEUE), 0.0
    for i in range(j if top == 0 else 0):
        explained += data[i, j] ** 2
    if length <= COLLINEAR * explained:
        return 0.0, 0.0
    data[j, j] = np.sqrt(top * top + length)
    return top + data[j, j], 1 / (data[j, j] * (top + data[j, j]))


@step
def _reflect(row: Array, k: int, head: float, rate: float, product: float) -> float:
    """Reflect row[k]. Returns how much of the pivot to take from the queue's column k."""
    amount = (head * row[k] + product) * rate
    if rate:
        row[k] = head * amount - row[k]
    return amount


@step
def enqueue(evidence: Evidence, block: int, y: Array, reward: float, weight: float) -> bool:
    """Queue one row. Returns whether the block's queue is now full, and needs `flush`."""
    slot, root = evidence.queued[block], np.sqrt(weight)
    for j in range(len(y)):
        evidence.queue[block, j, slot] = root * y[j]
    evidence.queue[block, len(y), slot] = root * reward
    evidence.queued[block] += 1
    evidence.pulls[block] += weight
    return slot + 1 == QUEUE


@kernel
def gather(evidence: Evidence, y: Array, action: Array, reward: Array, weight: Array) -> None:
    """Add a batch of rows, and flush."""
    blocks = len(evidence.pulls)
    for t in range(len(action)):
        block = min(action[t], blocks - 1)
        if enqueue(evidence, block, y[t], reward[t], weight[t]):
            flush(evidence, block)
    for block in range(blocks):
        flush(evidence, block)


@step
def rank(data: Array) -> int:
    """The number of independent features among a block's rows."""
    total = 0
    for j in range(len(data) - 1):
        total += data[j, j] != 0
    return total
