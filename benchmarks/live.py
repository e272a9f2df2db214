"""One `choose` and `update` from Python, against the peers, and over a million decisions."""

import numpy as np

import bayesbandit as bb
from benchmarks import peers
from benchmarks.harness import SIZES, Targets, fastest, seconds


def agent(arms: int, features: int) -> peers.Play:
    live = bb.Agent(range(arms), features, seed=0)

    def play(y: np.ndarray, rewards: np.ndarray) -> None:
        decision = live.choose(y)
        live.update(decision.id, rewards[decision.arm])

    return play


def run(targets: Targets) -> None:
    for size in SIZES:
        rounds = {agent: 10_000, peers.vowpal_wabbit: 5000} | dict.fromkeys(peers.THOMPSON, 300)
        work = {make.__name__: peers.loop(make(*size), *size, n) for make, n in rounds.items()}
        times = fastest(work, 3)
        cost = {make.__name__: 1e6 * times[make.__name__] / n for make, n in rounds.items()}
        print(f"\nAgent: {size[0]} arms, {size[1]} features")
        for name, value in cost.items():
            targets.note(name, value, "µs a round")
        peer = min(cost[peer.__name__] for peer in peers.THOMPSON)
        targets.at_least("times as fast as Vowpal Wabbit", cost["vowpal_wabbit"] / cost["agent"], 3)
        targets.at_least("times as fast as the best Thompson peer", peer / cost["agent"], 30)

    print("\nAgent: a million decisions, 5 arms, 10 features")
    tenth = peers.loop(agent(5, 10), 5, 10, 100_000)
    times = [seconds(tenth) for _ in range(10)]
    targets.note("first tenth", 10 * times[0], "µs a round")
    targets.at_most("last three tenths over first three", sum(times[-3:]) / sum(times[:3]), 1.25)
