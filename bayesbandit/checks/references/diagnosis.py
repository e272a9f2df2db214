"""What a fit's residuals show, and the extension of the model that would account for it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import special, stats

from bayesbandit import validate
from bayesbandit.checks import thresholds
from bayesbandit.checks.findings import Finding
from bayesbandit.checks.references.tails import noise_family
from bayesbandit.checks.scores import Residuals
from bayesbandit.checks.structure import MOST_NEW_TERMS, mean_structure
from bayesbandit.offline.families.student import SkewT
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.offline.problem import Problem
from bayesbandit.validate import Array

MOST_TIED = 0.15  # the share of rewards with one value, up to which noise counts as continuous
EXTREMES = 2 ** np.arange(7)  # Each tail is tested at its most extreme reward, its second, ...


def uneven_noise(problem: Problem, noise: Array, groups: Sequence[Array]) -> Finding | None:
    """Noise whose size follows a feature. Ranks keep heavy tails from deciding it."""
    size, y = np.zeros(len(noise)), problem.rows.chosen
    for rows in problem.members:
        if np.isfinite(noise[rows]).all():
            size[rows] = special.ndtri(stats.rankdata(np.abs(noise[rows])) / (len(rows) + 1))
    known, features = problem.reference.noise_by, problem.terms.varying
    design = np.hstack([np.ones((len(y), 1)), *problem.terms.noise(y, known)])
    tested = Residuals(problem, design, size, groupings=groups)
    passed = tested.significant(problem.terms.noise(y, features))
    enough = thresholds.NOISE_EXPLAINED * tested.count
    named = [features[i] for i, test in passed.items() if test.excess > enough]
    if not named:
        return None
    about, extension = validate.listing(named, 3), {"noise_by": (*known, *named[:MOST_NEW_TERMS])}
    return Finding("uneven_noise", f"the noise SD varies with {about}", extension, about=about)


def wrong_shape(problem: Problem, uniform: Array) -> Finding | None:
    """Whether the rewards' places in their fitted distributions are uniform. NaN is skipped.

    Kolmogorov's distance misses the few extremes that move a mean. So in each tail, the k-th most
    extreme of n is also held against its Beta(k, n + 1 − k) (Berk and Jones 1979).
    """
    enough = problem.count >= len(problem.rows.features) + thresholds.SPARE_ROWS
    uniform = uniform[enough[problem.block] & ~np.isnan(uniform)]
    if len(uniform) < thresholds.SPARE_ROWS:
        return None
    ordered, k = np.sort(uniform), EXTREMES[len(uniform) / 2 > EXTREMES]
    tails = special.betainc(k, len(uniform) + 1 - k, [ordered[k - 1], (1 - ordered[-k]).clip(0)])
    if tails.min() < thresholds.TEST_LEVEL / tails.size:
        return Finding("shape", "the rewards have more extremes than its distribution allows")
    result = stats.ks_1samp(uniform, stats.uniform.cdf, method="asymp")
    if result.pvalue >= thresholds.TEST_LEVEL or result.statistic < thresholds.SHAPE_DISTANCE:
        return None
    return Finding("shape", "the rewards do not have the shape of its distribution")


class Diagnosis:
    """The tests of one pilot fit. Each returns a `Finding`, or None. They respect `groups`."""

    def __init__(self, pilot: Pilot, groups: Sequence[Array] = ()) -> None:
        self.pilot, self.problem, self.groups = pilot, pilot.problem, groups

    def scores(self, predictor: str) -> tuple[Array, Array, Array]:
        """A predictor's standardised scores, the roots of their weights, and what it explains."""
        (score, info), r = self.pilot.scores(predictor), self.problem.r
        root = np.sqrt(info.clip(1e-300))
        return score / root, root, self.problem.family.outcome(predictor, r)

    @cached_property
    def residuals(self) -> Residuals:
        """The main predictor's scores, ready to test."""
        return Residuals(self.problem, self.problem.location.design, *self.scores("location"))

    @cached_property
    def studentised(self) -> Array:
        """The noise itself, for an additive family."""
        values = self.pilot.values
        raw = (self.problem.r - values.location) * np.exp(-values.second)
        return self.residuals.studentised(raw)

    @cached_property
    def tied(self) -> bool:
        """Whether many rewards have one value."""
        r = self.problem.r
        return bool(np.unique(r, return_counts=True)[1].max() > MOST_TIED * len(r))

    def mean(self) -> Finding | None:
        """See `mean_structure`. A hurdle's amounts are tested too, but take no extra terms."""
        problem, groups = self.problem, self.groups
        design = problem.location.design
        finding = mean_structure(problem, design, *self.scores("location"), groupings=groups)
        if finding or not problem.family.second:
            return finding
        y = problem.rows.chosen
        finding = mean_structure(problem, y, *self.scores("second"), groupings=groups)
        return finding and finding._replace(extension={})

    def tails(self) -> Finding | None:
        """Noise with heavier tails than a normal's."""
        if not self.problem.family.additive:
            return None
        family, nu = noise_family(self.studentised)
        if family.gaussian:
            return None
        skewed = "is skewed, and " * isinstance(family, SkewT)
        detail = f"the noise {skewed}has the tails of a Student-t with {nu:.1f} degrees of freedom"
        if self.tied:  # A t would collapse onto the repeated value.
            return Finding("heavy_tails", "many rewards are equal, and the rest spread widely")
        return Finding("heavy_tails", detail, {"family": family.name})

    def noise(self) -> Finding | None:
        """See `uneven_noise`. The residuals of tied rewards follow the fit, whatever the noise."""
        testable = self.problem.family.additive and not self.tied
        return uneven_noise(self.problem, self.studentised, self.groups) if testable else None

    def shape(self) -> Finding | None:
        """Rewards unlike the family. Least squares is exempt, as its mean holds for any shape."""
        problem = self.problem
        if problem.family.gaussian:
            return None
        uniform = problem.family.pit(problem.r, self.pilot.values, np.random.default_rng(0))
        return wrong_shape(problem, uniform)
