"""The posterior of a whole log, for any belief but the conjugate one."""

from typing import TYPE_CHECKING

import numpy as np

from bayesbandit.logs.schema import Rows
from bayesbandit.logs.units import returning_units
from bayesbandit.online.beliefs.approximation import Approximation, Working
from bayesbandit.online.beliefs.curve import Curve
from bayesbandit.online.beliefs.glm.families import FAMILIES, LINEAR, moments
from bayesbandit.online.beliefs.glm.fit import Fit, fit

if TYPE_CHECKING:
    from bayesbandit.online.beliefs.belief import Belief


def solve(belief: "Belief", rows: Rows) -> Approximation:
    """For the population: the effects of units widen it, and are not part of it."""
    family, blocks = FAMILIES[belief.family], belief.prior.blocks(len(rows.arms), rows.shared)
    units = returning_units(rows) if belief.takes_units and len(rows) else None
    fitted = fit(belief, rows, blocks, None if units is None else units.of_round)
    first, dof, noise_sd = fitted.parts[0].part, np.full(blocks, np.inf), None
    if first.kind == LINEAR:
        noise_sd, dof = np.sqrt(first.dispersion), first.dof
    mean = np.hstack([part.mean for part in fitted.parts])
    root = fitted.root(lambda each: each.part.solution.cov)
    closed = Approximation.from_root(mean, root, dof, rows, family.link, noise_sd)
    if belief.terms is not None or len(fitted.parts) > 1:
        closed.curve = Curve(fitted.expansion, hurdle=len(fitted.parts) > 1)
        closed.features = np.array(closed.curve.names)
    closed.working = _working(fitted, rows)
    return closed


def _working(fitted: Fit, rows: Rows) -> Working:
    """With a purchase rate p and an amount of mean a, Var r = p a² (1 + φ − p). A unit's effect on
    the amount adds to the reward only where there is one."""
    first, *amounts = fitted.parts
    part, reward, variance = first.part, rows.reward.copy(), np.empty(len(rows))
    m, slope, fixed, scaled = moments(part.kind, part.predictor)
    own = (fixed + part.dispersion[part.block] * scaled) / part.relative
    for amount in amounts:
        columns = fitted.expansion(rows.chosen[first.rows])
        a = moments(amount.part.kind, np.vecdot(columns, amount.mean[part.block]))[0]
        own, slope = m * a * a * (1 + amount.part.dispersion[part.block] - m), slope * a
        reward[amount.rows] -= np.exp(amount.part.predictor) * amount.part.cell_effects()
    variance[first.rows] = own * rows.weights[first.rows] / part.weight.clip(1e-150)
    reward[first.rows] = (
        reward[first.rows] if amounts else part.outcome
    ) - slope * part.cell_effects()
    return Working(
        reward,
        variance,
        fitted.root(lambda each: each.narrow),
        np.sqrt(fitted.parts[-1].part.dispersion),
        bool(part.cells),
    )
