"""How a reward follows from its arm's predictor t. Each law's facts stand in its class."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, gammaincinv

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.validate import Array
from bayesbandit.world.laws import NAMES, Law, as_law
from bayesbandit.world.predictor import Predictor

DISPERSION = 0.5  # the default: clearly more spread than Poisson counts, or than a fixed price
# Below this a gamma factor is taken as 1: its variance would be lost in rounding beside 1.
LEAST_DISPERSION = 1e-4


class RewardLaw(ABC):
    """A reward with mean h(t). Means are over the distribution of t that a `Predictor` gives."""

    settings: ClassVar[dict[str, Any]] = {}  # the arguments of `World` that it takes, with defaults
    exponential: ClassVar[bool] = False  # whether the mean can grow exponentially with the context

    @abstractmethod
    def draw(self, rng: np.random.Generator, t: Array) -> Array:
        """Rewards for the values `t` (round, arm)."""

    @abstractmethod
    def mean(self, t: Predictor) -> Array:
        """E[h(t)]."""

    @abstractmethod
    def derivatives(self, t: Predictor) -> tuple[Array, Array]:
        """E[h′(t)] and E[z h′(t)]."""


@dataclass(frozen=True)
class Additive(RewardLaw):
    """r = t + `sd` × noise. A round's noise is one draw, whichever arm is played."""

    noise: Law
    sd: float | Array

    def draw(self, rng: np.random.Generator, t: Array) -> Array:
        return t + self.sd * self.noise.draw(rng, (len(t), 1))

    def mean(self, t: Predictor) -> Array:
        return t.centre + t.square

    def derivatives(self, t: Predictor) -> tuple[Array, Array]:
        return np.ones_like(t.centre), np.zeros_like(t.centre)


@dataclass(frozen=True)
class Linked(RewardLaw):
    """A law whose h is not the identity, and whose noise follows from its mean."""

    dispersion: float | None = None

    @abstractmethod
    def mean_square(self, t: Predictor) -> Array:
        """E[r²]."""

    @property
    def _gamma_variance(self) -> float:
        """The variance of a gamma factor with mean 1."""
        return self.dispersion**2 if self.dispersion and self.dispersion > LEAST_DISPERSION else 0.0


class Bernoulli(Linked):
    """1 with log-odds t, and otherwise 0. A round's noise is one draw, whichever arm is played."""

    def draw(self, rng: np.random.Generator, t: Array) -> Array:
        return (rng.random((len(t), 1)) < expit(t)).astype(float)

    def mean(self, t: Predictor) -> Array:
        return t.mean_of(expit)

    def derivatives(self, t: Predictor) -> tuple[Array, Array]:
        return t.mean_of(_expit_slope), t.z_mean_of(_expit_slope)

    def mean_square(self, t: Predictor) -> Array:
        return self.mean(t)


class HurdleGamma(Bernoulli):
    """A purchase with log-odds t, times a gamma factor with mean 1 and SD `dispersion`.

    `Arms` multiplies that by the mean amount. The hurdle is Cragg's (1971, Econometrica 39:829).
    """

    settings: ClassVar = {"dispersion": DISPERSION, "amount_intercept": 0.0, "amount_mu": 0.0}
    exponential = True

    def draw(self, rng: np.random.Generator, t: Array) -> Array:
        # By inversion, so that a round's numbers do not depend on how many rounds are drawn.
        purchase, level = rng.random((len(t), 2, 1)).swapaxes(0, 1)
        variance = self._gamma_variance
        factor = variance * gammaincinv(1 / variance, level) if variance else 1.0
        return (purchase < expit(t)) * factor

    def mean_square(self, t: Predictor) -> Array:
        return (1 + self._gamma_variance) * self.mean(t)


class NegativeBinomial(Linked):
    """A count with mean m = exp(t) and variance m + (`dispersion` m)².

    It is the NB2 model of Cameron and Trivedi (1986, Journal of Applied Econometrics 1:29).
    """

    settings: ClassVar = {"dispersion": DISPERSION}
    exponential = True

    def draw(self, rng: np.random.Generator, t: Array) -> Array:
        if variance := self._gamma_variance:
            return rng.negative_binomial(1 / variance, 1 / (1 + variance * np.exp(t))).astype(float)
        return rng.poisson(np.exp(t)).astype(float)

    def mean(self, t: Predictor) -> Array:
        return t.exp_mean()

    def derivatives(self, t: Predictor) -> tuple[Array, Array]:
        # Weighted by exp(t), z is normal with mean linear / (1 − 2 square).
        mean = t.exp_mean()
        return mean, mean * t.linear / (1 - 2 * t.square)

    def mean_square(self, t: Predictor) -> Array:
        if (t.square >= 1 / 4).any():  # where E[exp(2t)] diverges
            raise InputError(
                "counts with so much bend have an infinite variance: "
                "bend times the variance of the context's first entry must be below 0.25"
            )
        return t.exp_mean() + (1 + self._gamma_variance) * t.exp_mean(2)


LINKED: dict[str, type[Linked]] = {
    "bernoulli": Bernoulli,
    "negative_binomial": NegativeBinomial,
    "hurdle_gamma": HurdleGamma,
}
SETTINGS = tuple(dict.fromkeys(name for law in LINKED.values() for name in law.settings))


def checked_law(law: Any) -> Law | str:
    """The law of an additive noise, or the name of a linked law."""
    if isinstance(law, Law):
        return law
    return law if validate.one_of("reward_law", law, (*NAMES, *LINKED)) in LINKED else as_law(law)


def law_settings(law: Law | str) -> dict[str, Any]:
    """Which of `SETTINGS` a checked law takes, with their defaults."""
    return {} if isinstance(law, Law) else LINKED[law].settings


def make_law(law: Law | str, reward_sd: float | Array, dispersion: float | None) -> RewardLaw:
    """A checked law, with its parameters."""
    return Additive(law, reward_sd) if isinstance(law, Law) else LINKED[law](dispersion)


def _expit_slope(t: Array) -> Array:
    probability = expit(t)
    return probability * (1 - probability)
