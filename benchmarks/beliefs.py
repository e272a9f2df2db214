"""Each belief in its own kind of world, with the bandit in the loop: coverage, and the verdict."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import bayesbandit as bb
from bayesbandit.runtime import cores
from benchmarks.harness import Targets

FIRST_SEED, MEASURED, JUDGED, POINTS = 50_000, 100, 10, 100  # It was tuned on seeds below 1,100.


class Own(NamedTuple):
    """A belief, and worlds of three features for it."""

    belief: bb.Belief
    rounds: int
    level: float
    options: dict[str, Any]
    arms: int = 4

    def make(self, seed: int) -> bb.World:
        rng = np.random.default_rng(seed)
        mu, levels = rng.normal(0, 0.35, (self.arms, 3)), rng.normal(self.level, 0.3, self.arms)
        sensor = bb.Sensor(np.eye(3), noise_cov=0)
        return bb.World(sensor, mu, common=True, intercept=levels, **self.options)


CLICKS, PEOPLE = {"reward_law": "bernoulli"}, {"units": 150, "unit_sd": 0.6, "unit_arm_sd": 0.3}
AMOUNTS = {"amount_intercept": 3, "amount_mu": np.array([[0.3, -0.2, 0]] * 4), "dispersion": 0.8}
WORLDS = {
    "clicks": Own(bb.Belief("bernoulli"), 3000, -1.8, CLICKS),
    "1% clicks": Own(bb.Belief("bernoulli"), 5000, -4.7, CLICKS, 5),
    "1% clicks, some arms with none": Own(bb.Belief("bernoulli"), 3000, -4.7, CLICKS, 10),
    "clicks, pooled": Own(bb.Belief("bernoulli", pooling="partial"), 5000, -3, CLICKS, 10),
    "counts": Own(bb.Belief("negative_binomial"), 3000, 0.5, {"reward_law": "negative_binomial"}),
    "spend": Own(bb.Belief("hurdle_gamma"), 4000, -1.5, {"reward_law": "hurdle_gamma"} | AMOUNTS),
    "t(5) noise": Own(
        bb.Belief("robust"), 3000, 0, {"reward_sd": 1, "reward_law": bb.Law("student_t", 5)}
    ),
    "a bend": Own(bb.Belief(terms="s(.)"), 3000, 0, {"reward_sd": 1, "bend": [0.3, -0.3, 0.1, 0]}),
    "people": Own(bb.Belief(), 3000, 0, {"reward_sd": 1} | PEOPLE),
    "people who click": Own(bb.Belief("bernoulli"), 5000, -1.5, CLICKS | PEOPLE),
}


def played(name: str, seed: int, shorter: int = 1) -> tuple[bb.World, bb.Belief, xr.Dataset]:
    """By exact Thompson sampling."""
    own = WORLDS[name]
    world, settings = own.make(seed), {"checkpoints": [], "threads": 1, "progress": False}
    run = bb.simulate(
        world, bb.Thompson(own.belief), own.rounds // shorter, 1, seed, True, **settings
    )
    return world, own.belief, run.isel(policy=0, replicate=0)


def covered(world: bb.World, belief: bb.Belief, log: xr.Dataset) -> float:
    """The share of all arms' expected rewards that lie inside their 90% intervals."""
    y = log.y.values[:POINTS]
    found, truth = bb.predict(bb.posterior(log, belief), y), world.expected_reward(y[:, None])
    return float(((found.lower <= truth) & (truth <= found.upper)).mean())


def _one(name: str, number: int) -> tuple[float, bool]:
    world, belief, log = played(name, FIRST_SEED + number)
    adequate = (
        number < JUDGED and bb.compare(log, seed=number, progress=False).verdict == "adequate"
    )
    return covered(world, belief, log), adequate


def run(targets: Targets) -> None:
    with ProcessPoolExecutor(cores()) as pool:
        for name in WORLDS:
            shares, adequate = np.transpose(list(pool.map(partial(_one, name), range(MEASURED))))
            print(f"\n{name}: coverage has the standard error {shares.std() / MEASURED**0.5:.3f}")
            targets.at_least("coverage", shares.mean(), 0.87)
            targets.at_most("coverage", shares.mean(), 0.93)
            targets.at_least("share that is adequate", adequate.sum() / JUDGED, 0.9)
