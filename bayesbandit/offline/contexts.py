"""What an observation says about its hidden context, under a known sensor of any law.

Everything here is in terms of u, the independent components in x = `context_root` u.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from bayesbandit.validate import Array
from bayesbandit.world.laws import Law
from bayesbandit.world.sensor import Sensor

NODES = 256
MAX_SIGN_DIM = 10
NEGLIGIBLE = 1e-10  # the weight below which a ±1 state is dropped


class Nodes(NamedTuple):
    """p(u | y) for each row, as weighted points."""

    u: Array  # (row, node, context)
    log_weight: Array  # (row, node), normalised
    free: Array  # like u, on the unbounded scale that `bounded` maps to u

    def mean(self, values: Array) -> Array:
        """(row, context): the weighted mean of `values`, which is shaped like `u`."""
        return np.einsum("tk,tki->ti", np.exp(self.log_weight), values)

    def cov(self, a: Array, b: Array) -> Array:
        """(row, context, context): the weighted covariance of `a` with `b`."""
        weighted = (a - self.mean(a)[:, None]) * np.exp(self.log_weight)[..., None]
        return weighted.mT @ (b - self.mean(b)[:, None])


def obstacle(sensor: Sensor) -> str | None:
    """Why a model with this sensor cannot be sampled, if it cannot."""
    if sensor.gaussian:
        return None
    discrete = sensor.context_law.name == "sign"
    if (
        np.linalg.matrix_rank(np.linalg.pinv(sensor.noise_root) @ sensor.noise_root)
        < sensor.obs_dim
    ):
        return "a sensor that is not normal needs a noise covariance of full rank"
    if discrete and sensor.context_dim > MAX_SIGN_DIM:
        return f"±1 contexts are summed over exactly, for at most {MAX_SIGN_DIM} dimensions"
    if sensor.noise_law.name == "sign" or (sensor.noise_law.name == "uniform" and not discrete):
        return f"sensor noise with the law {sensor.noise_law.name!r} gives MCMC no gradient"
    return None


def whitened(sensor: Sensor, y: Array) -> tuple[Array, Array]:
    """y and the map from u to it, both rescaled so that the noise has independent unit entries."""
    inverse = np.linalg.inv(sensor.noise_root)
    return y @ inverse.T, inverse @ sensor.A @ sensor.context_root


def nodes(sensor: Sensor, y: Array) -> Nodes:
    """Every plausible state for ±1 contexts, and otherwise adaptive importance sampling."""
    seen, mixing = whitened(sensor, y)
    size, law = sensor.context_dim, sensor.context_law

    def weigh(u: Array, log_ratio: Array | float) -> Array:
        total = log_ratio + logpdf(sensor.noise_law, seen[:, None] - u @ mixing.T).sum(-1)
        if np.isneginf(total.max(1)).any():
            raise ValueError("the log has observations that this sensor cannot produce")
        return special.log_softmax(total, axis=1)

    if law.name == "sign":
        states = np.array(list(itertools.product((-1.0, 1.0), repeat=size)))
        log_weight = weigh(states[None], 0.0)
        kept = (log_weight > np.log(NEGLIGIBLE)).sum(1).max()
        order = np.argsort(-log_weight, axis=1)[:, :kept]
        log_weight = np.take_along_axis(log_weight, order, 1).clip(-700)
        return Nodes(states[order], log_weight, states[order])

    # A heavy-tailed proposal, moved three times onto each row's own posterior.
    proposal = stats.t(6)
    points = proposal.ppf(stats.qmc.Sobol(size, rng=0).random(NODES // 2))
    points = np.vstack([points, -points])
    centre = y @ sensor.unit_predictor.T
    cov = np.broadcast_to(sensor.unit_error_cov + 1e-12 * np.eye(size), (len(y), size, size))
    for _ in range(4):
        free = centre[:, None] + points @ np.linalg.cholesky(cov).mT
        u = bounded(law, free)
        prior = logpdf(Law() if law.name == "uniform" else law, free).sum(-1)
        found = Nodes(u, weigh(u, prior - proposal.logpdf(points).sum(-1)), free)
        centre, cov = found.mean(free), 0.8 * found.cov(free, free) + 0.2 * cov
    return found


def bounded(law: Law, free: Array) -> Array:
    """A uniform component is a transformed standard normal. The other laws need no transform."""
    return law.scale * special.erf(free / np.sqrt(2)) if law.name == "uniform" else free


def logpdf(law: Law, value: Array) -> Array:
    """The log density of a continuous law, up to a constant."""
    z = value / law.scale
    if law.df is not None:
        return -(law.df + 1) / 2 * np.log1p(z**2 / law.df)
    if law.name == "uniform":
        return np.where(np.abs(z) <= 1, 0.0, -np.inf)
    return -np.abs(z) if law.name == "laplace" else -0.5 * z**2


def chunks(rows: int, size: int = 512) -> list[slice]:
    """Consecutive slices that cover `rows` rows."""
    return [slice(first, min(first + size, rows)) for first in range(0, rows, size)]
