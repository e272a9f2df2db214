"""From the criteria and the diagnosis to a verdict, in words."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesbandit.checks import causes, thresholds
from bayesbandit.checks.causes import Evidence
from bayesbandit.offline.families.registry import FAMILIES

# These are found in the closed form's own residuals, and hold however well the reference fits.
_SELF_EVIDENT = {
    "omitted_context_noise", "drift", "nonlinear_mean", "uneven_noise", "outlying_features",
    "arms_differ", "too_few_events", "no_intercept", "dropped_correlations",
}  # fmt: skip


class Verdict(NamedTuple):
    """The fields of a `Comparison` that state its conclusion."""

    verdict: str
    reason: str
    advice: str
    causes: tuple[str, ...] = ()
    direction: str = ""


def judge(evidence: Evidence) -> Verdict:
    """Adequate, inadequate or inconclusive, and why."""
    fitted, status = evidence.fitted, evidence.criteria.status.to_series()
    if repeated := _repeated_units(evidence):
        return repeated
    more_draws = f"more draws, such as draws={4 * fitted.tree['posterior'].sizes['draw']}"
    if problems := fitted.tree.attrs["problems"]:
        reason = f"The reference's MCMC fit cannot be relied on: {problems}."
        return Verdict("inconclusive", reason, f"Ask for {more_draws}, or a simpler reference.")

    findings = causes.causes(evidence) if (status == "broken").any() else []
    if fitted.misfit and not any(finding.cause in _SELF_EVIDENT for finding in findings):
        reason = (
            f"The reference ({fitted.description}) does not fit the log: {fitted.misfit.detail}."
        )
        return Verdict(
            "inconclusive", reason, "Pass a reference that does, such as your own model."
        )

    if findings:
        direction, gap = _direction(evidence.coefficients, evidence.rewards, evidence.criteria)
        reason = (
            f"The closed form is {direction}: {gap}. The likely cause is that {findings[0].detail}"
        )
        reason += "".join(f"; also, {finding.detail}" for finding in findings[1:2]) + "."
        names = tuple(finding.cause for finding in findings)
        advice = causes.advice(names, evidence.subject)
        if fitted.misfit:
            reason += f" Even the reference falls short: {fitted.misfit.detail}."
        else:
            advice += " Until then, take intervals from the reference's fit."
        return Verdict("inadequate", reason, advice, names, direction)

    if len(unclear := status.index[status == "unclear"]):
        reason = f"The {unclear[0]} is within Monte Carlo error of its limit."
        return Verdict("inconclusive", reason, f"Treat it as borderline, or ask for {more_draws}.")
    return _adequate(evidence)


def _repeated_units(evidence: Evidence) -> Verdict | None:
    """Where a unit's rounds are alike, the reference is too narrow as well, and cannot judge."""
    if evidence.clustering is None:
        return None
    inflation, shown, units = evidence.clustering
    if not (matters := shown & (inflation > thresholds.TYPICAL_RATIO)).any():
        return None
    ratios = evidence.coefficients.sd_ratio, evidence.rewards.sd_ratio.median("time")
    against_rounds = np.column_stack([ratio.transpose("arm", ...) for ratio in ratios])
    alike = (
        f"Rounds of the same unit are alike, among {units:,} units: resampling whole units makes "
        f"SDs up to {inflation[matters].max():.2g} times as large."
    )
    if not (matters & (against_rounds * thresholds.TYPICAL_RATIO < inflation)).any():
        reason = f"{alike} The closed form is about that wide, but the reference ignores units."
        return Verdict("inconclusive", reason, "Check it on one round of each unit.")
    reason = f"The closed form is too narrow, and so is the reference. {alike}"
    cause = "repeated_units"
    return Verdict("inadequate", reason, causes.ADVICE[cause], (cause,), "too narrow")


def _adequate(evidence: Evidence) -> Verdict:
    fitted, value = evidence.fitted, evidence.criteria.value.to_series()
    shift = value.filter(like="typical shift").max()
    ratio = value.filter(like="typical SD ratio").max()
    reason = (
        f"The closed form agrees with the reference ({fitted.description}): means typically within "
        f"{max(shift, 0.01):.2f} SD, and SDs within {max(ratio - 1, 0.01):.0%}."
    )
    if fitted.reference and FAMILIES[fitted.reference.family].conjugate:
        return Verdict("adequate", reason, "This checks only the computation, not the model.")
    if fitted.findings:
        reason += f" It does so although {fitted.findings[0].detail}."
    return Verdict("adequate", reason, "Nothing needs to change.")


def _direction(
    coefficients: xr.Dataset, rewards: xr.Dataset, criteria: xr.Dataset
) -> tuple[str, str]:
    """Which way the closed form errs, and by how much."""
    table = criteria.to_dataframe()
    broken = table[table.status == "broken"]
    ratios, shifts = (broken.filter(like=kind, axis=0) for kind in ("SD ratio", "shift"))
    gaps, direction = [], "off-centre"
    if len(ratios):
        of_rewards = "rewards" in ratios.index[0]
        ratio = (rewards if of_rewards else coefficients).sd_ratio.values
        ratio, limit = ratio[~np.isnan(ratio)], ratios.limit.iloc[0]
        narrow, wide = np.mean(ratio < 1 / limit), np.mean(ratio > limit)
        direction = "too narrow" if narrow > wide else "too wide"
        if min(narrow, wide) > max(narrow, wide) / 3:
            direction = "too narrow and too wide"
        low, middle, high = np.quantile(ratio, (0, 0.5, 1), method="nearest")
        what = "expected rewards" if of_rewards else "coefficients"
        span = f"{low:.2g} to {high:.2g}"
        if 1 / limit < middle < limit:  # Only some are off, and the median would hide them.
            gaps.append(f"its SDs of the {what} range from {span} times the reference's")
        else:
            gaps.append(f"its SDs of the {what} are {middle:.2g} times the reference's ({span})")
    if len(shifts):
        extent = "about" if shifts.index[0].startswith("typical") else "up to"
        gaps.append(f"its means are off by {extent} {shifts.value.iloc[0]:.2g} SD")
    if not gaps:
        gaps.append(f"it would choose another arm in {broken.value.iloc[0]:.0%} of rounds")
    return direction, ", and ".join(gaps)
