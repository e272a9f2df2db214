"""Split rows into groups."""

import numpy as np

from bayesbandit.validate import Array


def chunks(rows: int, size: int) -> list[slice]:
    """Consecutive slices that cover `rows` rows."""
    return [slice(first, min(first + size, rows)) for first in range(0, rows, size)]


def members_by_block(block: Array, blocks: int) -> list[Array]:
    """The rows of each block."""
    ends = np.bincount(block, minlength=blocks).cumsum()
    return np.split(np.argsort(block, kind="stable"), ends[:-1])
