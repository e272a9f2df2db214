"""Score tests: would these extra columns explain something that a fit has left over?"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from bayesbandit.checks import thresholds
from bayesbandit.grouping import members_by_block
from bayesbandit.offline.families import BY_NAME, Values
from bayesbandit.offline.problem import Problem
from bayesbandit.robust import spreads
from bayesbandit.validate import Array


class Evidence(NamedTuple):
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
        self.root_weight = np.ones(len(block)) if root_weight is None else root_weight
        self.leverage = np.full(len(block), np.nan)
        self.parts = []
        for rows in members_by_block(block, problem.blocks):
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
                self.parts.append((rows, basis, left * np.sqrt(spare / (left @ left)), spare))

    @property
    def count(self) -> int:
        """The number of rows that are tested."""
        return sum(len(part[0]) for part in self.parts)

    def test(self, columns: Array, robust: bool = True, allowance: int = 0) -> Evidence:
        """Whether `columns` matter, in all blocks together or in any one.

        The plain statistic is fooled by uneven noise and the sandwich one by rare events, so a
        `robust` test takes the smaller. `allowance` adds degrees of freedom to each block.
        """
        found = []
        for rows, basis, left, spare in self.parts:
            new = columns[rows] * self.root_weight[rows, None]
            size = np.sqrt(np.einsum("ij,ij->j", new, new)).clip(1e-300)
            new = (new - basis @ (basis.T @ new)) / size
            values, vectors = np.linalg.eigh(new.T @ new)
            new = new @ (vectors[:, values > 1e-12] / np.sqrt(values[values > 1e-12]))
            score = new.T @ left
            plain = sandwich = score @ score
            if robust and len(score):
                new *= left[:, None]
                sandwich = score @ np.linalg.lstsq(new.T @ new, score)[0] * spare / len(rows)
            found.append((plain, sandwich, len(score) and len(score) + allowance))
        plain, sandwich, dof = np.array([row for row in found if row[2]]).reshape(-1, 3).T
        if not len(dof):
            return Evidence(1.0, 0.0)
        total, each = min(plain.sum(), sandwich.sum()), np.minimum(plain, sandwich)
        smallest = min(special.chdtrc(dof.sum(), total), len(dof) * special.chdtrc(dof, each).min())
        return Evidence(min(2 * smallest, 1.0), total - dof.sum())

    def significant(self, candidates: Iterable[Array]) -> dict[int, Evidence]:
        """The candidates that pass the test, allowing for their number, strongest first."""
        results = [self.test(columns) for columns in candidates]
        passed = [
            i for i, r in enumerate(results) if r.p_value < thresholds.TEST_LEVEL / len(results)
        ]
        passed.sort(key=lambda i: (results[i].p_value, -results[i].excess))
        return {i: results[i] for i in passed}

    def studentised(self, raw: Array) -> Array:
        """`raw` corrected for leverage, with unit robust spread in each block; NaN if untested."""
        out = raw / np.sqrt((1 - self.leverage).clip(0.01))
        for rows, *_ in self.parts:
            out[rows] /= spreads(out[rows, None], False)[1][0]
        return out


def events(reward: Array) -> int:
    """How many rewards differ from the median one."""
    return int(np.sum(reward != np.quantile(reward, 0.5, method="lower")))


def _orthonormal(design: Array) -> Array:
    left, values, _ = np.linalg.svd(design / np.linalg.norm(design, axis=0).clip(1e-300), False)
    return left[:, values > 1e-9]


def noise_family(studentised: Array) -> tuple[str, float]:
    """The additive family that suits these residuals, and its degrees of freedom."""
    z = studentised[np.isfinite(studentised)]
    if (
        not len(z) or np.mean(z**4) < 3.2 * np.mean(z**2) ** 2
    ):  # No t has so light a tail and gains anything.
        return "normal", np.inf

    def fit(skewed: bool) -> tuple[float, Values]:
        def values(v: Array) -> Values:
            return Values(v[0], 0.0, np.exp(v[1]), 1 + np.exp(v[2]), v[3])

        bounds = [(-3, 3), (-12, 1), (-2, 5), (-0.98 * skewed, 0.98 * skewed)]
        start = [np.median(z), np.log(np.median(np.abs(z)) + 1e-5), 1.0, 0.0]
        best = optimize.minimize(
            lambda v: -BY_NAME["skew_t"].logpdf(z, values(v)).mean(), start, bounds=bounds
        )
        return -best.fun * len(z), values(best.x)

    decisive = special.chdtri(1, thresholds.TEST_LEVEL) / 2
    symmetric, found = fit(skewed=False)
    gain = BY_NAME["student_t"].information(found) * z.var()
    if (
        symmetric - BY_NAME["normal"].logpdf(z, Values(z.mean(), scale=z.std())).sum() < decisive
        or gain < thresholds.TAIL_GAIN
    ):
        return "normal", np.inf
    return "skew_t" if fit(skewed=True)[0] - symmetric > decisive else "student_t", float(found.nu)
