"""Rounds with equal features, rows that are copies of others, and rows that were sorted."""

import numpy as np
import pandas as pd

from bayesbandit.logs.schema import Rows
from bayesbandit.validate import Array

LEAST_REPEATED = 0.05  # the share of rounds that repeat an earlier one, below which none matters
FEWEST_DISTINCT = 12  # rows. That each occurs an even number of times has a chance of 2⁻¹².
MOST_COPIES = 20  # A reward that occurs more often is a price or a level.
ISOLATED = 20  # times the rewards' resolution: from so far apart, chance makes few ties
EXACT_COPIES = 0.95  # of the rounds with equal features, for those to be called copies


def projection(rows: Rows) -> Array:
    """(round,): one number for the played arm's observation, equal where the observations are."""
    mix = np.random.default_rng(0).random(len(rows.features))
    return np.vecdot(rows.chosen, mix / np.abs(rows.chosen).max(0).clip(1e-200))


def equal_features(rows: Rows) -> Array | None:
    """(round,): a number from 0 for each distinct observation, unless hardly any repeats."""
    return _if_repeated(pd.factorize(projection(rows))[0])


def copied_rows(rows: Rows, vector: Array) -> Array | None:
    """(round,): a number from 0 that copies share, if there are any. `vector` is what
    `equal_features` gives."""
    vectors = vector.max() + 1
    cell = pd.factorize(vector * len(rows.arms) + rows.action)[0]
    values, value = np.unique(rows.reward, return_inverse=True)
    same = pd.factorize(cell * len(values) + value)[0]
    # Where features nearly name a row, and such rows agree in all else too, they are copies.
    exact = len(rows) - same.max() - 1 >= EXACT_COPIES * (len(rows) - vectors)
    named = exact and vectors * MOST_COPIES > len(rows)
    return _if_repeated(same if named else _copies(same, values, value))


def sorted_within_arms(action: Array, values: Array) -> bool:
    """Whether every arm's `values` are in order, and not all equal."""
    steps = np.diff(values[order := np.argsort(action, kind="stable")])
    steps = steps[np.diff(action[order]) == 0]
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


def _if_repeated(group: Array) -> Array | None:
    return group if group.max() + 1 <= (1 - LEAST_REPEATED) * len(group) else None


def _copies(same: Array, values: Array, value: Array) -> Array:
    """Groups of rows that are the `same` by more than chance, where features alone repeat anyway.

    Either every row occurs a multiple of times, or a reward is tied although it is far from all
    others and occurs in no other kind of row.
    """
    count, rows = np.bincount(same), np.arange(len(same))
    if len(count) >= FEWEST_DISTINCT and (times := np.gcd.reduce(count)) > 1:
        rows[np.argsort(same, kind="stable")] = rows // times
        return rows
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    isolated = np.minimum(gaps[1:], gaps[:-1]) > ISOLATED * gaps.min()
    copied = isolated[value] & (np.bincount(value)[value] == count[same])
    return pd.factorize(np.where(copied & (count[same] <= MOST_COPIES), -1 - same, rows))[0]
