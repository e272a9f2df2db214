"""Normal noise around the mean."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from bayesbandit.offline.families.base import Family, Mixture, Values
from bayesbandit.offline.priors import Distribution
from bayesbandit.validate import Array


class Normal(Family):
    """r ~ N(location, sd²), where sd = scale · exp(second)."""

    name, description, scale = "normal", "normal noise", "residual_sd"
    gaussian = takes_sensor = True
    assumes_shape = False

    def distribution(self, p: Values) -> Distribution:
        return Distribution(pm.Normal, {"mu": p.location, "sigma": p.scale * pt.exp(p.second)})

    def log_kernel(self, r: Array, p: Values) -> Array:
        z = (r - p.location) * (np.exp(-p.second) * (0.5**0.5 / p.scale))
        return -np.log(p.scale * np.sqrt(2 * np.pi)) - p.second - z * z

    def mean(self, p: Values) -> Array:
        return p.location

    def cdf(self, r: Array, p: Values) -> tuple[Array, Array]:
        return (below := special.ndtr((r - p.location) / noise_sd(p))), below

    def draw(self, rng: np.random.Generator, p: Values) -> Array:
        return rng.normal(p.location, noise_sd(p))

    def information(self, predictor: str, r: Array, p: Values) -> Array:
        return noise_sd(p) ** -2.0 if predictor == "location" else np.full(len(r), 2.0)

    def over_contexts(self, p: Values, var: Any, log_softmax: Any) -> Mixture:
        """The variances add."""
        sd = (p.scale**2 + var) ** 0.5
        return Mixture(self, Values(p.location[..., None], scale=sd[..., None]), np.zeros(1))


class Conjugate(Normal):
    """The same, under the closed form's own normal-inverse-gamma prior."""

    name, description = "conjugate", "the closed form's own model"
    conjugate, takes_sensor = True, False


def noise_sd(p: Values) -> Array:
    """Of each row, in an additive family."""
    return p.scale * np.exp(p.second)
