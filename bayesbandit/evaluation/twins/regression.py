"""The smooth part of a twin's fit, whose posterior gives the replicates their errors."""

import itertools
from dataclasses import replace

import numpy as np

from bayesbandit.evaluation.twins.support import Support
from bayesbandit.links import LINKS
from bayesbandit.logs.schema import Rows
from bayesbandit.logs.terms.basis import SPLINE
from bayesbandit.logs.terms.expansion import SAMPLE
from bayesbandit.logs.terms.formula import SIZES
from bayesbandit.online.beliefs.belief import Belief
from bayesbandit.online.beliefs.gaussian import t_variance
from bayesbandit.online.beliefs.prior import Prior
from bayesbandit.robust import spreads
from bayesbandit.validate import Array
from bayesbandit.world.surface import Surface

# Splines, and then products, are added while each round stays cheap to draw, and the fit to solve.
MOST_COLUMNS, MOST_MATRIX_ENTRIES = 180, 4_000_000
WILD = 10.0  # robust SDs, at which a feature levels off


def standard_features(rows: Rows) -> Rows:
    """A constant, and each feature that varies in standard units, named x1, x2 and so on."""
    seen = _seen(rows)
    centre, scale, share = spreads(seen, True)
    varies = np.flatnonzero(scale > 0)
    y = (rows.y[..., varies] - centre[varies]) / (scale[varies] / np.sqrt(share[varies]))
    y = np.concatenate([np.ones((*y.shape[:2], 1)), y.clip(-WILD, WILD)], axis=-1)
    names = np.array([f"x{j}" for j in range(y.shape[-1])])
    return replace(rows, y=y, features=names, stated_intercept=0)


def terms_for(rows: Rows) -> tuple[str, int]:
    """The formula for `standard_features`, and its number of columns."""
    names, seen = rows.features[1:].tolist(), _seen(rows)[:, 1:]
    bends = [f"s({n})" for n, x in zip(names, seen.T, strict=True) if len(np.unique(x)) > 2]
    blocks, terms, columns = 1 if rows.shared else len(rows.arms), ["1", "."], 1 + len(names)
    pairs = [
        f"{a}:{b}" for a, b in itertools.islice(itertools.combinations(names, 2), MOST_COLUMNS)
    ]
    for more, size in ((bends, SIZES[SPLINE]), (pairs, 1)):
        wider = columns + size * len(more)
        if wider <= MOST_COLUMNS and blocks * wider**2 <= MOST_MATRIX_ENTRIES:
            terms, columns = terms + more, wider
    return " + ".join(terms if names else ["1"]), columns


def _seen(rows: Rows) -> Array:
    return np.ascontiguousarray(rows.chosen[rows.spaced(SAMPLE)])


def fitted_surface(rows: Rows, rewarded: Array, support: Support) -> Surface:
    """At all `rows`, from the `rewarded` ones. The prior learns how large the slopes, bends and
    products are, and how alike the arms, so terms that the log does not need cost little."""
    pooling, terms = "shared" if rows.shared else "partial", terms_for(rows)[0]
    belief = Belief(support.family, terms=terms, pooling=pooling, prior=Prior(learn=True))
    closed = belief.solve(rows.take(rewarded))
    assert closed.curve
    columns, arms = closed.curve.expansion(rows.y), len(rows.arms)
    score = closed.linear_predictor(rows.y) * np.ones(arms)
    root = closed.root * np.sqrt(t_variance(closed.dof))[:, None, None]
    if closed.curve.hurdle:  # See `Curve`. Each arm's mean purchase rate stands in for the row's.
        gate = np.vecdot(columns, np.split(closed.mean, 2, -1)[0])
        rate = LINKS["logit"].inverse(gate).mean(0)
        rate = rate.mean(keepdims=True) if rows.shared else rate
        of_gate, of_amount = np.split(root, 2, -1)
        root = (1 - rate)[:, None, None] * of_gate + of_amount
    return Surface(
        closed.link,
        support.origin,
        support.unit,
        support.lowest,
        support.highest,
        score,
        columns.astype(np.float32),
        root,
        arm_sd=np.zeros(arms),
        level_sd=0.0,
    )
