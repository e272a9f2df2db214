"""Rewards that are counts."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.offline.families.base import Family, Values, softplus
from bayesbandit.offline.families.bernoulli import UNEVEN
from bayesbandit.offline.priors import Distribution
from bayesbandit.validate import Array


class NegativeBinomial(Family):
    """Mean m = exp(location) and variance m + (scale · m)². With α = scale⁻² and o = m / α,

    P(r) = Γ(r + α) / (Γ(α) r!) · oʳ / (1 + o)^(r + α)
    """

    name, description = "negative_binomial", "negative binomial counts"
    link, scale, discrete = "log", "dispersion", True
    symbolic_kernel, slowness = True, 1.5

    def distribution(self, p: Values) -> Distribution:
        return Distribution(pm.NegativeBinomial, {"mu": pt.exp(p.location), "alpha": p.scale**-2})

    def log_kernel(self, r: Array, p: Values) -> Array:
        symbolic = isinstance(p.scale, pt.TensorVariable)
        log, soft = (pt.log, pt.softplus) if symbolic else (np.log, softplus)
        log_odds = p.location + 2 * log(p.scale)
        return r * log_odds - (r + p.scale**-2.0) * soft(log_odds)

    def log_normaliser(self, r: Array, p: Values) -> Array:
        alpha = p.scale**-2.0
        return special.gammaln(r + alpha) - special.gammaln(alpha) - special.gammaln(r + 1)

    def mean(self, p: Values) -> Array:
        return np.exp(p.location)

    def cdf(self, r: Array, p: Values) -> tuple[Array, Array]:
        counts = stats.nbinom(*self._trials(p))
        return counts.cdf(r - 1), counts.cdf(r)

    def draw(self, rng: np.random.Generator, p: Values) -> Array:
        return rng.negative_binomial(*self._trials(p)).astype(float)

    def information(self, predictor: str, r: Array, p: Values) -> Array:
        return 1 / (np.exp(-p.location) + p.scale**2)

    def typical(self, predictor: str, r: Array) -> float:
        """With half an event added, so that it is finite."""
        return float(np.log((r.sum() + 0.5) / len(r)))

    def encode(self, reward: Array) -> tuple[Array, float, float]:
        if (bad := (reward < 0) | (reward != reward.round())).any():
            values = validate.listing(reward[bad], 3)
            raise InputError(f"counts are whole numbers from 0, but the rewards include {values}")
        return reward, 0.0, 1.0

    def suits(self, r: Array) -> bool:
        return bool((r == r.round()).all())

    def departure(self, r: Array) -> tuple[str, str]:
        return UNEVEN

    @staticmethod
    def _trials(p: Values) -> tuple[Array, Array]:
        """The number of successes to wait for, and their probability, as NumPy takes them."""
        return p.scale**-2.0, special.expit(-p.location - 2 * np.log(p.scale))
