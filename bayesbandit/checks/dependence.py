"""Whether a unit's rounds are alike. Both the closed form and the reference ignore that."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from bayesbandit.checks import thresholds
from bayesbandit.grouping import entry, members_by_block
from bayesbandit.logs.schema import Rows
from bayesbandit.validate import Array

RANK_TOLERANCE = 1e-9  # for features of unit length


class Clustering(NamedTuple):
    """For each arm's coefficients and then its mean reward: (arm, feature + 1)."""

    inflation: Array  # the SD with whole units resampled, over that with single rounds
    shown: Array  # whether that is above 1 beyond doubt
    units: int


def clustering(rows: Rows, blocks: int) -> Clustering | None:
    """None unless units come back.

    Least squares errs by Σ u, with u = (YᵀY)⁻¹ y e for a round's residual e. Its variance is
    V₁ = Σ u² for independent rounds, and V = Σ_units (Σ u)² otherwise (Liang and Zeger 1986,
    Biometrika 73:13). Under independence V has mean V₁ and variance 2 Σ_units ((Σ u²)² − Σ u⁴),
    so V / V₁ is about χ²(ν) / ν with ν = 2 V₁² over that (Satterthwaite 1946).
    """
    if rows.unit is None:
        return None
    unit, labels = pd.factorize(rows.unit)
    alone = np.isin(unit, np.flatnonzero(labels == ""))  # rounds that an agent logged with none
    unit[alone] = len(labels) + np.arange(alone.sum())
    if np.bincount(unit).max() == 1:
        return None
    shape = blocks, len(rows.features) + 1
    inflation, p_value = np.ones(shape), np.ones(shape)
    for block, members in enumerate(members_by_block(entry(rows.action, blocks), blocks)):
        group = pd.factorize(unit[members])[0]
        if len(members) < len(rows.features) + thresholds.SPARE_ROWS or not (count := group.max()):
            continue
        by_unit = sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))))
        u = _influence(rows.take(members))
        squares = by_unit @ u**2
        apart, together = squares.sum(0), ((by_unit @ u) ** 2).sum(0) * (count + 1) / count
        with np.errstate(divide="ignore", invalid="ignore"):
            dof = apart**2 / (squares**2 - by_unit @ u**4).sum(0).clip(0)
            ratio = np.nan_to_num(together / apart, nan=1)
            inflation[block], p_value[block] = np.sqrt(ratio), special.chdtrc(dof, dof * ratio)
    arm = entry(np.arange(len(rows.arms)), blocks)
    shown = p_value < thresholds.TEST_LEVEL / p_value.size
    return Clustering(inflation[arm], shown[arm], len(np.unique(unit)))


def _influence(rows: Rows) -> Array:
    """(round, feature + 1): u for each coefficient and for the mean reward, on any scale."""
    root_weight = np.sqrt(rows.weights)
    y, r = rows.chosen * root_weight[:, None], rows.reward * root_weight
    y /= np.linalg.norm(y, axis=0).clip(np.finfo(float).tiny)
    inverse = np.linalg.pinv(y, rtol=RANK_TOLERANCE).T
    residual = r - y @ (r @ inverse)
    u = np.column_stack([inverse, inverse @ (root_weight @ y)]) * residual[:, None]
    return u / np.abs(u).max(0).clip(np.finfo(float).tiny)
