"""The people of a twin: how many there are, and how much they differ."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from bayesbandit.evaluation.twins.misfit import Misfit
from bayesbandit.links import LINKS, Link
from bayesbandit.logs.units import Units
from bayesbandit.validate import Array
from bayesbandit.world.people import People

MOST_PEOPLE = 10**6  # Each replicate lists its own.
LARGEST_SD = 3.0  # of the effects under a link: beyond it, a person always or never responds
# The search for the variances: its start, and its bounds, as shares of a round's variance.
START, LEAST_SHARE, MOST_SHARE = 0.1, 1e-6, 100.0
GRID, SAMPLE = 2001, 500  # scores at which the link is inverted, and rows that set the effects' SD


class Effects(NamedTuple):
    """The variances of a unit's effect u, and of its cells' effects c, one for each arm."""

    unit: float
    cell: float


class Visitors(NamedTuple):
    """What the log shows of its units, to first order in the link."""

    effects: Effects
    level: Array  # (arm,): what they add to its mean, in which frequent visitors count most
    drawn: Array  # (round,): one posterior draw of what its unit adds beyond that


def population(unit: Array) -> int:
    """The number of people with which two rounds are the same person's as often as in the log.

    Rounds are drawn independently from N people, who each come as often as one of the log's U units
    did, n times. Two rounds then match with probability (U / N) Σ n² / (Σ n)², and in the log
    Σ n (n − 1) / (Σ n)² of the pairs do.
    """
    visits = np.bincount(unit).astype(float)
    return min(round(len(visits) * (visits @ visits) / (visits @ (visits - 1))), MOST_PEOPLE)


def visitors(misfit: Misfit, rng: np.random.Generator) -> Visitors:
    """A residual, over the link's slope, is u + c + noise, for its unit's u and its cell's c.

    A cell with the precision W and the weighted sum S has k = 1 / (1 + var(c) W). Then u has the
    precision 1 / var(u) + Σ k W and the shift Σ k S, and c | u is N(var(c) k (S − W u), var(c) k).

    The variances maximise that model's likelihood. Moments would be biased by a policy that gives
    people the arms that suit them, which a likelihood can ignore (Rubin 1976, Biometrika 63:581).
    """
    units, slope = Units.of(misfit.cluster, misfit.arm), misfit.own(misfit.slopes)
    residual, precision = misfit.residual / slope, slope**2 / misfit.variance
    W, S = units.sum_rounds(precision), units.sum_rounds(precision * residual)
    squares = precision @ residual**2

    def solved(log_shares: Array) -> tuple[Effects, Array, Array, float]:
        """The variances over the noise's, k, var(u | rounds) likewise, and the noise's."""
        ratios = Effects(*np.exp(log_shares) / precision.mean())
        k = 1 / (1 + ratios.cell * W)
        variance = ratios.unit / (1 + ratios.unit * units.sum_cells(k * W))
        explained = ratios.cell * k @ S**2 + variance @ units.sum_cells(k * S) ** 2
        return ratios, k, variance, max(squares - explained, np.finfo(float).tiny) / len(slope)

    def deviance(log_shares: Array) -> float:
        ratios, k, variance, noise = solved(log_shares)
        return len(slope) * np.log(noise) - np.log(k).sum() - np.log(variance / ratios.unit).sum()

    bounds = [np.log([LEAST_SHARE, MOST_SHARE])] * 2
    best = optimize.minimize(deviance, np.log([START] * 2), method="Nelder-Mead", bounds=bounds)
    ratios, k, variance, noise = solved(best.x)

    def cell_mean(u: Array) -> Array:
        return ratios.cell * k * (S - W * u[units.of_cell])

    mean, share = variance * units.sum_cells(k * S), np.bincount(units.of_round) / len(slope)
    level = np.bincount(units.arm, share[units.of_cell] * cell_mean(mean), len(misfit.rows.arms))
    level = level + share @ mean
    u = rng.normal(mean, np.sqrt(noise * variance))
    drawn = u[units.of_cell] + rng.normal(cell_mean(u), np.sqrt(noise * ratios.cell * k))
    own = slope * (drawn[units.cell] - level[misfit.arm])
    effects = Effects(noise * ratios.unit, noise * ratios.cell)
    return Visitors(effects, level * misfit.slopes.mean(0), own)


def with_people(misfit: Misfit, effects: Effects, count: int) -> tuple[Array, People]:
    """The scores of a person with no effect, and the people whose normal effects then give back the
    surface's means, and the variance that `effects` found around them."""
    link, total = LINKS[misfit.surface.link], sum(effects)
    score, sd = link.forward(misfit.means), np.sqrt(total)
    if misfit.surface.link != "identity":
        picked = misfit.own(score)[:: max(len(misfit.played) // SAMPLE, 1)]
        wanted = total * np.mean(link.slope(picked) ** 2)

        def excess(sd: float) -> float:
            return float(
                np.mean(link.moments(_given_no_effect(link, picked, sd), np.array(sd))[1] ** 2)
                - wanted
            )

        sd = (
            LARGEST_SD
            if excess(LARGEST_SD) < 0
            else optimize.brentq(excess, 0, LARGEST_SD, xtol=1e-3)
        )
        score = _given_no_effect(link, score, sd)
    return score, People(count, *(float(sd * np.sqrt(part / total)) for part in effects))


def _given_no_effect(link: Link, score: Array, sd: float) -> Array:
    """The s for which E link⁻¹(s + sd × a standard normal) = link⁻¹(score)."""
    reach = (1 + sd) * (np.abs(score).max() + sd)
    grid = np.linspace(-reach, reach, GRID)
    return np.interp(score, link.forward(link.moments(grid, np.array(sd))[0]), grid)
