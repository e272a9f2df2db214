"""Hold the discrepancies against the thresholds."""

from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.special import ndtri

from bayesbandit.checks import thresholds
from bayesbandit.validate import MAX_MAGNITUDE, Array


class Criterion(NamedTuple):
    """It is "broken" or "met" only by more than its Monte Carlo margin, and otherwise "unclear"."""

    value: float
    margin: float
    limit: float
    status: str

    @classmethod
    def of(cls, value: float, margin: float, limit: float) -> Self:
        """With the status that these imply."""
        met = "met" if value + margin <= limit else "unclear"
        return cls(value, margin, limit, "broken" if value - margin > limit else met)

    def exponentiated(self) -> "Criterion":
        """From the scale of logarithms."""
        value = np.exp(self.value)
        return Criterion(value, value * self.margin, np.exp(self.limit), self.status)


def criteria(coefficients: xr.Dataset, rewards: xr.Dataset) -> xr.Dataset:
    """The fields of each `Criterion`. SD ratios count alike both ways: 0.5 has the value 2."""
    checked = {}
    for what, table in (("coefficients", coefficients), ("expected rewards", rewards)):
        # A single expected reward can be odd without harm, so there the worst case is an arm.
        by_arm, ratio = table is rewards, table.sd_ratio.clip(1 / MAX_MAGNITUDE, MAX_MAGNITUDE)
        shift = table["shift"].clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        limits = np.array([thresholds.TYPICAL_SHIFT, thresholds.WORST_SHIFT])
        for kind, each in _typical_and_worst(shift, table.shift_mcse, limits, by_arm).items():
            checked[f"{kind} shift of {what}"] = each
        limits = np.log([thresholds.TYPICAL_RATIO, thresholds.WORST_RATIO])
        error = table.sd_ratio_mcse / ratio
        for kind, each in _typical_and_worst(np.log(ratio), error, limits, by_arm).items():
            checked[f"{kind} SD ratio of {what}"] = each.exponentiated()

    # The total variation distance. Noise only adds to it, so cannot hide one that is too large.
    distance = float(abs(rewards.closed_choice - rewards.reference_choice).sum("arm").mean()) / 2
    noise, limit = float(rewards.choice_mcse.sum("arm").mean()) / 2, thresholds.CHOICE_DISTANCE
    choices = Criterion.of(distance, noise * (distance > limit), limit)
    checked["share of choices that differ"] = choices._replace(margin=noise)
    columns = zip(Criterion._fields, zip(*checked.values(), strict=True), strict=True)
    return xr.Dataset(
        {k: ("criterion", np.array(v)) for k, v in columns}, {"criterion": list(checked)}
    )


def _typical_and_worst(
    values: Any, errors: Any, limits: Array, by_arm: bool
) -> dict[str, Criterion]:
    """For a measure that is 0 at agreement: its root mean square, and its largest size."""
    value, error = (np.asarray(each.transpose("arm", ...)) for each in (values, errors))
    if not (known := np.isfinite(value)).any():
        return {}
    value, error = np.where(known, value, 0), np.where(known & np.isfinite(error), error, 0)
    size, noise = _root_mean_square(value, error, known, None)
    # Errors within an arm move together, so only the arms count as independent.
    typical = Criterion.of(float(size), noise * _z(1) / np.sqrt(known.any(1).sum()), limits[0])
    if by_arm:
        value, error = _root_mean_square(value, error, known, 1)
    value, margin = np.abs(value).ravel(), error.ravel() * _z(value.size)
    surest = np.argmax(value - margin)
    at = surest if value[surest] - margin[surest] > limits[1] else np.argmax(value + margin)
    return {"typical": typical, "worst": Criterion.of(value[at], margin[at], limits[1])}


def _root_mean_square(
    value: Array, error: Array, known: Array, axis: int | None
) -> tuple[Array, Array]:
    """That of the true values, with the Monte Carlo noise taken out, and that of the noise."""
    count = known.sum(axis).clip(1)
    noise = (error**2).sum(axis) / count
    return np.sqrt(((value**2).sum(axis) / count - noise).clip(0)), np.sqrt(noise)


def _z(count: int) -> float:
    return float(-ndtri(thresholds.MONTE_CARLO_LEVEL / count))
