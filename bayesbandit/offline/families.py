"""The reward distributions in NumPy, for pilot fits, residuals and pointwise quantities.

`distributions.py` declares the same ones in PyMC, and a test holds the two equal.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from bayesbandit import validate
from bayesbandit.validate import Array

# Nearer to 1, the short side becomes a cliff that MCMC cannot climb.
MOST_SKEW = 0.8


class Values(NamedTuple):
    """A family's parameters, as arrays that broadcast together."""

    location: Any  # the linear predictor
    second: Any = 0.0  # added to the log noise SD, or the log of a hurdle's amount
    scale: Any = 1.0
    nu: Any = np.inf
    skew: Any = 0.0


class Family:
    """Normal noise around the mean, and the interface of the other families."""

    scale: str | None = "residual_sd"  # what the per-arm scale is called in a posterior
    shapes: tuple[str, ...] = ()
    additive = True  # whether the reward is its linear predictor plus noise

    def encode(self, reward: Array) -> tuple[Array, float, float]:
        """The reward as this family models it, with `low` and `step` in low + step × that."""
        return reward, 0.0, 1.0

    def typical(self, r: Array) -> float:
        """The linear predictor that matches the average reward."""
        return float(r.mean())

    def mean(self, p: Values) -> Array:
        """The expected reward."""
        return p.location

    def information(self, p: Values) -> Array:
        """Fisher's information about the linear predictor."""
        return self._sd(p) ** -2.0

    def second_information(self, r: Array, p: Values) -> Array:
        """Fisher's information about the second predictor."""
        return np.full(len(r), 2 / (1 + 3 / p.nu))

    def logpdf(self, r: Array, p: Values) -> Array:
        """The log density, or the log mass."""
        sd = self._sd(p)
        return -0.5 * ((r - p.location) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))

    def cdf(self, r: Array, p: Values) -> tuple[Array, Array]:
        """P(R < r) and P(R ≤ r)."""
        below = special.ndtr((r - p.location) / self._sd(p))
        return below, below

    def draw(self, rng: np.random.Generator, p: Values) -> Array:
        """One reward for each entry of `p.location`."""
        return rng.normal(p.location, self._sd(p))

    @staticmethod
    def _sd(p: Values) -> Array:
        return p.scale * np.exp(p.second)


class StudentT(Family):
    """A t whose right and left halves are stretched by 1 ± skew, shifted to have mean 0."""

    scale = "noise_scale"

    def __init__(self, skewed: bool) -> None:
        self.shapes = ("nu", "skew") if skewed else ("nu",)

    def information(self, p: Values) -> Array:
        return (p.nu + 1) / (p.nu + 3) / (1 - p.skew**2) / self._sd(p) ** 2

    def logpdf(self, r: Array, p: Values) -> Array:
        tail = (p.nu + 1) / 2 * np.log1p(self._standard(r, p) ** 2 / p.nu)
        return -tail - special.betaln(p.nu / 2, 0.5) - np.log(self._sd(p) * np.sqrt(p.nu))

    def cdf(self, r: Array, p: Values) -> tuple[Array, Array]:
        t = self._standard(r, p)
        below = (1 - p.skew) / 2 + (1 + np.sign(t) * p.skew) * (special.stdtr(p.nu, t) - 0.5)
        return below, below

    def draw(self, rng: np.random.Generator, p: Values) -> Array:
        shape = np.shape(p.location)
        side = np.where(rng.random(shape) < (1 + p.skew) / 2, 1, -1)
        t = np.abs(rng.standard_t(p.nu, shape)) * (side + p.skew)
        return p.location + self._sd(p) * (t - self._shift(p))

    def _standard(self, r: Array, p: Values) -> Array:
        t = (r - p.location) / self._sd(p) + self._shift(p)
        return t / (1 + np.sign(t) * p.skew)

    @staticmethod
    def _shift(p: Values) -> Array:
        return 4 * p.skew * np.sqrt(p.nu) / (p.nu - 1) / special.beta(p.nu / 2, 0.5)


class Bernoulli(Family):
    """Rewards that take two values, with a logit link."""

    scale: str | None = None
    additive = False

    def encode(self, reward: Array) -> tuple[Array, float, float]:
        low, high = (0.0, 1.0) if np.isin(reward, (0, 1)).all() else (reward.min(), reward.max())
        if not np.isin(reward, (low, high)).all():
            found = validate.listing(np.unique(reward), 4)
            raise ValueError(f"Bernoulli rewards take two values, but these are {found}")
        return (reward > low).astype(float), float(low), float(high - low) or 1.0

    def typical(self, r: Array) -> float:
        return float(special.logit((np.count_nonzero(r) + 0.5) / (len(r) + 1)))

    def mean(self, p: Values) -> Array:
        return special.expit(p.location)

    def information(self, p: Values) -> Array:
        return special.expit(p.location) * special.expit(-p.location)

    def logpdf(self, r: Array, p: Values) -> Array:
        return special.log_expit(np.where(r > 0, p.location, -p.location))

    def cdf(self, r: Array, p: Values) -> tuple[Array, Array]:
        zero = special.expit(-p.location)
        return np.where(r > 0, zero, 0), np.where(r > 0, 1, zero)

    def draw(self, rng: np.random.Generator, p: Values) -> Array:
        return (rng.random(np.shape(p.location)) < special.expit(p.location)).astype(float)


class NegativeBinomial(Family):
    """Counts with mean m = exp(location) and variance m + (dispersion · m)²."""

    scale = "dispersion"
    additive = False

    def encode(self, reward: Array) -> tuple[Array, float, float]:
        if (bad := (reward < 0) | (reward != reward.round())).any():
            found = validate.listing(reward[bad], 3)
            raise ValueError(f"counts are whole numbers from 0, but the rewards include {found}")
        return reward, 0.0, 1.0

    def typical(self, r: Array) -> float:
        return float(np.log((r.sum() + 0.5) / len(r)))

    def mean(self, p: Values) -> Array:
        return np.exp(p.location)

    def information(self, p: Values) -> Array:
        return 1 / (np.exp(-p.location) + p.scale**2)

    def logpdf(self, r: Array, p: Values) -> Array:
        return stats.nbinom.logpmf(r, *self._arguments(p))

    def cdf(self, r: Array, p: Values) -> tuple[Array, Array]:
        return stats.nbinom.cdf(r - 1, *self._arguments(p)), stats.nbinom.cdf(
            r, *self._arguments(p)
        )

    def draw(self, rng: np.random.Generator, p: Values) -> Array:
        return rng.negative_binomial(*self._arguments(p)).astype(float)

    @staticmethod
    def _arguments(p: Values) -> tuple[Array, Array]:
        return p.scale**-2.0, special.expit(-p.location - 2 * np.log(p.scale))


class Hurdle(Bernoulli):
    """Zero, or with log-odds `location` a positive amount whose mean or median is exp(second)."""

    scale = "amount_spread"

    def __init__(self, lognormal: bool) -> None:
        self.lognormal = lognormal

    def encode(self, reward: Array) -> tuple[Array, float, float]:
        if reward.min() < 0:
            raise ValueError(f"a hurdle's rewards are not negative, but one is {reward.min():g}")
        return reward, 0.0, 1.0

    def mean(self, p: Values) -> Array:
        return super().mean(p) * np.exp(p.second + self.lognormal * p.scale**2 / 2)

    def second_information(self, r: Array, p: Values) -> Array:
        return (r > 0) / p.scale**2

    def logpdf(self, r: Array, p: Values) -> Array:
        return super().logpdf(r, p) + (r > 0) * self._amount(p).logpdf(np.where(r > 0, r, 1))

    def cdf(self, r: Array, p: Values) -> tuple[Array, Array]:
        upto = 1 - super().mean(p) * self._amount(p).sf(r)
        return np.where(r > 0, upto, 0), upto

    def draw(self, rng: np.random.Generator, p: Values) -> Array:
        return super().draw(rng, p) * self._amount(p).rvs(np.shape(p.location), random_state=rng)

    def _amount(self, p: Values) -> Any:
        if self.lognormal:
            return stats.lognorm(p.scale, scale=np.exp(p.second))
        return stats.gamma(p.scale**-2.0, scale=np.exp(p.second) * p.scale**2)


BY_NAME: dict[str, Family] = {
    "normal": Family(),
    "conjugate": Family(),
    "student_t": StudentT(skewed=False),
    "skew_t": StudentT(skewed=True),
    "bernoulli": Bernoulli(),
    "negative_binomial": NegativeBinomial(),
    "hurdle_lognormal": Hurdle(lognormal=True),
    "hurdle_gamma": Hurdle(lognormal=False),
}
