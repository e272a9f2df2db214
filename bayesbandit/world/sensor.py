"""How a hidden context becomes an observation."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesbandit import validate
from bayesbandit.records import Setting, recordable, settle
from bayesbandit.validate import Array
from bayesbandit.world.laws import Law, as_law


@recordable
@dataclass(frozen=True, eq=False, repr=False)
class Sensor(Setting):
    """The observation y = A x + ξ of a hidden context x.

    Parameters
    ----------
    A : (obs_dim, context_dim)
        The sensing matrix, of any rank.
    context_cov, noise_cov
        The covariances of x and ξ, each a matrix, its diagonal or one variance. They may be
        singular; `noise_cov=0` is a sensor without noise.
    context_law, noise_law
        The law of the independent components that `context_root` and `noise_root` mix.

    Examples
    --------
    >>> sensor = Sensor([[1.0, 0.0]], context_cov=1, noise_cov=0.25)
    >>> sensor.predictor.round(2).tolist()
    [[0.8], [0.0]]
    """

    A: Any
    context_cov: Any = 1.0
    noise_cov: Any = 1.0
    _: KW_ONLY
    context_law: Any = "normal"
    noise_law: Any = "normal"

    def __post_init__(self) -> None:
        A = validate.finite("A", self.A, 2)
        validate.problem_size(1, max(A.shape))
        settle(
            self,
            A=A,
            context_cov=validate.square("context_cov", self.context_cov, A.shape[1]),
            noise_cov=validate.square("noise_cov", self.noise_cov, A.shape[0]),
            context_law=as_law(self.context_law),
            noise_law=as_law(self.noise_law),
        )

    def __repr__(self) -> str:
        return (
            f"Sensor(context_dim={self.context_dim}, obs_dim={self.obs_dim}, "
            f"context_law={self.context_law.name!r}, noise_law={self.noise_law.name!r})"
        )

    @property
    def obs_dim(self) -> int:
        """The length of y."""
        return self.A.shape[0]

    @property
    def context_dim(self) -> int:
        """The length of x."""
        return self.A.shape[1]

    @property
    def gaussian(self) -> bool:
        """Whether x and y are jointly normal, so that E[x | y] is exactly `predictor @ y`."""
        return self.context_law == Law() and (self.noise_law == Law() or not self.noise_cov.any())

    def draw(self, streams: Sequence[np.random.Generator], count: int) -> tuple[Array, Array]:
        """`count` contexts from the first generator, seen through noise from the second."""
        x = self.context_law.draw(streams[0], (count, self.context_dim)) @ self.context_root.T
        noise = self.noise_law.draw(streams[1], (count, self.obs_dim)) @ self.noise_root.T
        return x, x @ self.A.T + noise

    @cached_property
    def context_root(self) -> Array:
        """L with x = L u, for independent u of variance 1."""
        return root(self.context_cov)

    @cached_property
    def noise_root(self) -> Array:
        """L with ξ = L u, for independent u of variance 1."""
        return root(self.noise_cov)

    @cached_property
    def obs_cov(self) -> Array:
        """The covariance of y."""
        return self.A @ self.context_cov @ self.A.T + self.noise_cov

    @cached_property
    def unit_predictor(self) -> Array:
        """(context_dim, obs_dim): the best linear predictor of u in x = `context_root` u."""
        mixing = np.hstack([self.A @ self.context_root, self.noise_root])
        # Rank is judged with each feature at unit variance, so that units cannot decide it.
        scale = np.linalg.norm(mixing, axis=1)
        scale[scale == 0] = 1
        left, values, right = np.linalg.svd(mixing / scale[:, None], full_matrices=False)
        kept = values > 1e-10
        inverse = (right[kept].T / values[kept]) @ left[:, kept].T / scale
        if not kept.all():
            # Of all the predictors that agree wherever y can fall, take the pseudo-inverse's.
            span = np.linalg.qr(scale[:, None] * left[:, kept]).Q
            inverse = inverse @ span @ span.T
        return inverse[: self.context_dim]

    @cached_property
    def unit_error_cov(self) -> Array:
        """The covariance of u − `unit_predictor` y."""
        missed = np.eye(self.context_dim) - self.unit_predictor @ self.A @ self.context_root
        leaked = self.unit_predictor @ self.noise_root
        return missed @ missed.T + leaked @ leaked.T

    @cached_property
    def predictor(self) -> Array:
        """D, (context_dim, obs_dim): the best linear predictor of x is D y."""
        return self.context_root @ self.unit_predictor

    @cached_property
    def error_cov(self) -> Array:
        """C, the covariance of x − D y."""
        return self.context_root @ self.unit_error_cov @ self.context_root.T


def root(cov: Array) -> Array:
    """L with L Lᵀ = `cov`: the SDs times the symmetric square root of the correlations."""
    sd = np.sqrt(np.diag(cov).clip(0))
    safe = np.where(sd > 0, sd, 1)
    values, vectors = np.linalg.eigh(cov / np.outer(safe, safe))
    values[values < 1e-14 * len(values)] = 0
    return sd[:, None] * (vectors * np.sqrt(values)) @ vectors.T


def lower_root(loadings: Array) -> Array:
    """A square, lower-triangular L with L Lᵀ = loadings loadingsᵀ, of whatever rank."""
    size, width = loadings.shape
    return np.linalg.qr(np.pad(loadings, ((0, 0), (0, max(size - width, 0)))).T, mode="r").T
