"""Rewards that take two values."""

from typing import Any

import numpy as np
import pymc as pm
from scipy import special

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.offline.families.base import Family, Mixture, Values, softplus
from bayesbandit.offline.priors import Distribution
from bayesbandit.validate import Array

UNEVEN = "uneven_noise", "such rewards vary more for some expected values than for others"
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(20)


class Bernoulli(Family):
    """The higher value has the log-odds `location`."""

    name, description, link = "bernoulli", "logistic regression", "logit"
    discrete = takes_sensor = True
    assumes_shape = False

    def distribution(self, p: Values) -> Distribution:
        return Distribution(pm.Bernoulli, {"logit_p": p.location})

    def log_kernel(self, r: Array, p: Values) -> Array:
        return -softplus(p.location * np.where(r > 0, -1.0, 1.0))

    def mean(self, p: Values) -> Array:
        return special.expit(p.location)

    def cdf(self, r: Array, p: Values) -> tuple[Array, Array]:
        zero = special.expit(-p.location)
        return np.where(r > 0, zero, 0), np.where(r > 0, 1, zero)

    def draw(self, rng: np.random.Generator, p: Values) -> Array:
        return (rng.random(np.shape(p.location)) < special.expit(p.location)).astype(float)

    def information(self, predictor: str, r: Array, p: Values) -> Array:
        return special.expit(p.location) * special.expit(-p.location)

    def typical(self, predictor: str, r: Array) -> float:
        """With half an event and half a non-event added, so that it is finite."""
        return float(special.logit((np.count_nonzero(r) + 0.5) / (len(r) + 1)))

    def encode(self, reward: Array) -> tuple[Array, float, float]:
        low, high = (0.0, 1.0) if np.isin(reward, (0, 1)).all() else (reward.min(), reward.max())
        if not np.isin(reward, (low, high)).all():
            values = validate.listing(np.unique(reward), 4)
            raise InputError(f"Bernoulli rewards take two values, but these are {values}")
        return (reward > low).astype(float), float(low), float(high - low) or 1.0

    def over_contexts(self, p: Values, var: Any, log_softmax: Any) -> Mixture:
        """By Gauss-Hermite quadrature."""
        location = p.location[..., None] + var[..., None] ** 0.5 * _NODES
        return Mixture(self, Values(location), np.log(_WEIGHTS / _WEIGHTS.sum()))

    def demanded_by(self, r: Array) -> bool:
        """Any two rewards take two values, so other values than 0 and 1 must also repeat."""
        two_valued = np.isin(r, (r.min(), r.max())).all() and len(r) != 2
        return bool(np.isin(r, (0, 1)).all() or two_valued)

    def departure(self, r: Array) -> tuple[str, str]:
        return UNEVEN
