"""One block's rows, as the samplers of the reward given y pass over them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.validate import Array


class BlockRows(NamedTuple):
    """Each predictor is offset + design @ a, for coefficients a with standard normal priors."""

    design: dict[str, Array]  # by predictor: (row, term)
    offset: dict[str, Array]
    r: Array
    weight: Array  # A row stands for all the rounds that are identical to it.


def block_rows(pilot: Pilot, block: int) -> BlockRows:
    """With identical rounds merged, as most are where the features are categories."""
    problem, fits = pilot.problem, pilot.quadratics
    rows = problem.members[block]
    columns = np.column_stack([*(f.predictor.design[rows] for f in fits.values()), problem.r[rows]])
    # Equal rows have equal projections. The converse is checked.
    group = pd.factorize(np.vecdot(columns, np.random.default_rng(0).random(columns.shape[1])))[0]
    first = np.unique(group, return_index=True)[1]
    weight = problem.rows.weights[rows]
    if len(first) < len(rows) and np.array_equal(columns[first[group]], columns):
        rows, weight = rows[first], np.bincount(group, weight)
    raw = {name: fit.predictor.design[rows] for name, fit in fits.items()}
    return BlockRows(
        {name: raw[name] @ fit.basis[block].T for name, fit in fits.items()},
        {name: raw[name] @ fit.predictor.mean[block] for name, fit in fits.items()},
        problem.r[rows],
        weight,
    )
