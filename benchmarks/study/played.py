"""Logs that Thompson sampling played."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import expit, softmax

import bayesbandit as bb
from bayesbandit.world.rounds import STREAMS, Rounds
from benchmarks.study.cases import POPULATION, Case, Kind, Mean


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


def _case(world: Any, log: xr.Dataset, expected: Mean | None = None, **options: Any) -> Case:
    population = world.draw(np.random.default_rng(0).spawn(STREAMS), POPULATION // 10).y
    return Case(log, expected or (lambda y: np.vecdot(y, world.eta)), population, options)


def well_specified(
    arms: int, features: int, rounds: tuple[int, int], sensor: bool = False, **options: Any
) -> Kind:
    def make(seed: int, rounds: int, strength: float) -> Case:
        world = bb.World.random(arms, 20, features, 0.5 * strength, seed=seed, **options)
        return _case(world, play(world, rounds, seed), sensor=world.sensor if sensor else None)

    return Kind(make, rounds=rounds, short=rounds[0] < arms * features)


def algorithm_1(seed: int, rounds: int, strength: float) -> Case:
    world = bb.World.random(seed=seed)
    prior = bb.Prior.paper(0.7 / strength * world.residual_sd.min())
    return _case(world, play(world, rounds, seed, prior), prior=prior)


def _exact(seed: int, **options: Any) -> bb.World:
    """Three arms and four features that are the contexts themselves, so all noise is ε."""
    mu = bb.World.random(3, 4, 4, seed=seed).mu
    return bb.World(bb.Sensor(np.eye(4), 1, 0), mu, 1.0, **options)


def heavy_tails(seed: int, rounds: int, strength: float) -> Case:
    world = _exact(seed, reward_law=bb.Law("student_t", 2 + 0.5 / strength))
    return _case(world, play(world, rounds, seed))


def uneven_noise(seed: int, rounds: int, strength: float) -> Case:
    def alter(rounds: Rounds, time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        sd = np.exp(0.7 * strength * rounds.y[..., 0])
        return rounds.value + (rounds.reward - rounds.value) * sd

    return _case(world := _exact(seed), play(Altered(world, alter), rounds, seed))


def signs(known: bool) -> Kind:
    def make(seed: int, rounds: int, strength: float) -> Case:
        var = 0.01 / strength
        world = bb.World.random(3, 3, 2, seed=seed, context_law="sign", noise_cov=var)
        x = np.array(list(itertools.product((-1, 1), repeat=3)))

        def expected(y: np.ndarray) -> np.ndarray:
            distance = ((y[..., None, :] - x @ world.sensor.A.T) ** 2).sum(-1)
            return np.vecdot(softmax(-distance / var / 2, -1) @ x, world.mu)

        log = play(world, rounds, seed)
        return _case(world, log, expected, sensor=world.sensor if known else None)

    return Kind(make, "nonlinear_mean", (2000, 6000), searches=4)


def rare_clicks(seed: int, rounds: int, strength: float) -> Case:
    mu = 0.3 * strength * bb.World.random(5, 3, 3, seed=seed).mu
    sensor = bb.Sensor(np.eye(3), 1, 0)
    world = bb.World(sensor, mu, common=True, intercept=-5.3, reward_law="bernoulli")
    return _case(world, play(world, rounds, seed), lambda y: expit(y[:, 0, 1:] @ mu.T - 5.3))


def change(seed: int, rounds: int, strength: float) -> Case:
    """Halfway, the first arm gets a new parameter."""
    world = bb.World.random(3, 4, 4, seed=seed)
    later = np.random.default_rng([seed, 1]).normal(size=4)
    jump = np.zeros_like(world.eta)
    jump[0] = strength * (later / np.linalg.norm(later) - world.mu[0]) @ world.sensor.predictor

    def alter(block: Rounds, time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return block.reward + np.vecdot(block.y, jump) * (time >= rounds // 2)

    log = play(Altered(world, alter), rounds, seed)
    return _case(world, log, lambda y: np.vecdot(y, world.eta + jump))


KINDS = {
    "3 coefficients": well_specified(3, 1, (200, 20_000)),
    "15 coefficients with intercepts": well_specified(
        5, 2, (500, 5000), common=True, intercept=np.linspace(0, 0.5, 5)
    ),
    "10 shared coefficients": well_specified(5, 10, (1000, 5000), shared=True),
    "50 coefficients": well_specified(5, 10, (200, 5000)),
    "50 coefficients, sensor given": well_specified(5, 10, (1000, 5000), sensor=True),
    "400 coefficients in 5 arms": well_specified(5, 80, (200, 20_000)),
    "400 coefficients in 20 arms": well_specified(20, 20, (500, 2000)),
    "Algorithm 1, v at 0.7 of the least residual SD": Kind(
        algorithm_1, "omitted_context_noise", (2000, 8000), True
    ),
    "t(2.5) noise": Kind(heavy_tails, "heavy_tails", (2000, 8000)),
    "Noise SD ∝ exp(0.7 y₁)": Kind(uneven_noise, "uneven_noise", (2000, 8000), True),
    "±1 contexts, precise sensor, not given": signs(False),
    "±1 contexts, precise sensor, given": signs(True),
    "0.5% clicks, 5 arms": Kind(
        rare_clicks, "too_few_events wrong_link", (5000, 50_000), True, True
    ),
    "One arm's parameter changes halfway": Kind(change, "drift", (2000, 8000)),
}
