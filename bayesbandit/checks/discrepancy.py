"""How far the closed form is from a reference's draws, with Monte Carlo errors."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from scipy import stats

from bayesbandit.logs.schema import Rows
from bayesbandit.online.beliefs.approximation import Approximation, Marginals
from bayesbandit.online.beliefs.gaussian import t_variance
from bayesbandit.online.policies import probabilities
from bayesbandit.validate import Array

# Monte Carlo errors come from the means of this many runs of consecutive draws. ArviZ's `mcse`
# takes 0.13 ms a quantity, which for the 3,000 to 36,000 here would be most of a comparison.
BATCHES = 40
PROPOSALS = 4000  # for Pareto k
LEAST_DRAWS = 4  # for each dimension, to estimate a covariance from half of them
LIKE_ONE_SD = 1.5  # An SD too small by this factor costs as much coverage as a shift of one.
SINGULAR = 1e-10  # A direction narrower than this, on the correlation scale, has no width.


def coefficient_table(
    closed: Approximation, eta: Array, rows: Rows, prob: float, known: Array
) -> xr.Dataset:
    """Coefficient by coefficient, and jointly for each arm. `eta` is (draw, arm, feature).

    Only the entries marked in `known` (arm, feature) are compared.
    """
    marginals, columns, joint = closed.coefficients(len(known), prob), [], []
    for arm, (block, kept) in enumerate(zip(closed.blocks(len(known)), known, strict=True)):
        draws, root = (
            eta[:, arm].copy(),
            closed.root[block] * np.sqrt(t_variance(closed.dof[block])),
        )
        columns.append(_marginal(Marginals(*(each[arm] for each in marginals)), draws, kept))
        joint.append(_joint(closed.mean[block, kept], root[:, kept], draws[:, kept]))
    variables = {
        name: (("arm", "feature"), [each[name] for each in columns]) for name in columns[0]
    }
    table = xr.Dataset(variables, rows.coords)
    table["kl"], table["pareto_k"] = (("arm", values) for values in np.transpose(joint))
    return table


def severity(table: xr.Dataset) -> xr.DataArray:
    """How far each entry is from agreement, where a shift of one SD counts 1."""
    return (table["shift"] ** 2 + (np.log(table.sd_ratio) / np.log(LIKE_ONE_SD)) ** 2) ** 0.5


def reward_table(closed: Approximation, means: Array, rows: Rows, prob: float) -> xr.Dataset:
    """Each arm's expected reward and choice probability. `means` is (draw, round, arm)."""
    y, available = rows.by_arm, rows.offered
    marginals = closed.expected_reward(y, prob)
    columns = _marginal(marginals, means, available)

    # A link keeps the arms' order, so Thompson sampling can compare the linear predictors.
    loadings = closed.loadings(y)
    loadings = loadings if closed.shared else np.linalg.norm(loadings, axis=-1, keepdims=True)
    scores = np.where(available, closed.linear_predictor(y), -np.inf)
    chosen = probabilities.of_scores(scores, np.broadcast_to(closed.dof, scores.shape), loadings)
    mean = np.where(available, marginals.mean, -np.inf)
    wins, error = _mean_and_error(probabilities.shares(np.where(available, means, -np.inf)))
    columns |= {"closed_choice": chosen, "reference_choice": wins, "choice_mcse": error}

    coords = {"time": rows.time, "arm": rows.arms}
    table = xr.Dataset({k: (("time", "arm"), v) for k, v in columns.items()}, coords)
    value = columns["reference_mean"]
    best = np.where(available, value, -np.inf).max(1)
    table["reward_lost"] = "time", (best - (probabilities.shares(mean) * value).sum(1)).clip(0)
    return table


def _marginal(closed: Marginals, draws: Array, compared: Array) -> dict[str, Array]:
    """The closed form against draws. What is not `compared`, or neither varies, becomes NaN."""
    mean, sd = closed.mean, np.where(compared, closed.sd, np.nan)
    centre, centre_error = _mean_and_error(draws)
    var, var_error = _mean_and_error((draws - centre) ** 2)
    mass, mass_error = _mean_and_error((closed.lower <= draws) & (draws <= closed.upper))
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = np.sqrt(np.where(compared, var, np.nan))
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


def _joint(mean: Array, root: Array, draws: Array) -> tuple[float, float]:
    """KL(reference ‖ closed form), and the Pareto k̂ of reweighting the closed form's draws.

    Both are for normals with the two posteriors' moments, on the closed form's own span. Where it
    is standard, and the reference is N(m, S), KL = (tr S + mᵀm − dimensions − log det S) / 2.
    """
    scale = np.linalg.norm(root, axis=0).clip(1e-300)
    _, values, axes = np.linalg.svd(root / scale, full_matrices=False)
    kept = values > SINGULAR
    z = (draws - mean) / scale @ axes[kept].T / values[kept]
    if not kept.any() or len(z) < LEAST_DRAWS * kept.sum():
        return np.nan, np.nan
    if np.linalg.eigvalsh(np.atleast_2d(np.cov(z.T)))[0] < SINGULAR / 100:
        return np.inf, np.inf

    def divergence(z: Array) -> float:
        cov = np.atleast_2d(np.cov(z.T))
        return (np.trace(cov) + (z.mean(0) ** 2).sum() - len(cov) - np.linalg.slogdet(cov)[1]) / 2

    # Monte Carlo noise adds to the divergence in proportion to 1 / draws, so the halves remove it.
    kl = 2 * divergence(z) - np.mean([divergence(half) for half in np.array_split(z, 2)])
    proposals = np.random.default_rng(0).standard_normal((PROPOSALS, z.shape[1]))
    target: Any = stats.multivariate_normal(z.mean(0), np.cov(z.T), allow_singular=True)
    log_ratio = target.logpdf(proposals) + (proposals**2).sum(1) / 2
    with np.errstate(over="ignore"):  # in smoothed weights that are not used
        pareto_k = array_stats.psislw(-log_ratio)[1]  # psislw negates its input.
    return max(float(kl), 0.0), float(pareto_k)
