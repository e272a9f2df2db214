"""Why the closed form differs from its reference, and what to do about it."""

import numpy as np
import xarray as xr

from bayesbandit import validate
from bayesbandit.checks import thresholds
from bayesbandit.checks.discrepancy import severity
from bayesbandit.checks.references.diagnosis import Finding
from bayesbandit.logs.schema import Rows
from bayesbandit.offline.reference import Reference
from bayesbandit.online.beliefs.posterior import solve
from bayesbandit.online.beliefs.prior import FixedPrior, Prior
from bayesbandit.robust import rare_events
from bayesbandit.validate import Array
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
    "other": "Look at the tables for where the two differ.",
}


def fixed_noise(rows: Rows, prior: Prior) -> Finding | None:
    """A noise SD that is held at the wrong value."""
    if not isinstance(prior, FixedPrior) or prior.noise_dof is not None:
        return None
    learned = solve(rows, Prior(shared=prior.shared))
    enough = learned.evidence.pulls >= min(thresholds.SPARE_ROWS, learned.evidence.pulls.max())
    sd, held = np.sqrt(learned.belief.var[enough]), prior.noise_sd
    found = f"{sd.min():.3g} to {sd.max():.3g}" if len(sd) > 1 else f"{sd[0]:.3g}"
    detail = f"the noise SD is held at {held:.3g}, but the residual SD is {found}"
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
    events = np.bincount(np.minimum(rows.action, blocks - 1), rare, blocks)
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


def from_reference(rows: Rows, reference: Reference, bend: float) -> list[Finding]:
    """What the reference has and the closed form lacks.

    `bend` is how far its expected rewards are from linear, in its own SDs.
    """
    family = reference.family
    bent = bend > thresholds.TYPICAL_SHIFT and not reference.baseline
    found = {
        "outlying_features": reference.trim and "some rows have outlying features",
        "drift": reference.change_at and "the coefficients change over time",
        "no_intercept": reference.baseline and "the rewards have a baseline",
        "nonlinear_mean": bent and "the mean reward is not linear in y",
        "heavy_tails": family.endswith("_t") and "the noise has heavy tails",
    }
    if family.startswith("hurdle"):
        zeros = f"{np.mean(rows.reward == 0):.0%} of them are zero and " * int(0 in rows.reward)
        found["heavy_tails"] = f"the rewards are far from normal: {zeros}they have a long tail"
    if reference.noise_by:
        found["uneven_noise"] = (
            f"the noise SD varies with {validate.listing(reference.noise_by, 3)}"
        )
    elif family in ("bernoulli", "negative_binomial"):
        found["uneven_noise"] = "such rewards vary more for some expected values than for others"
    return [Finding(cause, str(detail), {}) for cause, detail in found.items() if detail]


def last_resort(rows: Rows, prior: Prior, reference: Reference | None, pulls: Array) -> Finding:
    """The cause, when the likelihoods agree."""
    if reference and isinstance(reference.sensor, Sensor) and repr(prior) == "Prior()":
        detail = "the reference uses what the sensor says about η, and the closed form does not"
        return Finding("unused_sensor", detail, {})
    if isinstance(prior, FixedPrior) or prior.sensor or prior.learn:
        return Finding("prior", "the prior still outweighs the data", {})
    if (short := pulls < len(rows.features) + thresholds.SPARE_ROWS).any():
        arms = validate.listing(rows.arms[short], 3)
        return Finding(
            "too_few_rounds", f"the rounds of arm {arms} cannot yet pin down the noise", {}
        )
    return Finding("other", "the residuals show no single reason", {})
