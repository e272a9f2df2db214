"""`evaluate` from 10⁴ to 10⁶ rounds, beside the i.i.d. bootstrap that is the usual answer."""

import json
import sys

import numpy as np
from scipy import stats

import bayesbandit as bb
from benchmarks.harness import Targets, command, fastest

SIZES = 10**4, 10**5, 10**6


def measure(rounds: int) -> dict[str, float]:
    """Seconds, for five arms and ten features."""
    world = bb.World.random(seed=0, common=True, intercept=0.0)
    log = bb.simulate(world, bb.Thompson(floor=0.02), rounds, 1, 0, True).isel(
        policy=0, replicate=0
    )
    chances = bb.Agent.from_log(log).past_probabilities().sel(arm=log.action).values
    outside = log.assign(propensity=("time", chances)).drop_attrs()
    rng = np.random.default_rng(0)
    trial = bb.simulate(world, bb.Uniform(), rounds, 1, 0, True).squeeze().drop_attrs()
    trial = trial.assign(propensity=0.2, unit=("time", rng.integers(rounds // 20, size=rounds)))
    scores = (log.action.values == 0) / chances * log.reward.values
    work = {
        "policy rebuilt": lambda: bb.evaluate(log, 0),
        "propensities given": lambda: bb.evaluate(outside, 0),
        "anytime": lambda: bb.evaluate(outside, 0, anytime=True),
        "a trial with units": lambda: bb.evaluate(trial, 0),
        "bootstrap": lambda: stats.bootstrap(
            [scores], np.mean, n_resamples=1000, batch=10, method="percentile"
        ),
    }
    return fastest(work, 1)


def run(targets: Targets) -> None:
    found = {}
    for rounds in SIZES:
        printed, _, peak = command("-m", "benchmarks.evaluation", str(rounds))
        found[rounds] = json.loads(printed)
        for name, value in found[rounds].items():
            targets.note(f"evaluate, {rounds:,} rounds: {name}", value, "s")
        targets.at_most(f"evaluate, {rounds:,} rounds: peak GB", peak, 2)
    for name in ("policy rebuilt", "propensities given", "anytime", "a trial with units"):
        growth = found[SIZES[-1]][name] / found[SIZES[-2]][name]
        targets.at_most(f"evaluate, {name}: time for ten times the rounds", growth, 13)


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]))))
