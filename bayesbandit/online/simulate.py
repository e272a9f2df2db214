"""Run policies against a world."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from bayesbandit import runtime, validate
from bayesbandit.compiled import kernel
from bayesbandit.online.learner import Learner, learn, new_learner, upkeep
from bayesbandit.online.policies import Policy, Thompson, check_policy
from bayesbandit.online.posterior import marginals
from bayesbandit.online.scoring import ORACLE, Rule, best, choose, generator
from bayesbandit.records import to_json, to_record
from bayesbandit.validate import Array
from bayesbandit.version import __version__
from bayesbandit.world.rounds import STREAMS, Environment, Rounds

# Numbers in a block of rounds: small enough to stay in cache while every policy reads it, large
# enough that threads seldom need the GIL.
BLOCK_SIZE = 2**18
MAX_BYTES = 16 * 2**30


def simulate(
    world: Environment,
    policies: Mapping[str, Policy] | Policy | None = None,
    horizon: int = 5000,
    replicates: int = 50,
    seed: int | None = None,
    observations: bool = False,
    *,
    checkpoints: Iterable[int] | None = None,
    prob: float = 0.9,
    threads: int | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Play each policy for `horizon` rounds, `replicates` times over.

    Within a replicate all policies meet the same observations and noise. A policy's results depend
    on the seed alone: not on the threads, the other policies, or how many replicates follow.

    Parameters
    ----------
    world
        A `World` or a `TableWorld`.
    policies
        Policies by name. `Thompson()` by default.
    observations
        Whether to keep `y`. Then `run.sel(policy=..., replicate=...)` is a log.
    checkpoints
        The round counts at which to keep the belief. By default 10, 20, 50, 100, ... and `horizon`.
    prob
        The mass of the intervals kept at checkpoints.
    threads
        All cores by default.

    Returns
    -------
    xr.Dataset
        By policy and replicate: `action`, `reward` and cumulative `regret` (time); `eta_mean`,
        `eta_sd`, `eta_lower` and `eta_upper` (checkpoint, arm, feature); `residual_sd`, `pulls`
        and `error`, which is ‖eta_mean − eta_true‖ (checkpoint, arm). The attributes record the
        world, policies, seed and version.
    """
    if not hasattr(world, "draw"):
        raise TypeError(f"world must be a World or a TableWorld, not {type(world).__name__}")
    if not isinstance(policies, Mapping):
        policy = Thompson() if policies is None else check_policy(policies)
        policies = {type(policy).__name__.lower(): policy}
    names = validate.labels("policies", policies)
    horizon, prob = validate.whole("horizon", horizon), validate.number("prob", prob, high=1)
    threads = runtime.cores() if threads is None else validate.whole("threads", threads)
    job = _Job(
        world,
        [check_policy(policy) for policy in policies.values()],
        horizon,
        validate.whole("replicates", replicates),
        validate.seed(seed),
        checkpoint_rounds(checkpoints, horizon),
        observations,
    )
    queue = iter(range(replicates))
    with (
        runtime.serial_blas(),
        runtime.progress_bar(horizon * replicates, "simulating", " rounds", progress) as bar,
        ThreadPoolExecutor(threads) as pool,
    ):
        try:
            busy = {pool.submit(job.work, queue, bar.update) for _ in range(threads)}
            while busy:  # Waiting with a timeout lets Ctrl-C through on every platform.
                done, busy = wait(busy, 0.1, FIRST_EXCEPTION)
                for worker in done:
                    worker.result()
        finally:
            job.stop.set()  # After Ctrl-C, the threads end with their current block.
    return job.dataset(names, prob)


def checkpoint_rounds(checkpoints: Iterable[int] | None, horizon: int, first: int = 10) -> Array:
    """Sorted round counts that end at `horizon`: the given ones, or 1-2-5 steps from `first`."""
    if checkpoints is None:
        steps = (m * 10**power for power in range(len(str(horizon))) for m in (1, 2, 5))
        checkpoints = (count for count in steps if first <= count < horizon)
    if not isinstance(checkpoints, Iterable):
        raise ValueError(f"checkpoints must be a list of round counts, not {checkpoints!r}")
    counts = sorted({validate.whole("a checkpoint", count) for count in checkpoints} | {horizon})
    if counts[-1] > horizon:
        raise ValueError(f"checkpoint {counts[-1]:,} is past the last round, {horizon:,}")
    return np.array(counts, np.int64)


@dataclass
class _Job:
    """One call's settings and output arrays. Each replicate writes only its own slices."""

    world: Environment
    policies: list[Policy]
    horizon: int
    replicates: int
    seed: int
    checkpoints: Array
    observations: bool
    stop: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self.arms, self.features = self.world.eta.shape
        self.view = 1 if self.world.common else self.arms, self.features
        runs = len(self.policies), self.replicates
        kept = len(self.checkpoints), self.arms, 2 * self.features + 3
        y = self.replicates * self.observations, self.horizon, *self.view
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

    def work(self, queue: Iterator[int], report: Callable[[int], Any]) -> None:
        for replicate in queue:
            if self.stop.is_set():
                return
            self.run(replicate, report)

    def run(self, replicate: int, report: Callable[[int], Any]) -> None:
        world = self.world
        seeds = np.random.SeedSequence(self.seed, spawn_key=(replicate,)).spawn(STREAMS + 1)
        streams = [generator(seed) for seed in seeds[:STREAMS]]
        players = []
        for policy in self.policies:
            blocks = policy.prior.blocks(self.arms, world.shared)
            learner = new_learner(policy.prior, blocks, self.features, world.has_intercept)
            rule = policy.rule(self.arms, self.features)
            players.append((learner, rule, generator(seeds[-1])))
        pulls = np.zeros((len(players), self.arms))
        length = min(max(BLOCK_SIZE // (self.arms * self.features), 16), 8192)
        for first in range(0, self.horizon, length):
            if self.stop.is_set():
                return
            rounds = world.draw(streams, min(length, self.horizon - first))
            for index, (learner, rule, rng) in enumerate(players):
                at = index, replicate
                output = self.action[at], self.outcome[at], self.beliefs[at], pulls[index]
                _play(learner, rule, rng, rounds, first, self.checkpoints, *output)
            if self.observations:
                self.y[replicate, first : first + length] = rounds.y
            report(len(rounds.y))

    def dataset(self, names: tuple[Any, ...], prob: float) -> xr.Dataset:
        world, arms = self.world, np.array(self.world.arms)
        mean, diagonal = np.split(self.beliefs[..., :-3], 2, axis=-1)
        var, dof, pulls = np.moveaxis(self.beliefs[..., -3:], -1, 0)
        by_time = "policy", "replicate", "time"
        by_arm = "policy", "replicate", "checkpoint", "arm"
        summary = marginals(mean.copy(), diagonal, var, dof, prob)
        variables: dict[str, Any] = {
            "action": (by_time, arms[self.action]),
            "reward": (by_time, self.outcome[:, :, 0]),
            "regret": (by_time, self.outcome[:, :, 1]),
            **{name: ((*by_arm, "feature"), values) for name, values in summary.items()},
            "residual_sd": (by_arm, np.sqrt(var)),
            "pulls": (by_arm, pulls.astype(np.int64)),
            "error": (by_arm, np.linalg.norm(mean - world.eta, axis=-1)),
            "eta_true": (("arm", "feature"), world.eta.copy()),
        }
        if self.observations and world.common:
            variables["y"] = ("replicate", "time", "feature"), self.y[:, :, 0]
        elif self.observations:
            variables["y"] = ("replicate", "time", "arm", "feature"), self.y
        coords = {
            "policy": np.array(names),
            "replicate": np.arange(self.replicates),
            "time": np.arange(1, self.horizon + 1),
            "checkpoint": self.checkpoints,
            "arm": arms,
            "feature": np.array(world.feature_labels),
        }
        attrs = {
            "world": to_json(world.record()),
            "policies": to_json(dict(zip(names, to_record(self.policies), strict=True))),
            "parameters": "shared" if world.shared else "per arm",
            "prob": prob,
            "seed": validate.storable(self.seed),
            "version": __version__,
        }
        return xr.Dataset(variables, coords, attrs)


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
