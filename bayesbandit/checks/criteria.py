"""Hold the discrepancies against the thresholds."""

import numpy as np
import xarray as xr
from scipy.special import ndtri

from bayesbandit.checks import thresholds
from bayesbandit.validate import Array


def criteria(coefficients: xr.Dataset, rewards: xr.Dataset) -> xr.Dataset:
    """`value`, its Monte Carlo `margin`, its `limit` and its `status`, for each criterion.

    A criterion is "broken" or "met" only by more than its margin, and is otherwise "unclear".
    SD ratios count alike in both directions: 0.5 has the value 2.
    """
    found = {}
    for what, table in (("coefficients", coefficients), ("expected rewards", rewards)):
        ratio = table.sd_ratio.clip(1e-300, 1e300)
        measures = {
            "shift": (table["shift"].clip(-1e100, 1e100), table.shift_mcse),
            "SD ratio": (np.log(ratio), table.sd_ratio_mcse / ratio),
        }
        for name, pair in measures.items():
            value, error = (np.asarray(v.transpose("arm", ...)) for v in pair)
            known = np.isfinite(value)
            if not known.any():
                continue
            value, error = np.where(known, value, 0), np.where(known & np.isfinite(error), error, 0)
            # Errors within an arm move together, so only the arms count as independent.
            typical = _root_mean_square(value, error, known, None)
            typical = typical[0], typical[1] * _z(1) / np.sqrt(known.any(1).sum())
            # A single expected reward can be odd without harm, so there the worst case is an arm.
            if table is rewards:
                value, error = _root_mean_square(value, error, known, 1)
            margin = error * _z(value.size)
            worst = np.unravel_index(np.argmax(np.abs(value) + margin), value.shape)
            surest = np.unravel_index(np.argmax(np.abs(value) - margin), value.shape)
            limits = thresholds.TYPICAL_SHIFT, thresholds.WORST_SHIFT
            if name == "SD ratio":
                limits = np.log(thresholds.TYPICAL_RATIO), np.log(thresholds.WORST_RATIO)
            at = surest if abs(value[surest]) - margin[surest] > limits[1] else worst
            for kind, (size, allowed), limit in zip(
                ("typical", "worst"), (typical, (abs(value[at]), margin[at])), limits, strict=True
            ):
                status = _status(size, allowed, limit)
                if name == "SD ratio":
                    size, allowed, limit = np.exp(size), np.exp(size) * allowed, np.exp(limit)
                found[f"{kind} {name} of {what}"] = size, allowed, limit, status

    distance = float(abs(rewards.closed_choice - rewards.reference_choice).sum("arm").mean()) / 2
    noise = float(rewards.choice_mcse.sum("arm").mean()) / 2
    # Noise only ever adds to this distance, so it cannot hide one that is too large.
    above = distance > thresholds.CHOICE_DISTANCE
    status = _status(distance, noise * above, thresholds.CHOICE_DISTANCE)
    found["share of choices that differ"] = distance, noise, thresholds.CHOICE_DISTANCE, status
    columns = zip(
        ("value", "margin", "limit", "status"), zip(*found.values(), strict=True), strict=True
    )
    return xr.Dataset(
        {k: ("criterion", np.array(v)) for k, v in columns}, {"criterion": list(found)}
    )


def _root_mean_square(
    value: Array, error: Array, known: Array, axis: int | None
) -> tuple[Array, Array]:
    """That of the true values, with the Monte Carlo noise taken out, and that of the noise."""
    count = known.sum(axis).clip(1)
    noise = (error**2).sum(axis) / count
    return np.sqrt(((value**2).sum(axis) / count - noise).clip(0)), np.sqrt(noise)


def _z(count: int) -> float:
    return float(-ndtri(thresholds.MONTE_CARLO_LEVEL / count))


def _status(value: float | Array, margin: float | Array, limit: float) -> str:
    return "broken" if value - margin > limit else "met" if value + margin <= limit else "unclear"
