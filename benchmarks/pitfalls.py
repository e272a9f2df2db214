"""How often `evaluate`'s 90% interval misses, on logs that are ordinary and easy to get wrong.

Each case makes a log from a random generator, and gives the result with the true value.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit, ndtr, softmax

import bayesbandit as bb
from bayesbandit.logs.schema import pack
from bayesbandit.runtime import progress_bar
from bayesbandit.validate import Array
from benchmarks.harness import Targets

LOGS, ROUNDS, EFFECT = 500, 3000, 0.2
FIRST_SEED = 10**6  # The method was tuned on lower ones.

type Random = np.random.Generator
type Outcome = tuple[xr.Dataset, float]


def as_log(x: Array, arm: Array, reward: Array, propensity: Any, **extras: Array) -> xr.Dataset:
    """With an intercept, the features `x`, and the arms "a", "b" and so on."""
    y = np.column_stack([np.ones(len(arm)), x])
    features = ["intercept", *(f"x{j}" for j in range(1, y.shape[1]))]
    extras["propensity"] = np.broadcast_to(propensity, len(arm))
    variables = {name: (("time",), values) for name, values in extras.items()}
    arms = list("abcd"[: arm.max() + 1])
    return pack(y, arm, reward.astype(float), arms, features, np.arange(len(arm)) + 1, **variables)


def trial(rng: Random, rounds: int = ROUNDS) -> tuple[Array, Array, Array]:
    """A feature, a fair coin, and a reward with unit noise."""
    x, arm = rng.normal(size=rounds), rng.integers(2, size=rounds)
    return x, arm, 0.5 * x + EFFECT * arm + rng.normal(size=rounds)


def gain(log: xr.Dataset) -> xr.Dataset:
    """Of "b" over "a"."""
    return bb.evaluate(log, "b", baseline="a")


def renumbered(log: xr.Dataset, rows: Array) -> xr.Dataset:
    """As if those rows had been exported and read again."""
    return log.isel(time=rows).assign_coords(time=np.arange(len(rows)) + 1)


def people(
    rng: Random, count: int, sd: float = 0.4, kept: bool = False, sizes: str = ""
) -> Outcome:
    """Each has a level and an effect of its own, and may have `kept` one arm throughout."""
    visits = rng.integers(70, 201, count) if count <= 40 else rng.integers(1, 8000 // count, count)
    if sizes == "skewed":
        visits = np.ceil(rng.lognormal(3, 1.2, count)).astype(int)
    unit = rng.permutation(np.repeat(np.arange(count), visits))
    x, arm, reward = trial(rng, len(unit))
    if kept:
        given = rng.integers(2, size=count)[unit]
        arm, reward = given, reward + EFFECT * (given - arm)
    reward += rng.normal(0, sd, (count, 2))[unit, arm]
    return gain(as_log(x, arm, reward, 0.5, unit=unit)), EFFECT


def shocks(rng: Random, days: int, dated: bool = False, variance: float = 1.9) -> Outcome:
    """A shock to each arm on each of some uneven days multiplies the estimate's `variance`."""
    x, arm, reward = trial(rng)
    day = np.sort(rng.choice(days, ROUNDS, p=rng.dirichlet(np.full(days, 20))))
    reward += rng.normal(0, np.sqrt((variance - 1) * 2 * days / ROUNDS), (days, 2))[day, arm]
    extras = {"timestamp": np.datetime64("2026-01-01") + day} if dated else {}
    return gain(as_log(x, arm, reward, 0.5, **extras)), EFFECT


def copied(rng: Random) -> Outcome:
    """Every row twice, as after a bad join."""
    log = as_log(*trial(rng, ROUNDS // 2), 0.5)
    return gain(renumbered(log, np.arange(ROUNDS) // 2)), EFFECT


def thin(
    rng: Random,
    slope: float,
    bend: float = 0.5,
    arms: int = 2,
    shape: str = "square",
    learning: bool = False,
) -> Outcome:
    """Exact propensities that are logistic in x, and an effect that bends with it."""
    x = rng.normal(size=ROUNDS)
    steepness = slope * (np.linspace(0, 1, ROUNDS) ** 0.5 if learning else 1)
    chances = softmax(np.outer(steepness * x, [0, 1, 0.5][:arms]), axis=1)
    arm = (rng.random((ROUNDS, 1)) > chances.cumsum(1)).sum(1)
    curve, mean = {
        "square": (x * x, 1),
        "kink": (2 * np.maximum(-x, 0), np.sqrt(2 / np.pi)),
        "wave": (np.sin(2 * x), 0),
        "step": (x < -1.2, ndtr(-1.2)),
    }[shape]
    reward = 0.5 * x + (arm == 1) * (EFFECT + bend * curve) + rng.normal(size=ROUNDS)
    return gain(as_log(x, arm, reward, chances[np.arange(ROUNDS), arm])), EFFECT + bend * mean


def exported(rng: Random, key: str) -> Outcome:
    """A trial of clicks, with a third in one arm, sorted by `key`."""
    x, arm = rng.normal(size=ROUNDS), (rng.random(ROUNDS) < 1 / 3).astype(int)
    click = rng.random(ROUNDS) < 0.1 + 0.2 * expit(2 * x) + 0.077 * arm
    rows = np.argsort({"arm": arm, "reward": click, "feature": x}[key], kind="stable")
    return gain(renumbered(as_log(x, arm, click, np.where(arm, 1 / 3, 2 / 3)), rows)), 0.077


def steady(rng: Random, learning: bool, noise: float = 0.0) -> Outcome:
    """100 rounds in which "a" pays −0.1 and the others −1, and is perhaps played ever more."""
    favour = np.linspace(1 / 3, 0.9 if learning else 1 / 3, 100)
    arm = np.where(rng.random(100) < favour, 0, rng.integers(1, 3, 100))
    reward = np.where(arm, -1, -0.1) + rng.normal(0, noise, 100)
    propensity = np.where(arm, (1 - favour) / 2, favour) + rng.normal(0, 1e-6 * learning, 100)
    return bb.evaluate(as_log(rng.normal(size=100), arm, reward, propensity), "a"), -0.1


def beside_greedy(rng: Random) -> Outcome:
    """A fixed arm, with a learned target in the same call."""
    result = bb.evaluate(as_log(*trial(rng), 0.5), {"b": "b", "greedy": "greedy"})
    return result.sel(target="b"), EFFECT


def leaked(rng: Random, share: float) -> Outcome:
    """Rewards of pure noise, and a target fitted to a shuffled `share` of the same rows."""
    log = as_log(rng.normal(size=(600, 30)), rng.integers(3, size=600), rng.normal(size=600), 1 / 3)
    copy = renumbered(log, rng.permutation(600)[: int(600 * share)])
    return bb.evaluate(log, bb.posterior(copy)), 0.0


def treatment_probability(rng: Random, slope: float) -> Outcome:
    """The propensity is that of "b" in every round."""
    x, noise = rng.normal(size=(2, ROUNDS))
    arm = (rng.random(ROUNDS) < (chance := expit(0.4 + slope * x))).astype(int)
    return gain(as_log(x, arm, x * x + EFFECT * arm + noise, chance)), EFFECT


def later_outcome(rng: Random, effect: float) -> Outcome:
    """A feature that the arm moved, and that carries all of the `effect`."""
    x, arm, _ = trial(rng)
    later = effect * arm + rng.normal(size=ROUNDS)
    return gain(as_log(np.c_[x, later], arm, later + rng.normal(0, 0.5, ROUNDS), 0.5)), effect


UNITS = {
    **{f"{count:,} people": partial(people, count=count) for count in (10, 40, 200, 1000)},
    "10 people with no effects": partial(people, count=10, sd=0),
    "100 people of very uneven sizes": partial(people, count=100, sizes="skewed"),
    "40 people who each keep one arm": partial(people, count=40, kept=True),
}
CASES: dict[str, Callable[[Random], Outcome]] = {
    "a sound trial": lambda rng: (gain(as_log(*trial(rng), 0.5)), EFFECT),
    **UNITS,
    **{f"shocks on {days} days": partial(shocks, days=days) for days in (14, 30, 100)},
    "shocks on 14 days, with dates": partial(shocks, days=14, dated=True),
    "large shocks on 30 days": partial(shocks, days=30, variance=6),
    "every row twice": copied,
    **{f"thin overlap, slope {slope}": partial(thin, slope=slope) for slope in (2, 3, 5)},
    "thin overlap, a strong wave": partial(thin, slope=4, bend=3, shape="wave"),
    "thin overlap, a step out of sight": partial(thin, slope=5, bend=2, shape="step"),
    "thin overlap, learned by a bandit": partial(thin, slope=5, bend=1.5, learning=True),
    "thin overlap, three arms and a kink": partial(thin, slope=4, arms=3, shape="kink"),
    **{f"sorted by {key}": partial(exported, key=key) for key in ("arm", "reward", "feature")},
    "constant rewards, a trial": partial(steady, learning=False),
    "nearly constant rewards, a bandit": partial(steady, learning=True, noise=0.05),
    "an arm beside greedy": beside_greedy,
    "fitted to a shuffled copy": partial(leaked, share=1),
    "fitted to a thinned copy": partial(leaked, share=0.5),
    "the probability of treatment": partial(treatment_probability, slope=0.5),
    "a later outcome as a feature": partial(later_outcome, effect=0.3),
    "the same, with a slight effect": partial(later_outcome, effect=0.15),
}


def study(case: Callable[[Random], Outcome], seeds: range) -> pd.Series:
    """The shares of logs that are declined, and that get an interval that misses; its width."""
    rows = []
    with progress_bar(len(seeds), "logs", "", sys.stderr.isatty()) as bar:
        for seed in seeds:
            result, truth = case(np.random.default_rng(seed))
            lower, upper = result.lower.item(), result.upper.item()
            rows.append((np.isnan(lower), truth < lower or truth > upper, upper - lower))
            bar.update()
    return pd.DataFrame(rows, columns=["declined", "missed", "width"]).mean()


def run(targets: Targets) -> None:
    for name, case in CASES.items():
        logs = LOGS * (2 if name in UNITS else 1)
        figures = study(case, range(FIRST_SEED, FIRST_SEED + logs))
        targets.note(f"{name}: % declined", 100 * figures.declined, f"width {figures.width:.3f}")
        targets.at_most(f"{name}: % missed", 100 * figures.missed, 13)
        if name in UNITS:
            targets.at_least(f"{name}: % missed", 100 * figures.missed, 5)
