"""The prior of one part's coefficients, scaled to the rows as the conjugate belief's is."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesbandit.logs.schema import Rows
from bayesbandit.logs.terms import basis
from bayesbandit.logs.terms.expansion import Expansion
from bayesbandit.logs.terms.formula import Term
from bayesbandit.online.beliefs.normal.model import column_spreads, conjugate_solution
from bayesbandit.online.beliefs.normal.scaling import SIGNAL
from bayesbandit.online.beliefs.prior import LINK_UNIT, FixedPrior, Prior
from bayesbandit.validate import Array

LEVEL, SLOPES, PRODUCTS = range(3)  # groups with one prior variance. Each spline is another.


class Shape(NamedTuple):
    """Coefficients are unit · z @ factor beside their mean, for independent z of variance about 1.
    With a fixed prior the unit is 1."""

    factor: Array  # (column, column)
    group: Array  # (column,)
    level: Array  # (column,): the coefficients of a predictor that is always 1; or 0, if none are


def shape_of(rows: Rows, columns: Array, expansion: Expansion, prior: Prior, linear: bool) -> Shape:
    """`columns` are the played rows'. `linear` says that the link is the identity."""
    size, intercept = columns.shape[1], expansion.intercept
    group, level = np.full(size, SLOPES), np.zeros(size)
    if intercept >= 0:
        group[intercept], level[intercept] = LEVEL, 1 / columns[0, intercept] if len(columns) else 1
    if isinstance(prior, FixedPrior):
        return Shape(
            prior.arrays(max(len(np.atleast_2d(prior.mean)), 1), size, intercept).factor,
            group,
            level,
        )
    if prior.sensor:
        solution = conjugate_solution(rows, replace(prior, learn=None))
        return Shape(solution.prior.factor / solution.spread[-1], group, level)

    centre, spread, share = column_spreads(columns, rows, intercept >= 0, intercept)
    if not linear:
        # A rare indicator has a small SD, but on these scales a huge effect is not likely.
        spread = np.maximum(spread, spread / np.sqrt(share.clip(1e-300)) / 2)
    spread = np.where(spread > 0, spread, np.where(centre != 0, np.abs(centre), 1))
    factor = np.diag(1 / spread)
    if expansion.formula is not None:
        _bends(factor, group, centre, spread, columns, expansion)
    slopes = group == SLOPES
    factor[slopes] *= np.sqrt(min(1, SIGNAL / max(slopes.sum(), 1)))
    if intercept >= 0:
        # Each effect is 0 at the columns' centres, so shifting them changes nothing.
        factor[:, intercept] = 0
        factor[:, intercept] = ((group == LEVEL) - factor @ centre) * level[intercept]
    return Shape(factor, group, level)


def _bends(
    factor: Array, group: Array, centre: Array, spread: Array, columns: Array, expansion: Expansion
) -> None:
    """Give splines, categories and products their rows of `factor`, and their groups.

    The prior of a product is on that of its centred factors, (a − ā)(b − b̄) = ab − b̄a − āb + āb̄,
    as far as the formula has those other columns. So it adds no slope of its own.
    """
    keys = [tuple(sorted(filter(None, row))) for row in expansion.basis.columns.tolist()]
    place = {key: at for at, key in enumerate(keys)}
    groups: dict[Term, int] = {}
    means = columns.mean(0) if len(columns) and expansion.intercept >= 0 else 0 * centre
    for at, (key, term) in enumerate(zip(keys, expansion.terms, strict=True)):
        local = tuple(each for each in term if each.kind >= basis.SPLINE)
        if len(key) < 2 and not local:
            continue
        numbers = [
            value
            for value, each in zip(expansion.basis.columns[at], term, strict=False)
            if each.kind < basis.SPLINE
        ]
        group[at] = groups.setdefault(term, PRODUCTS + 1 + len(groups)) if local else PRODUCTS
        centre[at] = means[at]
        known = [place[(value,)] for value in numbers if (value,) in place]
        if len(known) < len(numbers):
            continue
        if (without := place.get(tuple(v for v in key if v not in numbers))) is not None:
            centre[at] = centre[known].prod() * (means[without] if local else 1)
        factor[at, at] = 0
        for count in range(len(numbers) + 1):
            for dropped in itertools.combinations(range(len(numbers)), count):
                rest = list(key)
                for i in dropped:
                    rest.remove(numbers[i])
                if (other := place.get(tuple(rest))) is not None:
                    factor[at, other] += math.prod(-centre[known[i]] for i in dropped)
        factor[at] /= spread[known].prod()
    factor[group == PRODUCTS] /= np.sqrt(max(np.sum(group == PRODUCTS), 1))


def mean_and_unit(
    shape: Shape, prior: Prior, blocks: int, typical: float, spread: float | None
) -> tuple[Array, float]:
    """(block, column), and the size of a large effect: the rewards' `spread`, or that of a link."""
    if isinstance(prior, FixedPrior):
        return prior.arrays(blocks, len(shape.level), -1).mean, 1.0
    return np.tile(typical * shape.level, (blocks, 1)), LINK_UNIT if spread is None else spread
