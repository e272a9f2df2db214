"""Logs whose right verdict is known, each made afresh from a seed by Thompson sampling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import bayesbandit as bb
from bayesbandit.world.rounds import Rounds

type Case = tuple[xr.Dataset, dict[str, Any]]  # a log, and the arguments of `compare`


class Scenario(NamedTuple):
    make: Callable[[int], Case]
    cause: str | None = None  # None where the closed form is right


@dataclass
class Altered:
    """A world whose rewards are rewritten as the bandit plays, by `alter(rounds, time, rng)`."""

    world: bb.World
    alter: Callable[[Rounds, np.ndarray, np.random.Generator], np.ndarray]
    played: int = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.world, name)

    def draw(self, streams: Sequence[np.random.Generator], count: int) -> Rounds:
        rounds, time = self.world.draw(streams, count), self.played + np.arange(count)
        self.played += count
        return rounds._replace(reward=self.alter(rounds, time[:, None], streams[2]))


def play(world: Any, rounds: int, seed: int, prior: bb.Prior | None = None) -> xr.Dataset:
    run = bb.simulate(world, bb.Thompson(prior), rounds, 1, seed, True, progress=False)
    return run.isel(policy=0, replicate=0)


def well_specified(
    arms: int, features: int, rounds: int, sensor: bool = False, **options: Any
) -> Scenario:
    def make(seed: int) -> Case:
        world = bb.World.random(arms, 20, features, seed=seed, **options)
        return play(world, rounds, seed), {"sensor": world.sensor if sensor else None}

    return Scenario(make)


def algorithm_1(seed: int) -> Case:
    world = bb.World.random(seed=seed)
    prior = bb.Prior.paper(0.7 * world.residual_sd.min())
    return play(world, 2000, seed, prior), {"prior": prior}


def _exact(seed: int, **options: Any) -> bb.World:
    """Three arms and four features that are the contexts themselves, so all noise is ε."""
    mu = bb.World.random(3, 4, 4, seed=seed).mu
    return bb.World(bb.Sensor(np.eye(4), 1, 0), mu, 1.0, **options)


def heavy_tails(seed: int) -> Case:
    return play(_exact(seed, reward_law=bb.Law("student_t", 2.5)), 2000, seed), {}


def uneven_noise(seed: int) -> Case:
    def alter(rounds: Rounds, time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rounds.value + (rounds.reward - rounds.value) * np.exp(0.7 * rounds.y[..., 0])

    return play(Altered(_exact(seed), alter), 2000, seed), {}


def signs(known: bool) -> Callable[[int], Case]:
    def make(seed: int) -> Case:
        world = bb.World.random(3, 3, 2, seed=seed, context_law="sign", noise_cov=0.01)
        return play(world, 2000, seed), {"sensor": world.sensor if known else None}

    return make


def rare_clicks(seed: int) -> Case:
    sensor, mu = bb.Sensor(np.eye(3), 1, 0), 0.3 * bb.World.random(5, 3, 3, seed=seed).mu
    world = bb.World(sensor, mu, common=True, intercept=-5.3, reward_law="bernoulli")
    return play(world, 5000, seed), {}


def change(seed: int) -> Case:
    """Halfway, the first arm gets a new parameter."""
    world, later = bb.World.random(3, 4, 4, seed=seed), np.random.default_rng(seed).normal(size=4)
    jump = np.zeros_like(world.eta)
    jump[0] = (later / np.linalg.norm(later) - world.mu[0]) @ world.sensor.predictor

    def alter(rounds: Rounds, time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rounds.reward + np.vecdot(rounds.y, jump) * (time >= 1000)

    return play(Altered(world, alter), 2000, seed), {}


SCENARIOS = {
    "3 coefficients, 200 rows": well_specified(3, 1, 200),
    "3 coefficients, 20,000 rows": well_specified(3, 1, 20_000),
    "15 coefficients with intercepts, 500 rows": well_specified(
        5, 2, 500, common=True, intercept=np.linspace(0, 0.5, 5)
    ),
    "10 shared coefficients, 1,000 rows": well_specified(5, 10, 1000, shared=True),
    "50 coefficients, 200 rows": well_specified(5, 10, 200),
    "50 coefficients, 5,000 rows": well_specified(5, 10, 5000),
    "50 coefficients, 5,000 rows, sensor given": well_specified(5, 10, 5000, sensor=True),
    "400 coefficients in 5 arms, 200 rows": well_specified(5, 80, 200),
    "400 coefficients in 20 arms, 500 rows": well_specified(20, 20, 500),
    "400 coefficients in 20 arms, 2,000 rows": well_specified(20, 20, 2000),
    "400 coefficients in 5 arms, 20,000 rows": well_specified(5, 80, 20_000),
    "Algorithm 1, v at 0.7 of the least residual SD": Scenario(
        algorithm_1, "omitted_context_noise"
    ),
    "t(2.5) noise": Scenario(heavy_tails, "heavy_tails"),
    "noise SD ∝ exp(0.7 y₁)": Scenario(uneven_noise, "uneven_noise"),
    "±1 contexts, precise sensor, not given": Scenario(signs(False), "nonlinear_mean"),
    "±1 contexts, precise sensor, given": Scenario(signs(True), "nonlinear_mean"),
    "0.5% click rate, about 5 clicks an arm": Scenario(rare_clicks, "too_few_events"),
    "one arm's parameter changes halfway": Scenario(change, "drift"),
}
