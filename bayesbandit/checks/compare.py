"""Set the closed-form posterior against MCMC, and give a verdict."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesbandit import runtime, validate
from bayesbandit.checks.comparison import Comparison
from bayesbandit.checks.criteria import criteria
from bayesbandit.checks.discrepancy import ClosedForm, coefficient_table, reward_table
from bayesbandit.checks.references.fitted import fit_reference
from bayesbandit.checks.verdict import judge
from bayesbandit.logs.schema import Rows, unpack
from bayesbandit.offline.reference import AnySensor
from bayesbandit.offline.terms import Terms
from bayesbandit.online.beliefs.posterior import describe, solve
from bayesbandit.online.beliefs.prior import Prior, check_prior
from bayesbandit.online.simulator.simulate import checkpoint_rounds
from bayesbandit.validate import Array

POINTS = 200  # logged observations at which expected rewards and choices are compared
MOST_PAIRS = 12_000  # of such observations and arms, as each pair takes a number for every draw
KEPT_DRAWS = 1000  # of a curved mean's linear part, for the plots


def compare(
    log: xr.Dataset,
    prior: Prior | None = None,
    sensor: AnySensor | None = None,
    seed: int | None = None,
    *,
    reference: Any = None,
    checkpoints: Iterable[int] | bool = False,
    prob: float = 0.9,
    draws: int | None = None,
    chains: int = 4,
    progress: bool = True,
) -> Comparison:
    """Can `posterior(log, prior)` be trusted?

    Parameters
    ----------
    prior
        The prior of the closed form under test, `Prior()` by default. The reference has its own.
    sensor
        What the reference knows of the sensor. By default, what `prior` knows.
    reference
        By default, the simplest model that the log's residuals do not contradict. Or a `Reference`;
        the name of a family; or your own `pm.Model`, with a variable `eta` (arm, feature) and, if
        the expected reward is not yᵀη, `expected_reward` (time, arm). "conjugate" fits the closed
        form's own model, which checks only the computation.
    checkpoints
        Round counts at which to repeat the comparison, or True for 100, 200, 500, 1,000, ...
        The result then has `history` and `trusted_from`.
    prob
        The mass of the intervals. It does not affect the verdict.
    draws, chains, progress
        As in `fit`.

    Returns
    -------
    Comparison
    """
    rows, prior, prob = unpack(log), check_prior(prior), validate.number("prob", prob, high=1)
    sampling = validate.seed(seed), draws, chains, progress and checkpoints is False

    def at(rounds: int) -> Comparison:
        with runtime.serial_blas():
            return _compare(rows.take(slice(rounds)), prior, sensor, reference, prob, sampling)

    if checkpoints is False:
        return at(len(rows))
    if hasattr(reference, "named_vars"):
        raise ValueError("a model of your own holds the whole log, so it cannot run at checkpoints")
    counts = checkpoint_rounds(None if checkpoints is True else checkpoints, len(rows), first=100)
    summaries = []
    with runtime.progress_bar(len(counts), "checkpoints", " fits", progress) as bar:
        for count in counts:
            result = at(count)
            words = {"verdict": result.verdict, "cause": result.cause or ""}
            figures = {name: result.to_dict()[name] for name in ("sd_ratio", "mass", "reward_lost")}
            summary = xr.Dataset({k: np.float64(v) for k, v in figures.items()} | words)
            summaries.append(summary.merge(result.criteria[["value", "limit"]]))
            bar.update()
    history = xr.concat(summaries, "checkpoint", join="outer").assign_coords(checkpoint=counts)
    return replace(result, history=history)


def _compare(
    rows: Rows, prior: Prior, sensor: Any, reference: Any, prob: float, sampling: tuple[Any, ...]
) -> Comparison:
    belief = solve(rows, prior).belief
    closed = ClosedForm(belief, len(rows.arms))
    fitted = fit_reference(rows, prior, sensor, reference, *sampling)

    count = min(max(POINTS, 3 * len(rows.features)), max(MOST_PAIRS // len(rows.arms), 8))
    rounds = rows.spaced(count)
    # A wild row would swamp the summaries with a prediction that no one would believe.
    wild = Terms(rows).outlying(rows.chosen[rounds])
    rounds = rounds if wild.all() else rounds[~wild]
    if fitted.eta is None:  # Without a row of its own, a rare category would go unchecked.
        missed = np.flatnonzero(np.ptp(rows.chosen[rounds], axis=0) == 0)
        differs = rows.chosen[:, missed] != rows.chosen[rounds[0], missed]
        rounds = np.union1d(rounds, differs.argmax(0)[differs.any(0)])
    points, means = rows.take(rounds), fitted.means(rounds)
    if fitted.eta is None:
        eta, known, bend = _linear_part(points, means)
        kept = ("sample", "arm", "feature"), eta[:: -(-len(eta) // KEPT_DRAWS)]
        fitted.tree["linear_part"] = xr.Dataset({"eta": kept}, rows.coords)
    else:
        eta, known, bend = fitted.eta, np.ones(closed.mean.shape, bool), 0.0
    coefficients = coefficient_table(closed, eta, rows, prob, known)
    rewards = reward_table(closed, means, points, prob)
    checked = criteria(coefficients, rewards)
    return Comparison(
        **judge(rows, prior, fitted, checked, coefficients, rewards, bend),
        reference=fitted.description,
        criteria=checked,
        coefficients=coefficients,
        rewards=rewards,
        closed=describe(belief, rows, prior, prob),
        fit=fitted.tree,
    )


def _linear_part(points: Rows, means: Array) -> tuple[Array, Array, float]:
    """For each draw of a curved mean, the best linear fit at the compared observations.

    For the closed form that fit is η itself. Also returns which coefficients those observations
    determine, and the size of what the fit leaves over, in the reference's SDs.
    """
    arms, size = len(points.arms), len(points.features)
    eta, known, bends = np.zeros((len(means), arms, size)), np.zeros((arms, size), bool), []
    for arm in range(arms):
        shown = slice(None) if points.available is None else points.available[:, arm]
        y, values = points.y[shown, min(arm, points.y.shape[1] - 1)], means[:, shown, arm]
        scale = np.linalg.norm(y, axis=0)
        scale[scale == 0] = 1
        inverse = np.linalg.pinv(y / scale, rtol=1e-9)
        known[arm] = np.isclose(np.einsum("ft,tf->f", inverse, y / scale), 1, rtol=0, atol=1e-6)
        eta[:, arm] = values @ inverse.T / scale
        bends.append((values.mean(0) - y @ eta[:, arm].mean(0)) / values.std(0).clip(1e-100))
    return eta, known, float(np.sqrt(np.mean(np.concatenate(bends) ** 2)))
