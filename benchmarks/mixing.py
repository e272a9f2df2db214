"""The health of default fits, over sizes and sensors: `python -m benchmarks mixing`."""

import itertools
import time

import bayesbandit as bb
from benchmarks.harness import Targets
from benchmarks.study.played import play

DIMENSIONS = (10, 20, 40, 80)
LAWS = [
    ("student_t", "normal"),
    ("laplace", "laplace"),
    ("uniform", "normal"),
    ("sign", "normal"),
    ("normal", "student_t"),
]


def run(targets: Targets) -> None:
    def measure(label: str, world: bb.World, rounds: int, sensor: object) -> None:
        log, start = play(world, rounds, 0), time.perf_counter()
        found = bb.fit(log, sensor, seed=0, progress=False).attrs
        health = "R-hat {rhat:.3f}, ESS {ess:,.0f}, {divergences} divergences".format(**found)
        targets.note(label, time.perf_counter() - start, f"s, {health}")
        targets.missed += bool(found["problems"])

    for contexts, noise in LAWS:
        world = bb.World.random(5, 5, 5, seed=7, context_law=contexts, noise_law=noise)
        measure(f"{contexts} contexts, {noise} sensor noise", world, 2000, world.sensor)
    for context_dim, obs_dim in itertools.product(DIMENSIONS, repeat=2):
        world, size = bb.World.random(5, context_dim, obs_dim, seed=7), f"{context_dim}, {obs_dim}"
        measure(f"{size}: known sensor", world, 5000, world.sensor)
        measure(f"{size}: unknown sensor", world, 5000, bb.UnknownSensor(context_dim))
