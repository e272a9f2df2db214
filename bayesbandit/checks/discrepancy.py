"""How far the closed form is from a reference's draws, with Monte Carlo errors."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from scipy import special, stats

from bayesbandit.checks import thresholds
from bayesbandit.logs.schema import Rows
from bayesbandit.online.beliefs.gaussian import Belief, roots
from bayesbandit.online.policies import probabilities
from bayesbandit.validate import Array

BATCHES = 40  # Monte Carlo errors come from the means of this many runs of consecutive draws.


class ClosedForm:
    """A belief as one multivariate t for each arm: η = mean + t @ root."""

    def __init__(self, belief: Belief, arms: int) -> None:
        block = np.minimum(np.arange(arms), len(belief.var) - 1)
        self.shared = len(belief.var) == 1
        self.mean, self.dof = belief.mean[block], belief.dof[block]
        self.root = (roots(belief) * np.sqrt(belief.var)[:, None, None])[block]


def coefficient_table(
    closed: ClosedForm, eta: Array, rows: Rows, prob: float, known: Array
) -> xr.Dataset:
    """Coefficient by coefficient, and jointly for each arm. `eta` is (draw, arm, feature).

    Only the entries marked in `known` (arm, feature) are compared.
    """
    scale = np.where(known, np.linalg.norm(closed.root, axis=1), np.nan)
    columns = _marginal(closed.mean, scale, closed.dof[:, None], eta, prob)
    table = xr.Dataset({k: (("arm", "feature"), v) for k, v in columns.items()}, rows.coords)
    joint = [
        _joint(closed.mean[a, k], closed.root[a][:, k], closed.dof[a], eta[:, a, k])
        for a, k in enumerate(known)
    ]
    table["kl"], table["pareto_k"] = (("arm", values) for values in np.transpose(joint))
    return table


def severity(table: xr.Dataset) -> xr.DataArray:
    """How far each entry is from agreement, where 1 is a worst-case limit."""
    ratio = np.log(table.sd_ratio) / np.log(thresholds.WORST_RATIO)
    return ((table["shift"] / thresholds.WORST_SHIFT) ** 2 + ratio**2) ** 0.5


def reward_table(closed: ClosedForm, means: Array, rows: Rows, prob: float) -> xr.Dataset:
    """Each arm's expected reward and choice probability. `means` is (draw, round, arm)."""
    y = np.broadcast_to(rows.y, (len(rows), len(rows.arms), len(rows.features)))
    available = np.ones(y.shape[:2], bool) if rows.available is None else rows.available
    mean, loadings = np.vecdot(y, closed.mean), np.matvec(closed.root, y)
    scale = np.linalg.norm(loadings, axis=-1)
    columns = _marginal(mean, np.where(available, scale, np.nan), closed.dof, means, prob)

    mean = np.where(available, mean, -np.inf)
    if closed.shared:
        chosen = probabilities.correlated(mean, loadings, np.full(len(rows), closed.dof[0]))
    else:
        chosen = probabilities.independent(mean, scale, np.tile(closed.dof, (len(rows), 1)))
    wins, error = _mean_and_error(probabilities.shares(np.where(available, means, -np.inf)))
    columns |= {"closed_choice": chosen, "reference_choice": wins, "choice_mcse": error}

    coords = {"time": rows.time, "arm": rows.arms}
    table = xr.Dataset({k: (("time", "arm"), v) for k, v in columns.items()}, coords)
    value = columns["reference_mean"]
    best = np.where(available, value, -np.inf).max(1)
    table["reward_lost"] = "time", (best - (probabilities.shares(mean) * value).sum(1)).clip(0)
    return table


def _marginal(mean: Array, scale: Array, dof: Array, draws: Array, prob: float) -> dict[str, Array]:
    """A t of the given mean, scale and dof, against draws. What neither varies becomes NaN."""
    sd, half = scale / np.sqrt(1 - 2 / dof), scale * special.stdtrit(dof, (1 + prob) / 2)
    centre, centre_error = _mean_and_error(draws)
    var, var_error = _mean_and_error((draws - centre) ** 2)
    mass, mass_error = _mean_and_error(np.abs(draws - mean) <= half)
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = np.sqrt(np.where(np.isnan(scale), np.nan, var))
        shift, ratio, relative = (mean - centre) / spread, sd / spread, var_error / var / 2
        return {
            "closed_mean": mean,
            "closed_sd": sd,
            "reference_mean": centre,
            "reference_sd": spread,
            "shift": shift,
            "shift_mcse": np.hypot(centre_error / spread, shift * relative),
            "sd_ratio": ratio,
            "sd_ratio_mcse": ratio * relative,
            "mass": np.where(np.isnan(ratio), np.nan, mass),
            "mass_mcse": mass_error,
        }


def _mean_and_error(draws: Array) -> tuple[Array, Array]:
    batches = min(BATCHES, len(draws))
    means = draws[: len(draws) // batches * batches].reshape(batches, -1, *draws.shape[1:]).mean(1)
    return draws.mean(0), means.std(0, ddof=1) / np.sqrt(batches)


def _joint(mean: Array, root: Array, dof: float, draws: Array) -> tuple[float, float]:
    """KL(reference ‖ closed form), and the Pareto k̂ of reweighting the closed form's draws.

    Both are for normals with the two posteriors' moments, on the closed form's own span.
    """
    scale = np.linalg.norm(root, axis=0).clip(1e-300)
    _, values, axes = np.linalg.svd(root / scale / np.sqrt(1 - 2 / dof), full_matrices=False)
    kept = values > 1e-10
    z = (draws - mean) / scale @ axes[kept].T / values[kept]
    if not kept.any() or len(z) < 4 * kept.sum():
        return np.nan, np.nan
    if np.linalg.eigvalsh(np.atleast_2d(np.cov(z.T)))[0] < 1e-12:
        return np.inf, np.inf

    def divergence(z: Array) -> float:
        cov = np.atleast_2d(np.cov(z.T))
        return (np.trace(cov) + (z.mean(0) ** 2).sum() - len(cov) - np.linalg.slogdet(cov)[1]) / 2

    # Monte Carlo noise adds to the divergence in proportion to 1 / draws, so the halves remove it.
    kl = 2 * divergence(z) - np.mean([divergence(half) for half in np.array_split(z, 2)])
    proposals = np.random.default_rng(0).standard_normal((4000, z.shape[1]))
    target: Any = stats.multivariate_normal(z.mean(0), np.cov(z.T), allow_singular=True)
    log_ratio = target.logpdf(proposals) + (proposals**2).sum(1) / 2
    with np.errstate(over="ignore"):  # in smoothed weights that are not used
        pareto_k = array_stats.psislw(-log_ratio)[1]  # psislw negates its input.
    return max(float(kl), 0.0), float(pareto_k)
