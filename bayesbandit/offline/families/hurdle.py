"""Rewards that are zero or a positive amount, such as spend (Cragg 1971, Econometrica 39:829)."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from bayesbandit.errors import InputError
from bayesbandit.offline.families.base import Family, Part, Values
from bayesbandit.offline.families.bernoulli import Bernoulli
from bayesbandit.offline.families.normal import Normal
from bayesbandit.offline.priors import Distribution
from bayesbandit.validate import Array

# Whole amounts with a median below this are counts: a density is no match for their mass.
LEAST_CONTINUOUS = 10
_GATE = Bernoulli()


class Hurdle(Family):
    """Zero, or with log-odds `location` an amount whose size is set by exp(`second`)."""

    link, scale, second = None, "amount_spread", "amount"

    @abstractmethod
    def _amount(self, p: Values) -> Any:
        """Its distribution in SciPy."""

    @abstractmethod
    def _log_amount(self, r: Array, p: Values) -> Array:
        """Its log density."""

    def log_kernel(self, r: Array, p: Values) -> Array:
        amount = self._log_amount(np.where(r > 0, r, 1), p._replace(second=(r > 0) * p.second))
        return _GATE.log_kernel(r, p) + (r > 0) * amount

    def parts(self) -> list[Part]:
        amount = Part(("second", "scale"), self._log_amount, positive_only=True)
        return [Part(("location",), _GATE.log_kernel), amount]

    def cdf(self, r: Array, p: Values) -> tuple[Array, Array]:
        upto = 1 - _GATE.mean(p) * self._amount(p).sf(r)
        return np.where(r > 0, upto, 0), upto

    def pit(self, r: Array, p: Values, rng: np.random.Generator) -> Array:
        """Of the amounts alone, which the zeros would hide."""
        return np.where(r > 0, self._amount(p).cdf(r), np.nan)

    def draw(self, rng: np.random.Generator, p: Values) -> Array:
        return _GATE.draw(rng, p) * self._amount(p).rvs(np.shape(p.location), random_state=rng)

    def information(self, predictor: str, r: Array, p: Values) -> Array:
        gate = predictor == "location"
        return _GATE.information(predictor, r, p) if gate else (r > 0) / p.scale**2

    def typical(self, predictor: str, r: Array) -> float:
        if predictor == "location":
            return _GATE.typical(predictor, r)
        return float(np.log(r[r > 0]).mean()) if r.any() else 0.0

    def outcome(self, predictor: str, r: Array) -> Array:
        return np.sign(r) if predictor == "location" else r

    def encode(self, reward: Array) -> tuple[Array, float, float]:
        if reward.min() < 0:
            raise InputError(f"a hurdle's rewards are not negative, but one is {reward.min():g}")
        return reward, 0.0, 1.0

    def suits(self, r: Array) -> bool:
        return not ((r == r.round()).all() and np.median(r[r > 0]) < LEAST_CONTINUOUS)

    def departure(self, r: Array) -> tuple[str, str]:
        zeros = f"{np.mean(r == 0):.0%} of them are zero and " if 0 in r else ""
        return "heavy_tails", f"the rewards are far from normal: {zeros}they have a long tail"


class HurdleLogNormal(Hurdle):
    """The log of the amount is N(second, scale²)."""

    name, description = "hurdle_lognormal", "zero or a log-normal amount"
    slowness = 1.8

    def distribution(self, p: Values) -> Distribution:
        arguments = {"psi": pt.sigmoid(p.location), "mu": p.second, "sigma": p.scale}
        return Distribution(pm.HurdleLogNormal, arguments)

    def mean(self, p: Values) -> Array:
        return _GATE.mean(p) * np.exp(p.second + p.scale**2 / 2)

    def _amount(self, p: Values) -> Any:
        return stats.lognorm(p.scale, scale=np.exp(p.second))

    def _log_amount(self, r: Array, p: Values) -> Array:
        return Normal().log_kernel(np.log(r), Values(p.second, scale=p.scale)) - np.log(r)


class HurdleGamma(Hurdle):
    """The amount is gamma, with mean exp(second) and coefficient of variation `scale`."""

    name, description = "hurdle_gamma", "zero or a gamma amount"
    slowness = 2.7

    def distribution(self, p: Values) -> Distribution:
        shape = {"alpha": p.scale**-2, "beta": pt.exp(-p.second) * p.scale**-2}
        return Distribution(pm.HurdleGamma, {"psi": pt.sigmoid(p.location), **shape})

    def mean(self, p: Values) -> Array:
        return _GATE.mean(p) * np.exp(p.second)

    def _amount(self, p: Values) -> Any:
        return stats.gamma(p.scale**-2.0, scale=np.exp(p.second) * p.scale**2)

    def _log_amount(self, r: Array, p: Values) -> Array:
        """With shape k and u = log(r / mean): k log k − log Γ(k) + k (u − eᵘ) − log r."""
        k, u = p.scale**-2.0, np.log(r) - p.second
        return k * np.log(k) - special.gammaln(k) + k * (u - np.exp(u)) - np.log(r)
