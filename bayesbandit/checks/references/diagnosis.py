"""What a fit's residuals show, and the extension of the model that would account for it."""

import itertools
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from bayesbandit import validate
from bayesbandit.checks import thresholds
from bayesbandit.checks.references.residuals import Residuals, ScoreTest, noise_family
from bayesbandit.offline.families.student import SkewT
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.offline.problem import Problem
from bayesbandit.validate import Array

MOST_NEW_TERMS = 4  # at each step, so that the reference stays quick to sample
MOST_PAIRED, MOST_CLUSTERED = 16, 6  # features; past these, products and local terms are not tried
SPLITS = 8  # A change is looked for at each eighth of the log,
REFINEMENTS, FINER = 3, 4  # and then this many times on a grid that is this much finer.
MOST_BUMPS, ROWS_PER_BUMP, FEWEST_BUMPS = 32, 10, 4  # local terms, for each block
BUMP_ADVANTAGE = 1.5  # They cost many coefficients, so must explain more than the named terms.
MOST_TIED = 0.25  # the share of rewards with one value, up to which noise counts as continuous


class Finding(NamedTuple):
    """Something in the data that a model lacks."""

    cause: str
    detail: str
    extension: dict[str, Any]  # changes to the reference; empty if it has none to offer


def mean_structure(problem: Problem, design: Array, *residual: Array) -> Finding | None:
    """The strongest of: a change over time, a bend in the mean, and arms that do not share η.
    Failing those, a missing intercept, which any of them can mimic. `residual` is as in
    `Residuals`."""
    # A bandit plays an arm where its estimate is high, error included. That makes the mean of the
    # residuals look wrong, by up to what the coefficients can fit of the noise. So the mean is
    # kept out of the other tests, and gets that allowance in its own.
    ones = np.ones((len(design), int(problem.rows.intercept < 0)))
    residuals = Residuals(problem, np.hstack([ones, design]), *residual)
    options = [_drift(problem, residuals), _bend(problem, residuals), _arms(problem, residuals)]
    if passed := [option for option in options if option]:
        return min(passed, key=lambda pair: (pair[0].p_value, -pair[0].excess))[1]
    if ones.size:
        test = Residuals(problem, design, *residual).test(ones, allowance=design.shape[1])
        if test.p_value < thresholds.TEST_LEVEL:
            detail = "the log has no intercept, but the rewards have a baseline"
            return Finding("no_intercept", detail, {"baseline": True})
    return None


def _drift(problem: Problem, residuals: Residuals) -> tuple[ScoreTest, Finding] | None:
    def strongest(splits: Array) -> tuple[int, ScoreTest] | None:
        passed = residuals.significant(y * (problem.round < split)[:, None] for split in splits)
        best = max(passed, key=lambda i: passed[i].excess, default=None)
        return None if best is None else (int(splits[best]), passed[best])

    y, rounds = problem.rows.chosen, len(problem.log)
    first = problem.round[0] if problem.rows.weight is not None else 0  # of those remembered
    best = strongest(first + np.arange(1, SPLITS) * (rounds - first) // SPLITS)
    if best is None:
        return None
    for step in (rounds - first) // SPLITS // FINER ** np.arange(1, REFINEMENTS + 1):
        best = strongest((best[0] + step * np.arange(1 - FINER, FINER)).clip(1, rounds - 1)) or best
    extension = {} if problem.reference.change_at else {"change_at": best[0]}
    return best[1], Finding("drift", f"the coefficients change around round {best[0]:,}", extension)


def _bend(problem: Problem, residuals: Residuals) -> tuple[ScoreTest, Finding] | None:
    terms, reference = problem.terms, problem.reference
    curved = list(terms.varying)
    curved += itertools.combinations(curved, 2) if len(curved) <= MOST_PAIRED else []
    bumps = reference.bumps or min(
        MOST_BUMPS, len(problem.rows) // (ROWS_PER_BUMP * problem.blocks)
    )
    bumps *= 1 < len(terms.varying) <= MOST_CLUSTERED and bumps >= FEWEST_BUMPS
    passed = residuals.significant(terms.bends(problem.rows.chosen, curved, bumps))
    if not passed:
        return None
    first = next(iter(passed))
    named = [curved[i] for i in passed if i < len(curved) and curved[i] not in reference.curved]
    local = passed.get(len(curved))
    extension: dict[str, Any] = {}
    if local and local.excess > BUMP_ADVANTAGE * sum(
        e.excess for i, e in passed.items() if i < len(curved)
    ):
        extension = {"bumps": bumps}
    elif named:
        extension = {"curved": (*reference.curved, *named[:MOST_NEW_TERMS])}
    shown = [" × ".join(map(str, t)) if isinstance(t, tuple) else t for t in named]
    detail = f"the mean reward is not linear in {validate.listing(shown, 3) or 'the features'}"
    return passed[first], Finding("nonlinear_mean", detail, extension)


def _arms(problem: Problem, residuals: Residuals) -> tuple[ScoreTest, Finding] | None:
    rows = problem.rows
    if problem.blocks > 1 or len(rows.arms) == 1:
        return None
    passed = residuals.significant(
        rows.chosen * (rows.action == a)[:, None] for a in range(len(rows.arms))
    )
    if not passed:
        return None
    arms = validate.listing(rows.arms[list(passed)], 3)
    detail = f"the coefficients of arm {arms} differ from the rest"
    apart = {"prior": replace(problem.reference.prior, shared=False), "pooling": None}
    return next(iter(passed.values())), Finding("arms_differ", detail, apart)


def bias(problem: Problem, residual: Array) -> Finding | None:
    """Whether the rewards less a fit's expected rewards still follow the features."""
    tested = Residuals(problem, np.empty((len(residual), 0)), residual)
    if tested.test(problem.rows.chosen).p_value >= thresholds.TEST_LEVEL:
        return None
    return Finding("bias", "its expected rewards miss the average logged ones", {})


def uneven_noise(problem: Problem, noise: Array) -> Finding | None:
    """Noise whose size follows a feature. Ranks keep heavy tails from deciding it."""
    size, y = np.zeros(len(noise)), problem.rows.chosen
    for rows in problem.members:
        if np.isfinite(noise[rows]).all():
            size[rows] = special.ndtri(stats.rankdata(np.abs(noise[rows])) / (len(rows) + 1))
    known, features = problem.reference.noise_by, problem.terms.varying
    design = np.hstack([np.ones((len(y), 1)), *problem.terms.noise(y, known)])
    tested = Residuals(problem, design, size)
    passed = tested.significant(problem.terms.noise(y, features))
    enough = thresholds.NOISE_EXPLAINED * tested.count
    named = [features[i] for i, test in passed.items() if test.excess > enough]
    if not named:
        return None
    detail = f"the noise SD varies with {validate.listing(named, 3)}"
    return Finding("uneven_noise", detail, {"noise_by": (*known, *named[:MOST_NEW_TERMS])})


def wrong_shape(problem: Problem, uniform: Array) -> Finding | None:
    """Whether the rewards' places in their fitted distributions are uniform. NaN is skipped."""
    enough = problem.count >= len(problem.rows.features) + thresholds.SPARE_ROWS
    uniform = uniform[enough[problem.block] & ~np.isnan(uniform)]
    if len(uniform) < thresholds.SPARE_ROWS:
        return None
    result = stats.ks_1samp(uniform, stats.uniform.cdf, method="asymp")
    if result.pvalue >= thresholds.TEST_LEVEL or result.statistic < thresholds.SHAPE_DISTANCE:
        return None
    return Finding("shape", "the rewards do not have the shape of its distribution", {})


class Diagnosis:
    """The tests of one pilot fit. Each returns a `Finding`, or None."""

    def __init__(self, pilot: Pilot) -> None:
        self.pilot, self.problem = pilot, pilot.problem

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

    def mean(self) -> Finding | None:
        """See `mean_structure`. A hurdle's amounts are tested too, but take no extra terms."""
        problem = self.problem
        finding = mean_structure(problem, problem.location.design, *self.scores("location"))
        if finding or not problem.family.second:
            return finding
        finding = mean_structure(problem, problem.rows.chosen, *self.scores("second"))
        return finding and finding._replace(extension={})

    def outliers(self) -> Finding | None:
        """Rows with wild features that contradict the rest, or that nothing else can check."""
        rows = self.problem.rows
        wild = self.problem.terms.outlying(rows.chosen)
        if not wild.any():
            return None
        agreement = self.residuals.test(rows.chosen * wild[:, None], robust=False).p_value
        alone = (self.residuals.leverage[wild] > thresholds.LEVERAGE).any()
        if agreement >= thresholds.TEST_LEVEL and not alone:
            return None
        times = validate.listing(rows.time[wild], 4)
        detail = f"features are far outside their usual range at time {times}"
        return Finding("outlying_features", detail, {"trim": True})

    def tails(self) -> Finding | None:
        """Noise with heavier tails than a normal's."""
        if not self.problem.family.additive:
            return None
        family, nu = noise_family(self.studentised)
        if family.gaussian:
            return None
        skewed = "is skewed, and " * isinstance(family, SkewT)
        detail = f"the noise {skewed}has the tails of a Student-t with {nu:.1f} degrees of freedom"
        if np.unique(self.problem.r, return_counts=True)[1].max() > MOST_TIED * len(self.problem.r):
            # A t would collapse onto the repeated value.
            return Finding("heavy_tails", "many rewards are equal, and the rest spread widely", {})
        return Finding("heavy_tails", detail, {"family": family.name})

    def noise(self) -> Finding | None:
        """See `uneven_noise`."""
        additive = self.problem.family.additive
        return uneven_noise(self.problem, self.studentised) if additive else None

    def shape(self) -> Finding | None:
        """Rewards unlike the family. Least squares is exempt, as its mean holds for any shape."""
        problem = self.problem
        if problem.family.gaussian:
            return None
        uniform = problem.family.pit(problem.r, self.pilot.values, np.random.default_rng(0))
        return wrong_shape(problem, uniform)
