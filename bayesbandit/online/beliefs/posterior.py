"""The closed-form posterior of a log."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from bayesbandit import validate
from bayesbandit.logs.provenance import marks
from bayesbandit.logs.schema import Rows, unpack
from bayesbandit.online.beliefs.gaussian import Belief, new_belief, roots
from bayesbandit.online.beliefs.normal.scaling import FIXED, Start, rebuild, scale_prior
from bayesbandit.online.beliefs.prior import Prior, check_prior
from bayesbandit.online.beliefs.statistics import Evidence, gather, new_evidence
from bayesbandit.records import to_json, to_record
from bayesbandit.robust import spreads
from bayesbandit.validate import Array
from bayesbandit.version import __version__

SCALE_SAMPLE = 20_000


class Solution(NamedTuple):
    """The closed form, with the statistics and the scaled prior that it came from."""

    belief: Belief
    evidence: Evidence
    start: Start
    centre: Array  # (feature + 1,), the reward last; 0 under a fixed prior
    spread: Array  # likewise; 1 under a fixed prior


def posterior(log: xr.Dataset, prior: Prior | None = None, prob: float = 0.9) -> xr.Dataset:
    """The conjugate posterior of each arm's coefficients η, given all of `log`.

    Parameters
    ----------
    log
        From `read_log`, an agent, or one policy and replicate of a run.
    prior
        `Prior()` by default.
    prob
        The mass of the equal-tailed intervals.

    Returns
    -------
    xr.Dataset
        `eta_mean`, `eta_sd`, `eta_lower` and `eta_upper` (arm, feature); `eta_cov` (arm, feature,
        other_feature); `residual_sd`, `dof` and `pulls` (arm). η is multivariate Student-t with
        `dof` degrees of freedom, which is normal where the prior fixes the noise SD.
    """
    prior, rows = check_prior(prior), unpack(log)
    prob = validate.number("prob", prob, high=1)
    return describe(solve(rows, prior).belief, rows, prior, prob)


def solve(rows: Rows, prior: Prior, weight: Array | None = None) -> Solution:
    """Condition `prior` on `rows`, each counted `weight` times."""
    blocks, size = prior.blocks(len(rows.arms), rows.shared), len(rows.features)
    start, evidence = prior.start(blocks, size, rows.intercept), new_evidence(blocks, size)
    weight = np.ones(len(rows)) if weight is None else weight
    gather(evidence, rows.chosen, rows.action, rows.reward, weight)
    centre, spread = np.zeros(size + 1), np.ones(size + 1)
    if start.mode != FIXED:
        columns = (_spreads(x, rows) for x in (rows.chosen, rows.reward[:, None]))
        centre, spread, share = map(np.concatenate, zip(*columns, strict=True))
        scale_prior(start, evidence, centre, spread, max(share[-1], 1 / len(rows)))
    belief = new_belief(blocks, size, rows.intercept)
    rebuild(belief, start, evidence)
    return Solution(belief, evidence, start, centre, spread)


def _spreads(columns: Array, rows: Rows) -> Array:
    """In a long log, from evenly spaced rounds, but for columns that too few of those vary in."""
    sample = rows.spaced(SCALE_SAMPLE)
    found = np.array(spreads(columns[sample], rows.intercept >= 0))
    rare = found[2] * len(sample) < 1000
    if columns is rows.chosen and rows.intercept >= 0:
        rare[rows.intercept] = False
    if len(sample) < len(rows) and rare.any():
        found[:, rare] = spreads(np.ascontiguousarray(columns[:, rare]), rows.intercept >= 0)
    return found


def marginals(
    mean: Array, diagonal: Array, var: Array, dof: Array, prob: float
) -> dict[str, Array]:
    """Each coefficient's mean, SD and interval, given the diagonal of FᵀF."""
    scale = np.sqrt(var[..., None] * diagonal)
    half = scale * stdtrit(dof, (1 + prob) / 2)[..., None]
    return {
        "eta_mean": mean,
        "eta_sd": scale / np.sqrt(1 - 2 / dof)[..., None],
        "eta_lower": mean - half,
        "eta_upper": mean + half,
    }


def describe(belief: Belief, rows: Rows, prior: Prior, prob: float) -> xr.Dataset:
    """A belief, labelled. A shared parameter is repeated for each arm."""
    block = np.minimum(np.arange(len(rows.arms)), len(belief.var) - 1)
    var, dof, root = belief.var[block], belief.dof[block], roots(belief)
    cov = (root.mT @ root)[block]
    summary = marginals(belief.mean[block], np.diagonal(cov, 0, 1, 2), var, dof, prob)
    cov *= (var / (1 - 2 / dof))[:, None, None]
    return xr.Dataset(
        {name: (("arm", "feature"), values) for name, values in summary.items()}
        | {
            "eta_cov": (("arm", "feature", "other_feature"), cov),
            "residual_sd": ("arm", np.sqrt(var)),
            "dof": ("arm", dof),
            "pulls": ("arm", np.bincount(rows.action, minlength=len(rows.arms))),
        },
        rows.coords | {"other_feature": rows.features},
        {
            "prob": prob,
            "prior": to_json(to_record(prior)),
            "seen": marks(rows),
            "version": __version__,
        },
    )
