"""From the criteria and the diagnosis to a verdict, in words."""

from typing import Any

import numpy as np
import xarray as xr

from bayesbandit.checks import causes
from bayesbandit.checks.references.diagnosis import Finding
from bayesbandit.checks.references.fitted import Fitted
from bayesbandit.logs.schema import Rows
from bayesbandit.online.beliefs.prior import Prior

# These are found in the closed form's own residuals, and hold however well the reference fits.
_SELF_EVIDENT = {
    "omitted_context_noise", "drift", "nonlinear_mean", "uneven_noise", "outlying_features",
    "arms_differ", "too_few_events", "no_intercept",
}  # fmt: skip


def judge(
    rows: Rows,
    prior: Prior,
    fitted: Fitted,
    criteria: xr.Dataset,
    coefficients: xr.Dataset,
    rewards: xr.Dataset,
    bend: float,
) -> dict[str, Any]:
    """The `verdict`, `reason`, `advice`, `causes` and `direction` of a comparison."""

    def result(verdict: str, reason: str, advice: str, **rest: Any) -> dict[str, Any]:
        words = {"verdict": verdict, "reason": reason, "advice": advice}
        return words | {"causes": (), "direction": ""} | rest

    if problems := fitted.tree.attrs["problems"]:
        reason = f"The reference's MCMC fit cannot be relied on: {problems}."
        return result("inconclusive", reason, "Ask for more draws, or for a simpler reference.")

    broken = criteria.criterion[criteria.status == "broken"].values.tolist()
    itself = fitted.reference is not None and fitted.reference.family == "conjugate"
    found = _causes(rows, prior, fitted, bend, coefficients) if broken else []
    if fitted.misfit and not any(finding.cause in _SELF_EVIDENT for finding in found):
        reason = (
            f"The reference ({fitted.description}) does not fit the log: {fitted.misfit.detail}."
        )
        return result("inconclusive", reason, "Pass a reference that does, such as your own model.")

    if broken:
        direction, gap = _direction(coefficients, rewards, criteria)
        reason = (
            f"The closed form is {direction}: {gap}. The likely cause is that {found[0].detail}"
        )
        reason += "".join(f"; also, {finding.detail}" for finding in found[1:2]) + "."
        names = tuple(finding.cause for finding in found)
        advice = causes.ADVICE[names[0]]
        if fitted.misfit:
            reason += f" Even the reference falls short: {fitted.misfit.detail}."
        else:
            advice += " Until then, take intervals from the reference's fit."
        return result("inadequate", reason, advice, causes=names, direction=direction)

    if unclear := criteria.criterion[criteria.status == "unclear"].values.tolist():
        reason = f"The {unclear[0]} is within Monte Carlo error of its limit."
        return result("inconclusive", reason, "Treat it as borderline, or ask for more draws.")

    value = criteria.value.to_series()
    shift = value.filter(like="typical shift").max()
    ratio = value.filter(like="typical SD ratio").max()
    reason = (
        f"The closed form agrees with the reference ({fitted.description}): means typically within "
        f"{max(shift, 0.01):.2f} SD, and SDs within {max(ratio - 1, 0.01):.0%}."
    )
    if itself:
        return result("adequate", reason, "This checks only the computation, not the model.")
    if fitted.findings:
        reason += f" It does so although {fitted.findings[0].detail}."
    return result("adequate", reason, "Nothing needs to change.")


def _causes(
    rows: Rows, prior: Prior, fitted: Fitted, bend: float, coefficients: xr.Dataset
) -> list[Finding]:
    blocks = prior.blocks(len(rows.arms), rows.shared)
    found = list(fitted.findings)
    if scarce := causes.few_events(rows, blocks):
        found.insert(0, scarce)
    if noise := causes.fixed_noise(rows, prior):
        found.append(noise)
    if not found and (rare := causes.rare_feature(rows, blocks, coefficients)):
        found.append(rare)
    if fitted.reference and not found:
        found = causes.from_reference(rows, fitted.reference, bend)
    pulls = np.bincount(rows.action, minlength=len(rows.arms))
    return found or [causes.last_resort(rows, prior, fitted.reference, pulls)]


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
