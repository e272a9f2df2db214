"""Why the closed form differs from its reference, and what to do about it."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesbandit import validate
from bayesbandit.checks import thresholds
from bayesbandit.checks.dependence import Clustering
from bayesbandit.checks.discrepancy import severity
from bayesbandit.checks.references.diagnosis import Finding
from bayesbandit.checks.references.fitted import Fitted
from bayesbandit.checks.subject import Subject
from bayesbandit.grouping import entry
from bayesbandit.logs.schema import Rows
from bayesbandit.offline.families.registry import FAMILIES
from bayesbandit.online.beliefs.approximation import Approximation
from bayesbandit.online.beliefs.belief import Belief
from bayesbandit.online.beliefs.normal.model import conjugate_solution
from bayesbandit.online.beliefs.prior import FixedPrior, Prior
from bayesbandit.robust import rare_events
from bayesbandit.world.sensor import Sensor

ADVICE = {
    "omitted_context_noise": "Use Prior(), which learns each arm's noise, or raise the noise SD.",
    "overstated_noise": "Use Prior(), which learns each arm's noise, or lower the noise SD.",
    "heavy_tails": "Cap the rewards, if their extremes are not what you are after.",
    "uneven_noise": "Run separate bandits for the groups whose rewards vary by different amounts.",
    "nonlinear_mean": "Add features that carry the bend, such as bins or products.",
    "no_intercept": "Add an intercept: a feature that is always 1.",
    "outlying_features": "Correct those rows, or clip the features before the bandit sees them.",
    "too_few_events": "Collect more rounds, or use fewer features or arms.",
    "rare_feature": "Merge that category with another, or leave the feature out.",
    "drift": "Use only the rounds since the change, or give the agent a half_life.",
    "arms_differ": "Give each arm its own parameter, with Prior(shared=False).",
    "unused_sensor": "Give the closed form the sensor too, with Prior(sensor=...).",
    "prior": "Use Prior(); or if the prior is meant, give it to the reference too.",
    "too_few_rounds": "Collect more rounds.",
    "dropped_correlations": "Keep the full covariance, or make the features uncorrelated.",
    "understated_variance": "Widen it: look for too small a noise variance, or rows counted twice.",
    "overstated_variance": "Look for too large a noise variance, or rounds that it has not seen.",
    "shifted_mean": "Look for a strong prior, features in other units, or other rows than these.",
    "repeated_units": "Multiply each SD by its unit_inflation, in result.coefficients.",
    "other": "Look at the tables for where the two differ.",
}
WIDTHS = "understated_variance", "overstated_variance"
STILL_DRIFTING = "Shorten the half_life, or start again from the rounds since the change."


class Evidence(NamedTuple):
    """All that a verdict rests on."""

    rows: Rows
    subject: Subject
    closed: Approximation
    fitted: Fitted
    coefficients: xr.Dataset
    rewards: xr.Dataset
    criteria: xr.Dataset
    bend: float  # how far the reference's expected rewards are from linear, in its own SDs
    clustering: Clustering | None


def causes(evidence: Evidence) -> list[Finding]:
    """Of a disagreement, the likeliest first."""
    rows, subject, closed, fitted = evidence[:4]
    blocks = len(closed.mean)
    scarce = few_events(rows, blocks) if closed.link == "identity" else None
    is_diagonal = subject.belief is None and not np.triu(closed.cov, 1).any()
    full = Belief(prior=subject.prior).solve(rows) if is_diagonal else None
    diagonal = dropped_correlations(evidence, full) if full else None
    findings = [diagonal, scarce, *fitted.findings, fixed_noise(rows, subject.prior)]
    if subject.belief is None:
        findings.append(wrong_width(evidence.coefficients, full if diagonal else None))
    findings = [finding for finding in findings if finding] or [
        rare_feature(rows, blocks, evidence.coefficients)
    ]
    return [f for f in findings if f] or from_reference(evidence) or [last_resort(evidence)]


def advice(found: tuple[str, ...], subject: Subject) -> str:
    """What to do about the first cause, given what has been done."""
    first, last = found[0], found[-1]
    if first == "dropped_correlations" and last in WIDTHS:  # Mending one would leave the other.
        return f"{ADVICE[first]} {ADVICE[last]}"
    return STILL_DRIFTING if first == "drift" and subject.half_life else ADVICE[first]


def dropped_correlations(evidence: Evidence, full: Approximation) -> Finding | None:
    """For a diagonal covariance: `full`'s correlations would change the expected rewards' SDs."""
    rows = evidence.rows
    y = rows.y[rows.spaced(evidence.rewards.sizes["time"])]
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.vecdot(y**2, (full.root**2).sum(1)) / (full.loadings(y) ** 2).sum(-1)
        change = np.sqrt(np.nanmean(np.log(ratio) ** 2)) / 2
    if not change > np.log(thresholds.NOISE_MISMATCH):
        return None
    return Finding(
        "dropped_correlations",
        "its covariance is diagonal, but the coefficients are correlated",
        {},
    )


def wrong_width(coefficients: xr.Dataset, full: Approximation | None) -> Finding | None:
    """For a ready-made posterior, whose noise cannot be looked at: all SDs are off alike.

    Keeping only the precision's diagonal itself narrows SD j, by √(Σⱼⱼ (Σ⁻¹)ⱼⱼ), the root of its
    variance inflation factor. So one that dropped the correlations of `full` is excused that much.
    """
    ratio = coefficients.sd_ratio.transpose("arm", ...).values
    excused = np.ones(1)
    if full:
        cov = full.cov
        sd = np.sqrt(np.diagonal(cov, 0, 1, 2))
        correlation = cov / (sd[:, None] * sd[..., None]).clip(np.finfo(float).tiny)
        excused = np.sqrt(np.diagonal(np.linalg.pinv(correlation, hermitian=True), 0, 1, 2))
    low, high = np.nanquantile(ratio, 0.25), np.nanquantile(ratio * excused, 0.75)
    if high < 1 / thresholds.NOISE_MISMATCH:
        return Finding("understated_variance", "it claims more than these rounds can show", {})
    if low > thresholds.NOISE_MISMATCH:
        return Finding("overstated_variance", "it claims less than these rounds show", {})
    return None


def fixed_noise(rows: Rows, prior: Prior) -> Finding | None:
    """A noise SD that is held at the wrong value."""
    if not isinstance(prior, FixedPrior) or prior.noise_dof is not None:
        return None
    learned = conjugate_solution(rows, Prior(shared=prior.shared))
    enough = learned.statistics.pulls >= min(thresholds.SPARE_ROWS, learned.statistics.pulls.max())
    sd, held = np.sqrt(learned.gaussian.var[enough]), prior.noise_sd
    span = f"{sd.min():.3g} to {sd.max():.3g}" if len(sd) > 1 else f"{sd[0]:.3g}"
    detail = f"the noise SD is held at {held:.3g}, but the residual SD is {span}"
    if sd.max() > thresholds.NOISE_MISMATCH * held and sd.max() / held >= held / sd.min():
        detail += ", which includes whatever the features miss of the context"
        return Finding("omitted_context_noise", detail, {})
    if held > thresholds.NOISE_MISMATCH * sd.min():
        return Finding("overstated_noise", detail, {})
    return None


def few_events(rows: Rows, blocks: int) -> Finding | None:
    """Arms in which hardly any reward differs from the commonest value."""
    if (rare := rare_events(rows.reward)) is None:
        return None
    events = np.bincount(entry(rows.action, blocks), rare * rows.weights, blocks)
    scarce = events < thresholds.EVENTS_PER_COEFFICIENT * (len(rows.features) + 1)
    if not scarce.any():
        return None
    most = int(events[scarce].max())
    detail = (
        f"{scarce.sum()} of {blocks} arms have an event count of {'at most ' * (most > 0)}{most}, "
        f"for {len(rows.features)} coefficients"
    )
    return Finding("too_few_events", detail, {})


def rare_feature(rows: Rows, blocks: int, coefficients: xr.Dataset) -> Finding | None:
    """The worst coefficient is of an indicator that few of its arm's rounds have."""
    gap = severity(coefficients).fillna(0).values
    arm, feature = np.unravel_index(gap.argmax(), gap.shape)
    if gap.max() < 1 or (rare := rare_events(rows.chosen[:, feature])) is None or not rare.any():
        return None
    if (count := (rare & ((rows.action == arm) | (blocks == 1))).sum()) >= thresholds.SPARE_ROWS:
        return None
    detail = (
        f"the coefficient of {rows.features[feature].item()!r} rests on {count} of the rounds of "
        f"arm {rows.arms[arm].item()!r}"
    )
    return Finding("rare_feature", detail, {})


def from_reference(evidence: Evidence) -> list[Finding]:
    """What the reference has and the closed form lacks."""
    if (reference := evidence.fitted.reference) is None:
        return []
    family = FAMILIES[reference.family]
    bent = evidence.bend > thresholds.TYPICAL_SHIFT and not reference.baseline
    details = {
        "outlying_features": reference.trim and "some rows have outlying features",
        "drift": reference.change_at and "the coefficients change over time",
        "no_intercept": reference.baseline and "the rewards have a baseline",
        "nonlinear_mean": bent and "the mean reward is not linear in y",
    }
    if family.additive or family.link != evidence.closed.link:
        details |= filter(None, [family.departure(evidence.rows.reward)])
    if reference.noise_by:
        varying = validate.listing(reference.noise_by, 3)
        details["uneven_noise"] = f"the noise SD varies with {varying}"
    return [Finding(cause, str(detail), {}) for cause, detail in details.items() if detail]


def last_resort(evidence: Evidence) -> Finding:
    """The cause, when the likelihoods agree."""
    rows, prior, reference = evidence.rows, evidence.subject.prior, evidence.fitted.reference
    if (
        evidence.subject.belief is None
        and (abs(evidence.coefficients["shift"]) > thresholds.WORST_SHIFT).any()
    ):
        return Finding("shifted_mean", "its means are not those that these rounds give", {})
    informed = isinstance(prior, FixedPrior) or prior.sensor or prior.learn
    if reference and isinstance(reference.sensor, Sensor) and not informed:
        detail = "the reference uses what the sensor says about η, and the closed form does not"
        return Finding("unused_sensor", detail, {})
    if informed:
        return Finding("prior", "the prior still outweighs the data", {})
    pulls = np.bincount(rows.action, rows.weights, len(rows.arms))
    if (short := pulls < len(rows.features) + thresholds.SPARE_ROWS).any():
        arms = validate.listing(rows.arms[short], 3)
        detail = f"the rounds of arm {arms} cannot yet pin down the noise"
        return Finding("too_few_rounds", detail, {})
    return Finding("other", "the residuals show no single reason", {})
