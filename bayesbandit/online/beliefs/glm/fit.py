"""Solve a belief on some rows. A learner's refits and `posterior` both come here."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesbandit.grouping import entry
from bayesbandit.logs.schema import Rows
from bayesbandit.logs.terms.expansion import Expansion
from bayesbandit.online.beliefs.glm import priors
from bayesbandit.online.beliefs.glm.families import (
    AMOUNT,
    COUNT,
    FAMILIES,
    LINEAR,
    outcome,
    typical,
)
from bayesbandit.online.beliefs.glm.part import Dispersion, Part
from bayesbandit.online.beliefs.glm.pooling import Learning
from bayesbandit.online.beliefs.glm.robust import Guards, fit_robustly, no_guards
from bayesbandit.online.beliefs.normal.model import column_spreads
from bayesbandit.online.beliefs.normal.scaling import NOISE_WEIGHT
from bayesbandit.online.beliefs.prior import FixedPrior
from bayesbandit.validate import Array

if TYPE_CHECKING:
    from bayesbandit.online.beliefs.belief import Belief

# The squared coefficient of variation that counts and amounts are guessed to have. Arms are usually
# alike in it, and it takes many rows to measure.
SPREAD = Dispersion(0.5, NOISE_WEIGHT, 15)


class FittedPart(NamedTuple):
    """One part, with all that is known of its rows."""

    part: Part
    rows: Array  # (row of the part,): its position among the given rows
    mean: Array  # (block, column)
    root: Array  # (block, column, column): of the covariance
    narrow_root: (
        Array  # the same, had its rows been taken as independent and its variances as right
    )


class Fit(NamedTuple):
    """The coefficients are on the columns of `expansion`."""

    expansion: Expansion
    parts: list[FittedPart]
    guards: Guards


def fit(
    belief: "Belief", rows: Rows, blocks: int, unit: Array | None, start: Array | None = None
) -> Fit:
    """`unit` numbers the rows' units, if they are to have effects. `start` (row, part) may give the
    predictors to search from."""
    family, prior = FAMILIES[belief.family], belief.prior
    expansion = Expansion.fitted(belief.terms, rows)
    columns, centred = expansion(rows.chosen), expansion.intercept >= 0
    shape = priors.shape_of(rows, columns, expansion, prior, family.link == "identity")
    pooled = blocks > 1 and (
        belief.pooling == "partial" or (not belief.pooling and bool(prior.learn))
    )
    # Few events leave slopes to their prior, so under a link its size is learned unless told not
    # to.
    learns = (
        family.link != "identity" and not isinstance(prior, FixedPrior)
        if prior.learn is None
        else prior.learn
    )
    learning = Learning(shape.group, learns, pooled)
    block = entry(rows.action, blocks)
    order, parts, guards = (
        np.argsort(block, kind="stable"),
        [],
        no_guards(blocks, len(rows.features)),
    )
    for index, kind in enumerate(family.parts):
        own = order[rows.reward[order] > 0] if kind == AMOUNT else order
        target, weight, spread = outcome(kind, rows.reward[own]), rows.weights[own], None
        if kind == LINEAR:
            (level,), (spread,), (share,) = column_spreads(rows.reward[:, None], rows, centred, -1)
            spread = spread or abs(level) or 1.0
            noise = _linear_noise(belief, spread, share)
        else:
            level, noise = typical(kind, target, weight), SPREAD
        mean, size = priors.mean_and_unit(shape, prior, blocks, level, spread)
        factor, chosen = size * shape.factor, columns[own]
        offset = (
            np.vecdot(chosen, mean[block[own]])
            if isinstance(prior, FixedPrior)
            else chosen @ mean[0]
        )
        begin = offset if start is None or family.robust else start[own, index]
        if start is None and kind in (COUNT, AMOUNT):
            begin = np.log((target + np.exp(level)) / 2)
        part = Part(
            kind,
            chosen @ factor.T,
            offset,
            target,
            weight,
            block[own],
            blocks,
            learning,
            noise,
            begin,
        )
        if family.robust:
            centre, scale, share = column_spreads(rows.chosen, rows, True, rows.intercept)
            scale = np.where(scale > 0, scale / np.sqrt(share.clip(1e-300)), np.inf)
            guards = fit_robustly(part, rows.chosen[own], centre, scale, spread or 1.0)
        else:
            part.fit()
        root = narrow_root = _root(part, factor)
        if unit is not None:
            part.allow_for_units(unit[own], rows.action[own])
        if family.robust or unit is not None:
            part.widen()
            root = _root(part, factor)
        part.centre_on_mean()
        parts.append(FittedPart(part, own, mean + part.solution.mean @ factor, root, narrow_root))
    return Fit(expansion, parts, guards)


def _root(part: Part, factor: Array) -> Array:
    cov = part.solution.cov
    try:
        return np.linalg.cholesky(cov, upper=True) @ factor
    except np.linalg.LinAlgError:  # Rows that are nearly exact leave it singular but for rounding.
        values, vectors = np.linalg.eigh(cov)
        return (vectors * np.sqrt(values.clip(0))[:, None]).mT @ factor


def _linear_noise(belief: "Belief", spread: float, share: float) -> Dispersion:
    """As in the conjugate belief: half the rewards' variance, worth three that are not the
    usual."""
    if isinstance(prior := belief.prior, FixedPrior):
        return Dispersion(prior.noise_sd**2, prior.noise_dof or np.inf, NOISE_WEIGHT)
    worth = NOISE_WEIGHT / share if share else NOISE_WEIGHT
    return Dispersion((1 - share / 2) * spread**2, worth, worth)
