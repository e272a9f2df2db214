"""False alarms of `evaluate(anytime=True)` between two equal arms, and its width."""

import sys

import numpy as np
import pandas as pd

import bayesbandit as bb
from bayesbandit.runtime import progress_bar
from benchmarks.harness import Targets
from benchmarks.pitfalls import FIRST_SEED, as_log

LOGS, ROUNDS, EVERY = 500, 5000, 50
DAYS, DAILY_ROUNDS = 14, 200
REWARDS = {
    "normal": {"reward_sd": 1.0, "intercept": 0.0},
    "clicks": {"reward_law": "bernoulli", "intercept": -3.0},
    "spend": {"reward_law": "hurdle_gamma", "intercept": -2.2, "dispersion": 1.2},
}


def thompson(reward: str, floor: float, seed: int) -> dict[str, float]:
    """One log, looked at every few rounds, and at every round."""
    sensor = bb.Sensor(np.eye(2), noise_cov=0.5)
    world = bb.World(sensor, [[0.3, 0.1]] * 2, arms=["a", "b"], common=True, **REWARDS[reward])
    log = bb.simulate(world, bb.Thompson(floor=floor), ROUNDS, 1, seed, True).squeeze()
    fixed, watched = (bb.evaluate(log, "b", baseline="a", anytime=each) for each in (False, True))
    looks = watched.sel(look=np.arange(EVERY, ROUNDS + 1, EVERY))
    return {
        "alarm": ((looks.path_lower > 0) | (looks.path_upper < 0)).any().item(),
        "alarm at any round": watched.first_exclusion.notnull().item(),
        "answered": looks.path_lower.notnull().mean().item(),
        "ratio": ((watched.upper - watched.lower) / (fixed.upper - fixed.lower)).item(),
    }


def daily(seed: int) -> dict[str, bool]:
    """A trial that is evaluated afresh on each day."""
    rng, rounds = np.random.default_rng(seed), DAYS * DAILY_ROUNDS
    x, noise = rng.normal(size=(2, rounds))
    log, alarms = as_log(x, rng.integers(2, size=rounds), x + noise, 0.5), {}
    for name, anytime in (("one look", False), ("anytime", True)):
        days = (log.isel(time=slice((day + 1) * DAILY_ROUNDS)) for day in range(DAYS))
        results = (bb.evaluate(each, "b", baseline="a", anytime=anytime) for each in days)
        alarms[name] = any(each.lower.item() > 0 or each.upper.item() < 0 for each in results)
    return alarms


def study(reward: str, floor: float, seeds: range) -> pd.DataFrame:
    """A row for each log."""
    rows = []
    with progress_bar(len(seeds), "logs", "", sys.stderr.isatty()) as bar:
        for seed in seeds:
            rows.append(thompson(reward, floor, seed))
            bar.update()
    return pd.DataFrame(rows)


def run(targets: Targets) -> None:
    seeds = range(FIRST_SEED, FIRST_SEED + LOGS)
    for reward in REWARDS:
        for floor in (0.05, 0.0):
            logs, name = study(reward, floor, seeds), f"{reward}, floor {floor}"
            targets.at_most(f"{name}: % false alarms", 100 * logs.alarm.mean(), 10)
            targets.note(f"{name}: %, looking every round", 100 * logs["alarm at any round"].mean())
            targets.note(f"{name}: % of looks answered", 100 * logs.answered.mean())
            targets.at_most(f"{name}: greatest ratio of widths", logs.ratio.max(), 2)
    alarms = 100 * pd.DataFrame(map(daily, seeds)).mean()
    targets.note(f"a look on each of {DAYS} days: % false alarms, one look", alarms["one look"])
    targets.at_most(f"a look on each of {DAYS} days: % false alarms", alarms["anytime"], 10)
