"""`simulate` against JAX, the peers' Thompson samplers, and the cost of the random numbers."""

from functools import partial

import numpy as np

import bayesbandit as bb
from bayesbandit.runtime import cores
from benchmarks import jax_bandit, peers
from benchmarks.harness import SIZES, Targets, fastest

HORIZON, PEER_ROUNDS = 5000, 300
POLICIES = {"Algorithm 1": bb.Thompson(bb.Prior.paper(0.5)), "default": bb.Thompson()}


def run(targets: Targets) -> None:
    replicates = 20 * cores()
    for arms, features in SIZES:
        world = bb.World.random(arms, 20, features, seed=0)
        jax_versions = jax_bandit.versions(world, 0.5, HORIZON, replicates)
        work = jax_versions | {
            name: partial(bb.simulate, world, policy, HORIZON, replicates, 0, progress=False)
            for name, policy in POLICIES.items()
        }
        rounds = dict.fromkeys(work, HORIZON * replicates) | {"floor": HORIZON}
        noise = np.empty((HORIZON, arms, features))
        work["floor"] = partial(np.random.default_rng(0).standard_normal, out=noise)
        for peer in peers.THOMPSON:
            work[peer.__name__] = peers.loop(peer(arms, features), arms, features, PEER_ROUNDS)
            rounds[peer.__name__] = PEER_ROUNDS
        cost = {name: 1e6 * time / rounds[name] for name, time in fastest(work, 3).items()}

        print(f"\nsimulate: {arms} arms, {features} features")
        for name, value in cost.items():
            targets.note(name, value, "µs a round")
        targets.note("mean regret, JAX", work["JAX vmap"]()[:, -1].mean())
        targets.note(
            "mean regret, Algorithm 1", work["Algorithm 1"]().regret[..., -1].mean().item()
        )
        peer = min(cost[peer.__name__] for peer in peers.THOMPSON)
        for name in POLICIES:
            for jax in jax_versions:
                goal = 1.5 if "pmap" in jax else 3
                targets.at_least(f"{name}: times as fast as {jax}", cost[jax] / cost[name], goal)
            targets.at_least(f"{name}: times as fast as the best peer", peer / cost[name], 150)
            per_core = cost[name] * cores() / cost["floor"]
            targets.at_most(f"{name}: cost per core, in random-number floors", per_core, 2.5)
