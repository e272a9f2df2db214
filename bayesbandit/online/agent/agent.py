"""The live agent."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Self

import numba
import numpy as np
import pandas as pd
import xarray as xr

from bayesbandit import runtime, validate
from bayesbandit.display import Shown
from bayesbandit.logs.design import Input
from bayesbandit.logs.schema import unpack
from bayesbandit.online.agent import history, journal
from bayesbandit.online.agent.decision import Decision, chances
from bayesbandit.online.agent.journal import DECISIONS, REWARDS, Fading, Journal
from bayesbandit.online.agent.observations import Reader, read_rewards
from bayesbandit.online.beliefs.normal.learner import Learner, new_learner, with_another_block
from bayesbandit.online.beliefs.posterior import describe, solve
from bayesbandit.online.policies.policies import Oracle, Policy, Thompson, Uniform, check_policy
from bayesbandit.online.policies.scoring import DRAW, generator
from bayesbandit.records import to_json, to_record
from bayesbandit.validate import Array, Label
from bayesbandit.version import __version__
from bayesbandit.world.rounds import INTERCEPT, numbered_features

_FLOAT, _NUMBERS = np.dtype(float), (float, int)


class Agent(Shown):
    """A bandit that runs live. Any method may be called from any thread.

    A refused call changes nothing, and no call but `choose` uses random numbers.

    Parameters
    ----------
    arms
        The arms' labels: all text or all numbers.
    features
        The features' names, or how many there are. The intercept is not one of them.
    policy
        `Thompson()` by default.
    intercept
        Whether to add a first feature that is always 1.
    common
        Whether a round has one observation for all arms. If not, each arm has its own.
    half_life
        Forget old rounds: their weight halves in this many decisions. The prior never fades.

    Examples
    --------
    >>> agent = Agent(["a", "b"], ["age"], seed=0)
    >>> decision = agent.choose({"age": 31})
    >>> decision.probabilities.tolist()
    [0.5, 0.5]
    >>> agent.update(decision.id, 1.0)
    """

    stored_as = "agent"

    def __init__(
        self,
        arms: Iterable[Label],
        features: int | Iterable[Any],
        policy: Policy | None = None,
        intercept: bool = True,
        seed: int | None = None,
        *,
        common: bool = True,
        half_life: float | None = None,
    ) -> None:
        self._arms = list(validate.labels("arms", arms))
        if not isinstance(features, Iterable) or isinstance(features, str):
            validate.problem_size(len(self._arms), validate.whole("features", features, 0))
            features = numbered_features(features)  # type: ignore[arg-type]
        self._inputs = [f if isinstance(f, Input) else Input(str(f)) for f in features]
        names = [INTERCEPT] * bool(intercept) + [n for one in self._inputs for n in one.features]
        self._features = [str(name) for name in validate.labels("features", names)]
        validate.problem_size(len(self._arms), len(self._features))
        self._policy = Thompson() if policy is None else _live(policy)
        self._half_life = (
            None if half_life is None else validate.number("half_life", half_life, 1, closed=True)
        )
        self._intercept, self._common, self._fading = (
            bool(intercept),
            bool(common),
            Fading.of(self._half_life),
        )
        self._active = np.ones(len(self._arms), bool)
        self._rng, self._lock = generator(validate.seed(seed)), threading.Lock()
        self._learner, self._settled = self._fresh_learner(), 0
        self._rebind(self._resized(64, None))

    @classmethod
    def from_log(
        cls,
        log: xr.Dataset,
        policy: Policy | None = None,
        seed: int | None = None,
        *,
        half_life: float | None = None,
        before: Any = None,
    ) -> Self:
        """An agent that has seen `log`, and takes the same columns as its file had.

        The rounds are numbered from 1, and pending ones can still get their rewards. `policy` and
        `half_life` default to those that made the log, if it records them.

        With `before`, a label of the log's `time`, it is the agent as it stood just before that
        decision, knowing only the rewards that had arrived.
        """
        past, rows = history.from_log(log)
        inputs, intercept = history.logged_inputs(log, rows)
        policy = history.logged_policy(log) if policy is None else check_policy(policy)
        if rows.shared and policy.prior.shared is None:
            policy = replace(policy, prior=replace(policy.prior, shared=True))
        half_life = log.attrs.get("half_life") if half_life is None else half_life
        common = "arm" not in log.y.dims
        # Its floor may not fit all the arms that there have ever been, so the policy comes later.
        plain = Uniform(policy.prior)
        agent = cls(rows.arms, inputs, plain, intercept, seed, common=common, half_life=half_life)
        agent._policy = _live(policy)
        retired = json.loads(log.attrs.get("retired", "[]"))
        agent._active[:] = [arm not in retired for arm in agent._arms]
        stop, rewards = past.tally
        if before is not None:
            if not (found := np.flatnonzero(rows.time == before)).size:
                raise ValueError(f"the log has no round at time {before!r}")
            stop, rewards = found[0], past.known[found[0]]
            past.reward[past.arrivals[rewards : past.tally[REWARDS]]] = np.nan
            past.propensity[stop:] = np.nan
            agent._active[:] = past.available[stop]
        elif "reward_rank" not in log and rewards:
            # Start from all of the log, so that the order of its rows favours no arm.
            past.rescaled[past.arrivals[rewards - 1]] = True
        past.tally[:], agent._settled = 0, int(stop)
        agent._rebind(past)
        with runtime.serial_blas():
            state = agent._learner, agent._rule, past, agent._fading
            journal.replay(*state, stop, rewards, np.empty((0, 0, 0)))
        return agent

    @property
    def arms(self) -> list[Label]:
        """The arms that have not been retired."""
        return list(self._reader.position)

    @property
    def features(self) -> list[str]:
        """The features' names, with any intercept first."""
        return list(self._features)

    @property
    def policy(self) -> Policy:
        """How it chooses."""
        return self._policy

    @property
    def pending(self) -> list[int]:
        """The ids of the decisions that have no reward yet."""
        with self._lock:
            return (np.flatnonzero(np.isnan(self._journal.reward[: self._count])) + 1).tolist()

    def choose(self, y: Any, available: Any = None) -> Any:
        """Choose an arm for one round, giving a `Decision`, or for a batch, giving a list of them.

        Parameters
        ----------
        y
            An array, dict or Series for one round; a 2-D array, DataFrame or list for a batch.
            With `common=False`, a round is an (arm, feature) array, a DataFrame indexed by arm or
            a dict by arm, and a batch is a list of those. An arm that is left out is unavailable.
        available
            The labels of the arms that may be played, or one such list for each round.
        """
        with self._lock:
            plain = type(y) is np.ndarray and y.shape == self._plain_shape and y.dtype is _FLOAT
            if plain and available is None and (decision := self._decide(y.ravel(), self._active)):
                return decision
            values, masks, batch = self._reader.read(y, available)
            made = [
                self._decide(one.ravel(), mask) for one, mask in zip(values, masks, strict=True)
            ]
            return made if batch else made[0]

    def update(self, id: Any, reward: Any = None) -> None:
        """Give one decision's reward, or several: as two lists, or as a dict or Series by id."""
        with self._lock:
            plain = type(id) is int and 0 < id < 2**62 and isinstance(reward, _NUMBERS)
            if plain and self._receive(self._state, id - 1, reward) == 0:
                return
            for row, value in read_rewards(id, reward, self._journal.reward[: self._count]):
                self._receive(self._state, row, value)

    def probabilities(self, y: Any, available: Any = None) -> Array:
        """What `choose` would do now, in the order of `arms`. Nothing is logged."""
        with self._lock:
            values, masks, batch = self._reader.read(y, available)
            values = np.pad(values, ((0, 0), (0, 0), (self._intercept, 0)), constant_values=1)
            laws, (floor, active) = np.empty((len(values), *self._law_shape)), self._setting
            journal.laws_now(self._learner, self._rule, values, masks, laws)
        found = chances(laws, floor)[:, active]
        return found if batch else found[0]

    def past_probabilities(self, *, progress: bool = True) -> xr.DataArray:
        """(time, arm): what each arm's probability was at each decision, by replaying the log."""
        with (
            self._lock,
            runtime.serial_blas(),
            runtime.progress_bar(self._count, "propensities", " rounds", progress) as bar,
            ThreadPoolExecutor(cores := runtime.cores()) as pool,
        ):
            found = np.empty((self._count, len(self._arms)))
            for rows, block in runtime.completed(pool, self._past_chances(0), cores + 1):
                found[rows] = block
                bar.update(len(block))
            return xr.DataArray(found, {"time": np.arange(self._count) + 1, "arm": self._arms})

    def add_arm(self, arm: Label) -> None:
        """Add an arm, which starts from the prior, or bring back a retired one."""
        with self._lock:
            arm = validate.plain(arm)
            new = arm not in self._arms
            validate.labels("arms", [*(self._arms if new else self._reader.position), arm])
            validate.problem_size(len(self._arms) + new, len(self._features))
            self._policy.rule(len(self._reader.position) + 1, 1)
            if new and np.ndim(getattr(self._policy.prior, "mean", 0)) == 2:
                raise ValueError("the prior has a mean for each arm, and none for a new one")
            if new:
                self._arms.append(arm)
                self._learner = self._learner if self._shared else with_another_block(self._learner)
            self._active = np.array([a == arm or a in self._reader.position for a in self._arms])
            self._rebind(self._resized(len(self._journal.action), self._journal))

    def retire_arm(self, arm: Label) -> None:
        """Stop playing an arm. Its rounds stay in the log, and its late rewards are still taken."""
        with self._lock:
            position = self._reader.index(arm)
            if self._active.sum() == 1:
                raise ValueError("the last arm cannot be retired")
            self._active = self._active & (np.arange(len(self._arms)) != position)
            self._rebind(self._journal)

    def posterior(self, prob: float = 0.9) -> xr.Dataset:
        """What `bayesbandit.posterior` gives for the log, with any forgetting, for the `arms`."""
        prob, prior = validate.number("prob", prob, high=1), self._policy.prior
        with self._lock:
            rows = unpack(self._log(), allow_empty=True)
            weight = journal.weight(self._fading, self._count, rows.time - 1)
            belief = solve(rows, prior, weight).belief if len(rows) else self._learner.belief
            return describe(belief, rows, prior, prob).isel(arm=self._active)

    def log(self) -> xr.Dataset:
        """Every decision so far, with its `propensity`, which is computed now."""
        with self._lock:
            self._fill_propensities()
            return self._log()

    def to_tree(self) -> xr.DataTree:
        """The log and the random state, which together are the whole agent."""
        with self._lock:
            self._fill_propensities()
            state = to_json(self._rng.bit_generator.state)
            return xr.DataTree(self._log().assign_attrs(random_state=state))

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        """The inverse of `to_tree`."""
        agent = cls.from_log(tree.to_dataset())
        state = json.loads(tree.attrs["random_state"])
        state["state"]["state"] = np.array(state["state"]["state"], np.uint64)
        agent._rng.bit_generator.state = state
        return agent

    def _overview(self) -> tuple[list[str], pd.DataFrame]:
        with self._lock:
            table = history.tally(self._journal, self._arms).assign(active=self._active)
        title = (
            f"Agent(arms=[{validate.listing(self.arms)}], {len(self._features)} features, "
            f"{table.decisions.sum():,} decisions, {table.pending.sum():,} pending, "
            f"{self._policy!r})"
        )
        return [title, f"Features: {validate.listing(self._features)}"], table

    def _decide(self, y: Array, available: Array) -> Decision | None:
        if (count := self._tally.item(DECISIONS)) == self._room:
            self._rebind(self._resized(2 * self._room, self._journal))
        law = np.empty(self._law_shape)
        arm = self._choose(self._state, y, available, law)
        return None if arm < 0 else Decision(count + 1, self._arms[arm], law, self._setting)

    @property
    def _count(self) -> int:
        return self._tally.item(DECISIONS)

    @property
    def _shared(self) -> bool:
        return bool(self._policy.prior.shared)

    def _fresh_learner(self) -> Learner:
        """With one block more than there are arms: a spare, which a new arm takes over."""
        prior, size = self._policy.prior, len(self._features)
        blocks = prior.blocks(len(self._arms), False)
        learner = new_learner(prior, blocks, size, self._intercept, rebuilds=True)
        return learner if self._shared else with_another_block(learner)

    def _resized(self, rows: int, old: Journal | None) -> Journal:
        arms = len(self._arms)
        return journal.new_journal(
            rows, 1 if self._common else arms, arms, len(self._features), old
        )

    def _rebind(self, book: Journal) -> None:
        """Work out all that `choose` and `update` need, after the arms or the journal changed."""
        arms, size = len(self._arms), len(self._features)
        self._rule = self._policy.rule(int(self._active.sum()), max(arms, size))
        self._journal, self._room, self._tally = book, len(book.action), book.tally
        self._reader = Reader(self._inputs, self._common, self._arms, self._active)
        self._setting = self._rule.floor, self._active
        self._law_shape = arms, 3 + size * (self._shared and self._rule.kind == DRAW)
        self._plain_shape: tuple[int, ...] | None = (size - self._intercept,)
        if not self._common:
            self._plain_shape = (arms, size - self._intercept) if self._active.all() else None
        self._state = journal.box(self._learner, self._rule, book, self._fading, self._rng)
        # Calling the compiled code directly skips Numba's dispatch, a third of a decision's cost.
        kind, real = numba.typeof(self._state), numba.float64
        decide: Any = journal.decide
        receive: Any = journal.receive
        self._choose = decide.compile((kind, real[::1], numba.bool_[::1], real[:, ::1]))
        self._receive = receive.compile((kind, numba.int64, real))

    def _fill_propensities(self) -> None:
        """For the decisions made since this was last done. It starts no thread, so that an agent
        can still be saved while Python exits."""
        if not (due := self._count - self._settled):
            return
        with runtime.progress_bar(due, "propensities", " rounds", True) as bar:
            for rows, integrate in self._past_chances(self._settled):
                played = np.take_along_axis(integrate(), self._journal.action[rows, None], 1)[:, 0]
                # What was played was possible, even if it is below the error of the integration.
                self._journal.propensity[rows] = played.clip(1e-10)
                bar.update(len(played))
        self._settled = self._count

    def _past_chances(self, first: int) -> Iterator[tuple[slice, Callable[[], Array]]]:
        state = self._fresh_learner(), self._rule, self._journal, self._fading
        return history.past_chances(*state, first, self._law_shape)

    def _log(self) -> xr.Dataset:
        log = history.to_log(self._journal, self._arms, self._features, self._common)
        return log.assign_attrs(
            {} if self._half_life is None else {"half_life": self._half_life},
            policy=to_json(to_record(self._policy)),
            inputs=to_json(to_record(self._inputs)),
            retired=to_json([arm for arm in self._arms if arm not in self._reader.position]),
            parameters="shared" if self._shared else "per arm",
            version=__version__,
        )


def _live(policy: Any) -> Policy:
    if isinstance(check_policy(policy), Oracle):
        raise ValueError("the oracle needs the true parameters, so it cannot run live")
    return policy
