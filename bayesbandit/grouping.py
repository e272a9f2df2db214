"""Split rows into groups, and find the group of an arm."""

from typing import Any

import numpy as np
import pandas as pd
from numba.extending import register_jitable
from scipy import sparse

from bayesbandit.validate import Array


@register_jitable
def entry(arm: Any, length: int) -> Any:
    """Where an arm's entry is, on an axis that has one for each arm or a single one for all."""
    return arm * (length > 1)


def chunks(rows: int, size: int) -> list[slice]:
    """Consecutive slices that cover `rows` rows."""
    return [slice(first, min(first + size, rows)) for first in range(0, rows, size)]


def members_by_block(block: Array, blocks: int) -> list[Array]:
    """The rows of each block."""
    ends = np.bincount(block, minlength=blocks).cumsum()
    return np.split(np.argsort(block, kind="stable"), ends[:-1])


def summing(group: Array) -> sparse.csr_array:
    """The matrix (group, row) that adds up each group's rows. Groups go by first appearance."""
    codes, labels = pd.factorize(group)
    entries = np.ones(len(codes)), (codes, np.arange(len(codes)))
    return sparse.csr_array(entries, (len(labels), len(codes)))
