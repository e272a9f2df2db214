"""A twin's speed beside a synthetic world's, and `plan` from 10⁴ to 10⁶ rounds."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import bayesbandit as bb
from benchmarks.harness import Targets, command

SIZES, RUNS = (10**4, 10**5, 10**6), 8
WORLDS = {  # and the rounds in the log
    "5 arms, 10 features": ({"common": True}, 20_000),
    "the same, from a long log": ({"common": True}, 200_000),
    "per-arm observations": ({}, 20_000),
    "30 arms, 20 features": ({"n_arms": 30, "obs_dim": 20, "common": True}, 20_000),
    "clicks": ({"common": True, "reward_law": "bernoulli"}, 20_000),
    "spend": ({"common": True, "reward_law": "hurdle_gamma"}, 20_000),
    "1,000 people": ({"common": True, "units": 1000, "unit_sd": 0.5}, 20_000),
}


def cpu_seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def twin_of(world: bb.World, rounds: int) -> bb.Twin:
    log = bb.simulate(world, bb.Uniform(bb.Belief(units=False)), rounds, 1, 0, True).squeeze()
    start, twin = time.process_time(), bb.World.from_log(log, seed=0)
    print(f"from_log, {rounds:,} rounds: {time.process_time() - start:.1f} s", file=sys.stderr)
    return twin


def planning_seconds(rounds: int) -> float:
    """The arms are equal, so every run is as long as the horizon."""
    world = bb.World.random(seed=0, common=True, intercept=0.0)
    call = partial(bb.plan, world, bb.Thompson(floor=0.02), replicates=RUNS, seed=0)
    call(horizon=100)
    return cpu_seconds(partial(call, horizon=rounds))


def run(targets: Targets) -> None:
    policy = bb.Thompson(bb.Belief(units=False))  # the cheapest, which hides least of the world
    for name, (options, rounds) in WORLDS.items():
        world = bb.World.random(seed=0, intercept=0.0, **options)
        calls = [
            partial(bb.simulate, w, policy, 5000, 40, 0) for w in (twin_of(world, rounds), world)
        ]
        ours, theirs = (min(cpu_seconds(call) for _ in range(3)) for call in calls)
        targets.at_most(f"a twin's time over its world's, {name}", ours / theirs, 3)
    spent = []
    for rounds in SIZES:
        printed, _, peak = command("-m", "benchmarks.planning", rounds)
        spent.append(float(printed))
        targets.note(f"plan, {RUNS} runs of {rounds:,} rounds", spent[-1], "s")
        targets.at_most(f"plan, {rounds:,} rounds: peak GB", peak, 2)
    targets.at_most("plan: time for ten times the rounds", spent[-1] / spent[-2], 13)


if __name__ == "__main__":
    print(planning_seconds(int(sys.argv[1])))
