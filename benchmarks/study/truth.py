"""What the closed form's intervals really cover, and what its choices really lose."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

import bayesbandit as bb
from benchmarks.study.cases import Case

POINTS = 200  # observations at which expected rewards are checked
Z = 1.6449  # the half-width of a 90% normal interval, in SDs
FEW = 6  # Up to this many, each feature's coefficient is a kind of quantity, and each arm is seen.


def true_coefficients(case: Case) -> np.ndarray:
    """(arm, feature): the best linear fit to the truth, in the population."""
    means = case.expected(case.population)
    y = np.broadcast_to(case.population, (*means.shape, case.population.shape[-1]))
    return np.array([np.linalg.lstsq(y[:, a], means[:, a])[0] for a in range(means.shape[1])])


def measure(case: Case) -> dict[str, float]:
    """The share of each kind of quantity inside its 90% interval, and the reward lost."""
    closed = bb.posterior(case.log, case.options.get("prior"))
    eta, y = true_coefficients(case), case.population[:POINTS]
    inside = ((closed.eta_lower <= eta) & (eta <= closed.eta_upper)).values
    truth = case.expected(y)
    predicted = bb.predict(closed, y[:, 0] if y.shape[1] == 1 else y)
    held = ((predicted.lower <= truth) & (truth <= predicted.upper)).values
    error, var = predicted["mean"].values - truth, predicted.sd.values**2
    features, arms = closed.feature.values, len(eta)
    names = np.where((features == "intercept") | (len(features) <= FEW), features, "slopes")
    shares = {name: inside[:, names == name].mean() for name in np.unique(names)}
    shares["expected rewards"] = held.mean()
    if arms > 1 and case.log.attrs.get("parameters") != "shared":
        shares["gaps"] = np.mean(np.abs(np.diff(error)) <= Z * np.sqrt(var[:, 1:] + var[:, :-1]))
    for arm in range(arms if arms <= FEW else 0):
        shares[f"arm {arm}"] = (inside[arm].mean() + held[:, arm].mean()) / 2
    chosen = truth[np.arange(len(y)), predicted["mean"].values.argmax(1)]
    return shares | {"loss": np.mean(truth.max(1) - chosen)}


def average(measures: Iterable[dict[str, float]]) -> dict[str, float]:
    """Over logs."""
    values = defaultdict(list)
    for each in measures:
        for name, value in each.items():
            values[name].append(value)
    return {name: float(np.mean(each)) for name, each in values.items()}


def reference_coverage(case: Case, result: bb.Comparison) -> tuple[float, float]:
    """Of the 90% intervals in a comparison's tables: for coefficients, and for expected rewards."""
    y = case.log.y.sel(time=result.rewards.time).values
    truths = true_coefficients(case), case.expected(y[:, None] if y.ndim == 2 else y)
    return tuple(
        float(np.mean(abs(table.reference_mean - truth) <= Z * table.reference_sd))
        for table, truth in zip((result.coefficients, result.rewards), truths, strict=True)
    )


def remedy_coverage(case: Case, remedy: bb.Belief) -> float:
    """Of the expected rewards' 90% intervals, when `remedy` is solved on this case's log."""
    y = case.population[:POINTS]
    predicted = bb.predict(bb.posterior(case.log, remedy), y[:, 0] if y.shape[1] == 1 else y)
    truth = case.expected(y)
    return float(((predicted.lower <= truth) & (truth <= predicted.upper)).mean())
