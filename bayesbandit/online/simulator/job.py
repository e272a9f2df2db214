"""The simulator's loop: policies play a world's rounds, and their results go into arrays."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesbandit.compiled import kernel
from bayesbandit.online.beliefs.normal.learner import Learner, learn, new_learner, upkeep
from bayesbandit.online.beliefs.posterior import marginals
from bayesbandit.online.policies.policies import Policy
from bayesbandit.online.policies.scoring import ORACLE, Rule, best, choose, generator
from bayesbandit.validate import Array
from bayesbandit.world.rounds import STREAMS, Environment, Rounds

# Numbers in a block of rounds: small enough to stay in cache while every policy reads it, large
# enough that threads seldom need the GIL.
BLOCK_SIZE = 2**18
MAX_BYTES = 16 * 2**30


@dataclass
class Job:
    """One call's settings and output arrays. Each replicate writes only its own slices."""

    world: Environment
    policies: list[Policy]
    horizon: int
    replicates: range
    seed: int
    checkpoints: Array
    observations: bool = False
    stop: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self.arms, self.features = self.world.eta.shape
        self.view = 1 if self.world.common else self.arms, self.features
        runs = len(self.policies), len(self.replicates)
        kept = len(self.checkpoints), self.arms, 2 * self.features + 3
        y = len(self.replicates) * self.observations, self.horizon, *self.view
        sizes = np.prod(runs, dtype=float) * (4 * self.horizon + 3 * np.prod(kept, dtype=float))
        if (needed := 8 * (sizes + np.prod(y, dtype=float))) > MAX_BYTES:
            raise ValueError(
                f"the results would take {needed / 2**30:,.0f} GB, past the limit of "
                f"{MAX_BYTES // 2**30} GB: use fewer rounds, replicates or checkpoints"
                + ", or observations=False"
                * self.observations
            )
        self.action = np.empty((*runs, self.horizon), np.int16)
        self.outcome = np.empty((*runs, 2, self.horizon))  # reward, regret
        self.beliefs = np.zeros((*runs, *kept))  # mean, diagonal of FᵀF, var, dof, pulls
        self.y = np.empty(y)

    def run(self, slot: int, report: Callable[[int], Any] = bool) -> None:
        """Play `replicates[slot]`, and `report` the length of each block of rounds."""
        world, replicate, players = self.world, self.replicates[slot], []
        own_seed = _seeds(self.seed, replicate)[-1]
        for policy in self.policies:
            blocks = policy.prior.blocks(self.arms, world.shared)
            learner = new_learner(policy.prior, blocks, self.features, world.has_intercept)
            players.append((learner, policy.rule(self.arms, self.features), generator(own_seed)))
        pulls = np.zeros((len(players), self.arms))
        for first, rounds in draw_rounds(world, self.seed, replicate, self.horizon):
            if self.stop.is_set():
                return
            for index, (learner, rule, rng) in enumerate(players):
                at = index, slot
                output = self.action[at], self.outcome[at], self.beliefs[at], pulls[index]
                _play(learner, rule, rng, rounds, first, self.checkpoints, *output)
            if self.observations:
                self.y[slot, first : first + len(rounds.y)] = rounds.y
            report(len(rounds.y))

    def kept(self, prob: float) -> dict[str, Array]:
        """The beliefs, each (policy, replicate, checkpoint, arm[, feature])."""
        mean, diagonal = np.split(self.beliefs[..., :-3], 2, axis=-1)
        var, dof, pulls = np.moveaxis(self.beliefs[..., -3:], -1, 0)
        return marginals(mean.copy(), diagonal, var, dof, prob) | {
            "residual_sd": np.sqrt(var),
            "pulls": pulls.astype(np.int64),
            "error": np.linalg.norm(mean - self.world.eta, axis=-1),
        }


def draw_rounds(
    world: Environment, seed: int, replicate: int, horizon: int
) -> Iterator[tuple[int, Rounds]]:
    """A replicate's rounds in blocks, each with the number of rounds before it."""
    streams = [generator(one) for one in _seeds(seed, replicate)[:STREAMS]]
    length = min(max(BLOCK_SIZE // world.eta.size, 16), 8192)
    for first in range(0, horizon, length):
        yield first, world.draw(streams, min(length, horizon - first))


def _seeds(seed: int, replicate: int) -> list[np.random.SeedSequence]:
    """The world's streams, then the policies'."""
    return np.random.SeedSequence(seed, spawn_key=(replicate,)).spawn(STREAMS + 1)


@kernel
def _play(
    learner: Learner,
    rule: Rule,
    rng: np.random.Generator,
    rounds: Rounds,
    first: int,
    checkpoints: Array,
    action: Array,
    outcome: Array,
    beliefs: Array,
    pulls: Array,
) -> None:
    available = np.ones(len(pulls), np.bool_)
    regret = outcome[1, first - 1] if first else 0.0
    due = 0
    while checkpoints[due] <= first:
        due += 1
    for i in range(len(rounds.y)):
        y, t = rounds.y[i], first + i
        if rule.kind == ORACLE:
            arm = best(rounds.score[i], available, rng)
        else:
            arm = choose(learner, rule, y, available, rng)
        if learn(learner, arm, y[min(arm, len(y) - 1)], rounds.reward[i, arm], 1.0):
            upkeep(learner)
        top = arm
        for other in range(len(pulls)):
            if rounds.score[i, other] > rounds.score[i, top]:
                top = other
        regret += rounds.value[i, top] - rounds.value[i, arm]
        action[t], outcome[0, t], outcome[1, t] = arm, rounds.reward[i, arm], regret
        pulls[arm] += 1
        if t + 1 == checkpoints[due]:
            _keep(learner, pulls, beliefs[due])
            due += 1


@kernel
def _keep(learner: Learner, pulls: Array, out: Array) -> None:
    belief = learner.belief
    blocks, size = belief.mean.shape
    for arm in range(len(pulls)):
        block = min(arm, blocks - 1)
        for j in range(size):
            out[arm, j] = belief.mean[block, j]
            for i in range(size):
                out[arm, size + i] += belief.factor[block, j, i] ** 2
        out[arm, -3], out[arm, -2], out[arm, -1] = belief.var[block], belief.dof[block], pulls[arm]
