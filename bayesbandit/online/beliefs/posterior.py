"""The closed-form posterior of a log."""

from dataclasses import replace

import numpy as np
import xarray as xr

from bayesbandit import validate
from bayesbandit.logs.design import Design
from bayesbandit.logs.provenance import marks
from bayesbandit.logs.schema import Rows, design_of, unpack
from bayesbandit.online.beliefs.approximation import Approximation
from bayesbandit.online.beliefs.belief import Belief, as_belief, shortest
from bayesbandit.online.beliefs.forgetting import check_half_life, log_weights
from bayesbandit.online.beliefs.prior import Prior
from bayesbandit.records import to_json, to_record
from bayesbandit.version import __version__


def posterior(
    log: xr.Dataset,
    prior: Belief | Prior | None = None,
    prob: float = 0.9,
    *,
    half_life: float | None = None,
) -> xr.Dataset:
    """The closed-form posterior of each arm's coefficients η, given all of `log`.

    Parameters
    ----------
    log
        From `read_log`, an agent, or one policy and replicate of a run.
    prior
        A `Belief` or a `Prior`. `Prior()` by default.
    prob
        The mass of the equal-tailed intervals.
    half_life
        Forget old rounds, as an `Agent` would.

    Returns
    -------
    xr.Dataset
        `eta_mean`, `eta_sd`, `eta_lower` and `eta_upper` (arm, feature); `eta_cov` (arm, feature,
        other_feature); `residual_sd`, `dof` and `pulls` (arm). η is multivariate Student-t with
        `dof` degrees of freedom, which is normal where the prior fixes the noise SD.

    Examples
    --------
    >>> log = xr.Dataset({"y": (("time", "feature"), [[1], [1]]), "action": ("time", ["a", "a"])})
    >>> posterior(log.assign(reward=("time", [1, 2])), Prior.paper(1)).eta_mean.round(6).item()
    1.0
    """
    prob = validate.number("prob", prob, high=1)
    return posterior_of(log, unpack(log), as_belief(prior), prob, check_half_life(half_life))


def posterior_of(
    log: xr.Dataset, rows: Rows, belief: Belief, prob: float, half_life: float | None
) -> xr.Dataset:
    """The same, for checked arguments."""
    if half_life:
        rows = replace(rows, weight=log_weights(log, half_life))
    return describe(belief.solve(rows), rows, design_of(log, rows), prob, belief, half_life)


def describe(
    approximation: Approximation,
    rows: Rows,
    design: Design,
    prob: float,
    belief: Belief | None,
    half_life: float | None,
) -> xr.Dataset:
    """A posterior of `rows` as a Dataset that records where it came from."""
    pulls = np.bincount(rows.action, minlength=len(rows.arms))
    data = approximation.to_dataset(prob, pulls=pulls)
    data.attrs |= {"seen": marks(rows), "version": __version__}
    data.attrs |= {} if belief is None else {"prior": to_json(to_record(shortest(belief)))}
    data.attrs |= {"half_life": half_life} if half_life else {}
    return design.record_in(data)
