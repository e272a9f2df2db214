"""Score tests: would these extra columns explain something that a fit has left over?"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from bayesbandit.checks import thresholds
from bayesbandit.offline.families.base import Family, Values
from bayesbandit.offline.families.normal import Normal
from bayesbandit.offline.families.student import SkewT, StudentT
from bayesbandit.offline.problem import Problem
from bayesbandit.robust import spreads
from bayesbandit.validate import Array

NEGLIGIBLE = 1e-12  # the squared length of a unit column that adds nothing new
LEAST_KURTOSIS = 3.2  # No t has a lighter tail and gains anything over least squares.
MOST_LEVERAGE = 0.99  # A row that fits itself exactly has no residual to correct.
TAIL_SAMPLE = 200_000  # residuals, beyond which a t's parameters gain nothing that matters


class Block(NamedTuple):
    """One block's share of a test."""

    rows: Array
    basis: Array  # orthonormal, of the weighted design
    residual: Array  # orthogonal to it, with unit variance
    spare: int  # the residual's degrees of freedom


class ScoreTest(NamedTuple):
    """One test's result."""

    p_value: float
    excess: float  # the χ² statistic less its degrees of freedom


class Residuals:
    """Residuals of a weighted regression on `design`, fitted separately in each block.

    `residual` has about equal variances, and `root_weight` is the square root of the weights.
    Blocks with too few rows, or too few events in `outcome` (the reward), are left out.
    """

    def __init__(
        self,
        problem: Problem,
        design: Array,
        residual: Array,
        root_weight: Array | None = None,
        outcome: Array | None = None,
    ) -> None:
        block, outcome = problem.block, problem.r if outcome is None else outcome
        remembered = np.sqrt(problem.rows.weights)
        residual = residual * remembered
        self.root_weight = remembered if root_weight is None else remembered * root_weight
        self.leverage = np.full(len(block), np.nan)
        self.parts: list[Block] = []
        for rows in problem.members:
            if (
                len(rows) < thresholds.SPARE_ROWS
                or events(outcome[rows]) < thresholds.FEWEST_EVENTS
            ):
                continue
            basis = _orthonormal(design[rows] * self.root_weight[rows, None])
            spare = len(rows) - basis.shape[1]
            left = residual[rows] - basis @ (basis.T @ residual[rows])
            if (
                spare >= thresholds.SPARE_ROWS
                and left @ left > 1e-20 * residual[rows] @ residual[rows]
            ):
                self.leverage[rows] = (basis**2).sum(1)
                self.parts.append(Block(rows, basis, left * np.sqrt(spare / (left @ left)), spare))

    @property
    def count(self) -> int:
        """The number of rows that are tested."""
        return sum(len(part.rows) for part in self.parts)

    def test(self, columns: Array, robust: bool = True, allowance: int = 0) -> ScoreTest:
        """Whether `columns` matter, in all blocks together or in any one.

        With Z the columns less their projection on the design, e the residuals and U = Zᵀe, the
        plain statistic is Uᵀ(ZᵀZ)⁻¹U (Rao 1948). The sandwich one is Uᵀ(Zᵀdiag(e²)Z)⁻¹U
        (Wooldridge 1990, Econometric Theory 6:17). The first is fooled by uneven noise and the
        second by rare events, so a `robust` test takes the smaller. `allowance` adds degrees of
        freedom to each block.
        """
        statistics = []
        for rows, basis, left, spare in self.parts:
            new = columns[rows] * self.root_weight[rows, None]
            size = np.sqrt(np.einsum("ij,ij->j", new, new)).clip(1e-300)
            new = (new - basis @ (basis.T @ new)) / size
            values, vectors = np.linalg.eigh(new.T @ new)
            new = new @ (vectors[:, values > NEGLIGIBLE] / np.sqrt(values[values > NEGLIGIBLE]))
            score = new.T @ left
            plain = sandwich = score @ score
            if robust and len(score):
                new *= left[:, None]
                sandwich = score @ np.linalg.lstsq(new.T @ new, score)[0] * spare / len(rows)
            statistics.append((plain, sandwich, len(score) and len(score) + allowance))
        plain, sandwich, dof = np.array([row for row in statistics if row[2]]).reshape(-1, 3).T
        if not len(dof):
            return ScoreTest(1.0, 0.0)
        total, each = min(plain.sum(), sandwich.sum()), np.minimum(plain, sandwich)
        smallest = min(special.chdtrc(dof.sum(), total), len(dof) * special.chdtrc(dof, each).min())
        return ScoreTest(min(2 * smallest, 1.0), total - dof.sum())

    def significant(self, candidates: Iterable[Array]) -> dict[int, ScoreTest]:
        """The candidates that pass the test, allowing for their number, strongest first."""
        results = [self.test(columns) for columns in candidates]
        passed = [
            i for i, r in enumerate(results) if r.p_value < thresholds.TEST_LEVEL / len(results)
        ]
        passed.sort(key=lambda i: (results[i].p_value, -results[i].excess))
        return {i: results[i] for i in passed}

    def studentised(self, raw: Array) -> Array:
        """`raw` corrected for leverage, with unit robust spread in each block; NaN if untested."""
        out = raw / np.sqrt(1 - self.leverage.clip(max=MOST_LEVERAGE))
        for rows, *_ in self.parts:
            out[rows] /= spreads(out[rows, None], False)[1][0]
        return out


def events(reward: Array) -> int:
    """How many rewards differ from the median one."""
    return int(np.sum(reward != np.quantile(reward, 0.5, method="lower")))


def _orthonormal(design: Array) -> Array:
    left, values, _ = np.linalg.svd(design / np.linalg.norm(design, axis=0).clip(1e-300), False)
    return left[:, values > 1e-9]


def noise_family(studentised: Array) -> tuple[Family, float]:
    """The additive family that suits these residuals, and its degrees of freedom."""
    z = studentised[np.isfinite(studentised)]
    if not len(z) or np.mean(z**4) < LEAST_KURTOSIS * np.mean(z**2) ** 2:
        return Normal(), np.inf
    # Evenly spaced order statistics keep the tails' share.
    variance, z = z.var(), z if len(z) <= TAIL_SAMPLE else np.sort(z)[:: len(z) // TAIL_SAMPLE]

    def values(free: Array) -> Values:
        return Values(free[0], 0.0, np.exp(free[1]), 1 + np.exp(free[2]), *free[3:])

    def fit(family: Family, *start: float) -> tuple[float, Array]:
        # Wide for standardised residuals: location, log scale, log(ν − 1), skew.
        bounds = [(-3, 3), (-12, 1), (-2, 5), (-0.98, 0.98)][: len(start)]
        best = optimize.minimize(
            lambda v: -family.logpdf(z, values(v)).mean(), start, bounds=bounds
        )
        return -best.fun * len(z), best.x

    decisive = special.chdtri(1, thresholds.TEST_LEVEL) / 2  # a likelihood-ratio test
    symmetric, free = fit(StudentT(), np.median(z), np.log(np.median(np.abs(z)) + 1e-5), 1.0)
    normal = Normal().logpdf(z, Values(z.mean(), scale=z.std())).sum()
    gain = StudentT().information("location", z, values(free)) * variance
    if symmetric - normal < decisive or gain < thresholds.TAIL_GAIN:
        return Normal(), np.inf
    skewed = fit(SkewT(), *free, 0.0)[0] - symmetric > decisive
    return SkewT() if skewed else StudentT(), float(values(free).nu)
