"""Known worlds to make twins of. A `Shaped` one lies outside the family of a twin's smooth fit."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import bayesbandit as bb
from bayesbandit.validate import Array
from bayesbandit.world.rounds import Rounds, with_intercept

ARMS, FEATURES = 3, 4
LEVELS = np.array([0.0, 0.3, 0.1])


class Shaped:
    """Normal features x, the `mean` (x, x · slopes), and rewards that `pay` (mean, x, rng)."""

    arms, feature_labels = (0, 1, 2), ("intercept", "y1", "y2", "y3", "y4")
    shared, common, has_intercept = False, True, True

    def __init__(self, seed: int, mean: Callable[..., Array], pay: Callable[..., Array]) -> None:
        self.mean, self.pay, self.eta = mean, pay, np.zeros((ARMS, FEATURES + 1))
        self.slopes = np.random.default_rng(seed).normal(size=(FEATURES, ARMS)) / 3

    def record(self) -> dict[str, Any]:
        return {}

    def draw(self, streams: Sequence[np.random.Generator], rounds: int) -> Rounds:
        x = streams[0].normal(size=(rounds, FEATURES))
        mean = self.mean(x, x @ self.slopes) + LEVELS
        return Rounds(with_intercept(x)[:, None], mean, mean, self.pay(mean, x, streams[2]))


def _normal(mean: Array, x: Array, rng: np.random.Generator) -> Array:
    return rng.normal(mean)


def _uneven(mean: Array, x: Array, rng: np.random.Generator) -> Array:
    return mean + np.exp(x[:, :1] / 2) * rng.standard_t(4, mean.shape) / 2


def _stars(mean: Array, x: Array, rng: np.random.Generator) -> Array:
    return 1.0 + rng.binomial(4, (mean - 1) / 4)


def _inflated(mean: Array, x: Array, rng: np.random.Generator) -> Array:
    return 1.0 * rng.poisson(mean / 0.4) * (rng.random(mean.shape) < 0.4)


def _lognormal(mean: Array, x: Array, rng: np.random.Generator) -> Array:
    return 5 * mean * rng.lognormal(-0.5, 1, mean.shape) * (rng.random(mean.shape) < 0.2)


def _linear(**options: Any) -> Callable[[int], bb.World]:
    options = {"common": True, "intercept": LEVELS, "noise_cov": 0.5} | options
    return lambda seed: bb.World.random(ARMS, FEATURES, FEATURES, seed=seed, **options)


def _shaped(mean: Callable[..., Array], pay: Callable[..., Array]) -> Callable[[int], Shaped]:
    return lambda seed: Shaped(seed, mean, pay)


def _table(seed: int) -> bb.TableWorld:
    x = np.random.default_rng(seed).normal(size=(5000, FEATURES))
    return bb.TableWorld(x, (x[:, 0] + x[:, 1] * x[:, 2] > 0) * (1 + (x[:, 3] > -0.5)), seed=seed)


INSIDE = {
    "normal": _linear(),
    "features that say nothing": _linear(noise_cov=1e6),
    "clicks": _linear(reward_law="bernoulli", intercept=2 * LEVELS - 3.5),
    "counts": _linear(reward_law="negative_binomial"),
    "spend": _linear(reward_law="hurdle_gamma", intercept=LEVELS - 1.5),
    "per-arm observations": _linear(common=False),
    "shared parameter": _linear(common=False, shared=True, intercept=0.0),
    "people": _linear(units=100, unit_sd=0.7, unit_arm_sd=0.3),
    "people who click": _linear(reward_law="bernoulli", units=500, unit_sd=1.0, unit_arm_sd=0.5),
}
OUTSIDE = {
    "steps": _shaped(lambda x, s: np.sign(s) * 0.7, _normal),
    "waves": _shaped(lambda x, s: s + np.sin(3 * s[:, ::-1]) * x[:, :1], _normal),
    "uneven heavy tails": _shaped(lambda x, s: np.abs(s) + s / 2, _uneven),
    "ratings": _shaped(lambda x, s: 3.3 + 1.3 * np.tanh(s + x[:, :1] * x[:, 1:2]), _stars),
    "zero-inflated counts": _shaped(lambda x, s: 0.3 + 2 * s.clip(0), _inflated),
    "lognormal spend": _shaped(lambda x, s: 0.5 + np.abs(s), _lognormal),
    "labelled table": _table,
}
WORLDS = INSIDE | OUTSIDE
