"""Integrate the effects out: of a unit's likelihood, and of the expected reward."""

from collections.abc import Iterator

import numpy as np

from bayesbandit.logs.units import Units
from bayesbandit.offline.effects.conditional import Conditional
from bayesbandit.offline.effects.working import LONGEST_STEP
from bayesbandit.offline.families.base import Family, Values
from bayesbandit.validate import Array

SCORING_STEPS = 8  # towards the effects' mode, which only centres the quadrature
# The trapezoid rule in x, for standard scores z = c sinh(x / c). Eleven nodes reach 7 SDs, as a
# likelihood with heavy tails needs. The weights are relative to the normal density, and are scaled
# so that a normal integrand is exact.
_STRETCH, _X = 2.5, 0.9 * np.arange(-5, 6)
_NODES, _SPACING = _STRETCH * np.sinh(_X / _STRETCH), np.cosh(_X / _STRETCH)
_LOG_WEIGHTS = np.log(_SPACING / (_SPACING @ np.exp(-(_NODES**2) / 2)))
# For the mean: the trapezoid rule errs by about exp(−2π² / step) for the logistic function, with
# the step in log-odds, and by exp(−2π² / step²) for the normal density, with the step in SDs.
LOGIT_STEP, SD_STEP, REACH = 1.5, 1.0, 5.0


def log_marginal(family: Family, r: Array, values: Values, units: Units, sds: Array) -> Array:
    """(unit, draw): log ∫ N(u) Π_cells ∫ N(v) Π_rounds p(r | location + u + v) dv du.

    `r` is (round, 1), `values` are (round, draw) without the effects, and `sds` is (2, draw). It is
    exact for normal noise. Otherwise both integrals are by adaptive quadrature (Pinheiro and Bates
    1995, Journal of Computational and Graphical Statistics 4:12).
    """

    def moved(effect: Array) -> Values:
        return values._replace(location=values.location + effect[units.cell])

    def expanded(effect: Array) -> Conditional:
        score, information = map(units.sum_rounds, family.scores("location", r, moved(effect)))
        score += information * effect
        return Conditional.of(information, score, sds, units.of_cell, units.sum_cells)

    mode = np.zeros((units.cells, sds.shape[1]))
    effects = expanded(mode)
    if family.gaussian:
        by_cell, by_unit = effects.log_gain(np)
        return by_unit + units.sum_cells(by_cell + units.sum_rounds(family.logpdf(r, values)))
    longest = np.inf if family.additive else LONGEST_STEP
    for _ in range(SCORING_STEPS):
        effects = expanded(mode := effects.mean.clip(mode - longest, mode + longest))

    def given_unit(u: Array) -> Array:
        v = (effects.cell_effect(u, node) for node in _NODES)
        terms = (
            units.sum_rounds(family.log_kernel(r, moved(effects.total(u, each)))) - each**2 / 2
            for each in v
        )
        return units.sum_cells(_integral(terms, effects.cell_shrink)) - u**2 / 2

    total = _integral((given_unit(effects.unit_effect(z)) for z in _NODES), effects.unit_shrink)
    constant = np.broadcast_to(family.log_normaliser(r, values), values.location.shape)
    return total + units.sum_cells(units.sum_rounds(constant))


def _integral(log_terms: Iterator[Array], variance: Array) -> Array:
    """log ∫ f / √2π, from log f at the nodes, for a normal approximation of that variance."""
    terms = np.array(list(log_terms)) + _LOG_WEIGHTS[:, None, None]
    largest = terms.max(0)
    return largest + np.log(np.exp(terms - largest).sum(0) * np.sqrt(variance))


def population_mean(family: Family, values: Values, sd: Array) -> Array:
    """The expected reward, when a normal effect with that SD is added to `values.location`."""
    if family.additive:
        return family.mean(values)
    if family.link == "log":  # E exp(t) = exp(sd² / 2)
        return family.mean(values._replace(location=values.location + sd**2 / 2))
    step = LOGIT_STEP / max(sd.max(), LOGIT_STEP / SD_STEP)
    scores = step * np.arange(-np.ceil(REACH / step), np.ceil(REACH / step) + 1)
    mass = np.exp(-(scores**2) / 2)
    means = (family.mean(values._replace(location=values.location + sd * z)) for z in scores)
    return sum(weight * mean for weight, mean in zip(mass, means, strict=True)) / mass.sum()
