"""Regret on made-up click worlds: the logistic belief against the conjugate one."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

import bayesbandit as bb
from benchmarks.harness import Targets

FIRST_SEED, WORLDS = 70_000, 60  # It was tuned on seeds below 1,100.
POLICIES = {
    "Thompson()": bb.Thompson(),
    "conjugate auto": bb.Thompson(explore="auto"),
    "logistic auto": bb.Thompson(bb.Belief("bernoulli"), explore="auto"),
}


class Clicks(NamedTuple):
    """Normal features, seen exactly. The last three are SDs of the log-odds."""

    rate: float
    arms: int
    features: int
    rounds: int
    common: float  # from slopes that all arms have
    own: float  # from each arm's own slopes
    level: float  # between the arms' intercepts

    def make(self, seed: int) -> bb.World:
        rng, size = np.random.default_rng(seed), self.features
        mu = rng.normal(0, self.common, size) + rng.normal(0, self.own, (self.arms, size))
        levels = rng.normal(logit(self.rate), self.level, self.arms)
        sensor = bb.Sensor(np.eye(size), noise_cov=0)
        options = {"common": True, "intercept": levels, "reward_law": "bernoulli"}
        return bb.World(sensor, mu / np.sqrt(size), **options)


KINDS = {
    "2% clicks, similar arms": Clicks(0.02, 10, 8, 40_000, 0.9, 0.3, 0.2),
    "2% clicks, unlike arms": Clicks(0.02, 10, 5, 40_000, 0, 0.9, 0.5),
    "15% clicks": Clicks(0.15, 5, 10, 10_000, 0, 1, 0.3),
    "50% clicks, strong signal": Clicks(0.5, 5, 10, 10_000, 0, 2.5, 0.3),
}


def run(targets: Targets) -> None:
    ratios, options = [], {"checkpoints": [], "progress": False}
    for name, kind in KINDS.items():
        runs = (
            bb.simulate(kind.make(seed), POLICIES, kind.rounds, 1, seed, **options)
            for seed in range(FIRST_SEED, FIRST_SEED + WORLDS)
        )
        regret = np.array([each.regret.values[:, 0, -1] for each in runs])
        print(f"\n{name}: regret in {kind.rounds:,} rounds, means of {WORLDS} worlds")
        for policy, values in zip(POLICIES, regret.T, strict=True):
            targets.note(policy, values.mean(), f"(se {values.std() / WORLDS**0.5:.0f})")
        ratios.append(regret[:, -1].mean() / regret[:, -2].mean())
        targets.at_most("logistic auto over conjugate auto", ratios[-1], 1)
    targets.at_most("the same, in the geometric mean", np.exp(np.log(ratios).mean()), 0.8)
