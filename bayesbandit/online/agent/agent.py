"""The live agent."""

import json
import threading
import warnings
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
from bayesbandit.errors import InputError
from bayesbandit.logs.design import Design, Input
from bayesbandit.logs.schema import design_of, unpack
from bayesbandit.online.agent import history, journal
from bayesbandit.online.agent.decision import Decision, law_probabilities
from bayesbandit.online.agent.journal import DECISIONS, REWARDS, Journal
from bayesbandit.online.agent.observations import Reader, read_rewards, read_units
from bayesbandit.online.beliefs.belief import Learner
from bayesbandit.online.beliefs.forgetting import Fading, check_half_life
from bayesbandit.online.beliefs.posterior import posterior_of
from bayesbandit.online.policies.policies import (
    Oracle,
    Policy,
    Thompson,
    check_policy,
    logged_policy,
)
from bayesbandit.online.policies.scoring import DRAW, SCALE, generator
from bayesbandit.online.simulator.repeat import repeats
from bayesbandit.records import to_json, to_record
from bayesbandit.validate import Array, Label
from bayesbandit.version import __version__
from bayesbandit.world.rounds import numbered_features

_FLOAT, _NUMBERS = np.dtype(float), (float, int)
_NOT_REBUILT = (
    "cannot be rebuilt: a replay does not reproduce the log. Another system or another version "
    "played it, or it was edited"
)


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
        arms = list(validate.labels("arms", arms))
        if not isinstance(features, Iterable) or isinstance(features, str):
            validate.problem_size(len(arms), validate.whole("features", features, 0))
            features = numbered_features(features)  # type: ignore[arg-type]
        inputs = tuple(Input(str(name)) for name in features)
        self._design = Design(inputs, validate.flag("intercept", intercept))
        self._intercept, self._common = 0 if intercept else -1, validate.flag("common", common)
        self._arms, self._active = arms, np.ones(len(arms), bool)
        with runtime.compiling():
            self._start(Thompson() if policy is None else policy, seed, half_life)
            self._rebind(self._resized(history.SPARE_ROWS, None))

    def _start(self, policy: Any, seed: int | None, half_life: float | None) -> None:
        if isinstance(check_policy(policy), Oracle):
            raise InputError("the oracle needs the true parameters, so it cannot run live")
        validate.problem_size(len(self._arms), len(validate.labels("features", self.features)))
        self._policy, self._half_life = policy, check_half_life(half_life)
        self._shared, self._fading = bool(policy.belief.prior.shared), Fading.of(self._half_life)
        self._rng, self._lock = generator(validate.seed(seed)), threading.Lock()
        self._learner = self._fresh_learner()
        self._units: list[Any] = []  # by row, as far as the last decision that had one
        self._settled = 0  # Up to this row, propensities are stored, or never will be.
        self._repeated = 0  # Up to this row, a simulated log's own seed has confirmed the replay.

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
        played_by, remembered = logged_policy(log), log.attrs.get("half_life")
        policy = check_policy((played_by or Thompson()) if policy is None else policy)
        half_life = remembered if half_life is None else half_life
        same = policy == played_by and half_life == remembered
        if rows.shared and policy.belief.pooling is None:
            policy = replace(policy, prior=replace(policy.belief, pooling="shared"))
        agent, retired = cls.__new__(cls), json.loads(log.attrs.get("retired", "[]"))
        agent._design, agent._intercept = design_of(log, rows), rows.intercept
        agent._arms, agent._common = rows.arms.tolist(), "arm" not in log.y.dims
        agent._active = np.array([arm not in retired for arm in agent._arms])
        agent._start(policy, seed, half_life)
        stop, rewards = past.tally
        if before is not None:
            if not (matches := np.flatnonzero(rows.time == before)).size:
                raise InputError(f"the log has no round at time {before!r}")
            stop, rewards = matches[0], past.known[matches[0]]
            past.reward[past.arrivals[rewards : past.tally[REWARDS]]] = np.nan
            agent._active[:] = past.available[stop]
        elif "reward_rank" not in log and rewards:
            # Start from all of the log, so that the order of its rows favours no arm.
            past.rescaled[past.arrivals[rewards - 1]] = True
        past.tally[:], agent._settled = 0, int(stop)
        agent._units = [] if rows.unit is None else rows.unit[:stop].tolist()
        agent._rebind(past)
        with runtime.serial_blas():
            state = agent._learner, agent._rule, past, agent._fading
            journal.replay(*state, stop, rewards, np.empty((0, 0, 0)))
            repeated = same and repeats(log, rows.take(slice(stop + 1)), policy)
        agent._repeated = int(stop) * repeated
        if before is not None and same and not repeated:
            replayed = agent._probabilities(past.y[[stop]], past.available[[stop]])
            if history.contradicted(replayed[0, past.action[stop]], past.propensity[stop]):
                raise InputError(f"the agent as it stood at time {before!r} {_NOT_REBUILT}")
        past.propensity[stop:] = np.nan
        return agent

    @property
    def arms(self) -> list[Label]:
        """The arms that have not been retired."""
        return list(self._reader.position)

    @property
    def features(self) -> list[str]:
        """The features' names, with an added intercept first."""
        return list(self._design.features)

    @property
    def policy(self) -> Policy:
        """How it chooses."""
        return self._policy

    @property
    def pending(self) -> list[int]:
        """The ids of the decisions that have no reward yet."""
        with self._lock:
            return (np.flatnonzero(np.isnan(self._journal.reward[: self._count])) + 1).tolist()

    def choose(self, y: Any, available: Any = None, *, unit: Any = None) -> Any:
        """Choose an arm for one round, giving a `Decision`, or for a batch, giving a list of them.

        Parameters
        ----------
        y
            An array, dict or Series for one round; a 2-D array, DataFrame or list for a batch.
            With `common=False`, a round is an (arm, feature) array, a DataFrame indexed by arm or
            a dict by arm, and a batch is a list of those. An arm that is left out is unavailable.
        available
            The labels of the arms that may be played, or one such list for each round.
        unit
            Whose round it is, for the log: text or a whole number, or one for each round.
        """
        with self._lock:
            plain = type(y) is np.ndarray and y.shape == self._plain_shape and y.dtype is _FLOAT
            plain = plain and available is None and unit is None
            if plain and (decision := self._decide(y.ravel(), self._active)):
                return decision
            values, masks, batch = self._reader.read(y, available)
            if unit is not None:
                self._units += [""] * (self._count - len(self._units)) + read_units(
                    unit, len(values)
                )
            made = [self._decide(v.ravel(), mask) for v, mask in zip(values, masks, strict=True)]
            return made if batch else made[0]

    def update(self, id: Any, reward: Any = None) -> None:
        """Give one decision's reward, or several: as two lists, or as a dict or Series by id."""
        with self._lock:
            plain = type(id) is int and 0 < id < 2**62 and isinstance(reward, _NUMBERS)
            if plain and self._receive(self._state, id - 1, reward) == 0:
                return
            logged = self._journal.reward[: self._count]
            for row, value in read_rewards(id, reward, logged, self._design.spelling.decimal):
                self._receive(self._state, row, value)

    def probabilities(self, y: Any, available: Any = None) -> Array:
        """What `choose` would do now, in the order of `arms`. Nothing is logged."""
        with self._lock:
            values, masks, batch = self._reader.read(y, available)
            values = np.pad(
                values, ((0, 0), (0, 0), (self._design.intercept, 0)), constant_values=1
            )
            probabilities = self._probabilities(values, masks)[:, self._active]
        return probabilities if batch else probabilities[0]

    def past_probabilities(self, *, progress: bool = True) -> xr.DataArray:
        """(time, arm): what each arm's probability was at each decision, by replaying the log.

        A replay is trusted only where it reproduces the log. Up to the last round where it does
        not, the result is NaN, with a warning.
        """
        probabilities = self.replay(progress)
        if lost := int(np.isnan(probabilities[:, 0]).sum()):
            warnings.warn(f"the first {lost:,} rounds' probabilities {_NOT_REBUILT}", stacklevel=2)
        coords = {"time": np.arange(len(probabilities)) + 1, "arm": self._arms}
        return xr.DataArray(probabilities, coords)

    def replay(self, progress: bool = True) -> Array:
        """The same as a bare array, with no warning."""
        with (
            self._lock,
            runtime.serial_blas(),
            runtime.progress_bar(self._count, "propensities", " rounds", progress) as bar,
            ThreadPoolExecutor(cores := runtime.cores()) as pool,
        ):
            probabilities = np.empty((self._count, len(self._arms)))
            for rows, block in runtime.completed(pool, self._past_probabilities(0), cores + 1):
                probabilities[rows] = block
                bar.update(len(block))
            taken, book = np.arange(self._repeated, self._settled), self._journal
            played = probabilities[taken, book.action[taken]]
            wrong = taken[history.contradicted(played, book.propensity[taken])]
            probabilities[self._repeated : wrong.max(initial=-1) + 1] = np.nan
            return probabilities

    def add_arm(self, arm: Label) -> None:
        """Add an arm, which starts from the prior, or bring back a retired one."""
        with self._lock:
            arm = validate.plain(arm)
            new = arm not in self._arms
            validate.labels("arms", [*(self._arms if new else self._reader.position), arm])
            validate.problem_size(len(self._arms) + new, len(self.features))
            self._policy.rule(len(self._reader.position) + 1, 1)
            if new and np.ndim(getattr(self._policy.belief.prior, "mean", 0)) == 2:
                raise InputError("the prior has a mean for each arm, and none for a new one")
            if new:
                self._arms.append(arm)
                self._learner = (
                    self._learner if self._shared else self._learner.with_another_block()
                )
            self._active = np.array([a == arm or a in self._reader.position for a in self._arms])
            self._rebind(self._resized(len(self._journal.action), self._journal))

    def retire_arm(self, arm: Label) -> None:
        """Stop playing an arm. Its rounds stay in the log, and its late rewards are still taken."""
        with self._lock:
            position = self._reader.index(arm)
            if self._active.sum() == 1:
                raise InputError("the last arm cannot be retired")
            self._active = self._active & (np.arange(len(self._arms)) != position)
            self._rebind(self._journal)

    def posterior(self, prob: float = 0.9) -> xr.Dataset:
        """What `bayesbandit.posterior` gives for the log, with any forgetting, for the `arms`."""
        prob, belief = validate.number("prob", prob, high=1), self._policy.belief
        with self._lock:
            rows = unpack(log := self._log(), allow_empty=True)
            return posterior_of(log, rows, belief, prob, self._half_life).isel(arm=self._active)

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

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a whole agent of its own, as a saved one is."""
        return type(self).from_tree, (self.to_tree(),)

    def _overview(self) -> tuple[list[str], pd.DataFrame]:
        with self._lock:
            table = history.tally(self._journal, self._arms).assign(active=self._active)
        title = (
            f"Agent(arms=[{validate.listing(self.arms)}], {len(self.features)} features, "
            f"{table.decisions.sum():,} decisions, {table.pending.sum():,} pending, "
            f"{self._policy!r})"
        )
        return [title, f"Features: {validate.listing(self.features)}"], table

    def _decide(self, y: Array, available: Array) -> Decision | None:
        if (count := self._tally.item(DECISIONS)) == self._room:
            self._rebind(self._resized(2 * self._room, self._journal))
        law = np.empty(self._law_shape)
        arm = self._choose(self._state, y, available, law)
        return None if arm < 0 else Decision(count + 1, self._arms[arm], law, self._setting)

    @property
    def _count(self) -> int:
        return self._tally.item(DECISIONS)

    def _probabilities(self, y: Array, available: Array) -> Array:
        laws = np.empty((len(y), *self._law_shape))
        journal.laws_now(self._learner, self._rule, y, available, laws)
        return law_probabilities(laws, self._rule.floor)

    def _fresh_learner(self) -> Learner:
        """With one block more than there are arms: a spare, which a new arm takes over."""
        belief, size = self._policy.belief, len(self.features)
        blocks = belief.prior.blocks(len(self._arms), False)
        learner = belief.new_learner(blocks, size, self._intercept, refreshed=True)
        return learner if self._shared else learner.with_another_block()

    def _resized(self, rows: int, old: Journal | None) -> Journal:
        arms = len(self._arms)
        return journal.new_journal(rows, 1 if self._common else arms, arms, len(self.features), old)

    def _rebind(self, book: Journal) -> None:
        """Work out all that `choose` and `update` need, after the arms or the journal changed."""
        arms, size = len(self._arms), len(self.features)
        self._rule = self._policy.rule(int(self._active.sum()), max(arms, size))
        self._journal, self._room, self._tally = book, len(book.action), book.tally
        self._reader = Reader(self._design, self._common, self._arms, self._active)
        self._setting = self._rule.floor, self._active
        self._law_shape = arms, SCALE + 1 + size * (self._shared and self._rule.kind == DRAW)
        self._plain_shape: tuple[int, ...] | None = (size - self._design.intercept,)
        if not self._common:
            self._plain_shape = (
                (arms, size - self._design.intercept) if self._active.all() else None
            )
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
            for rows, integrate in self._past_probabilities(self._settled):
                played = np.take_along_axis(integrate(), self._journal.action[rows, None], 1)[:, 0]
                self._journal.propensity[rows] = played.clip(history.LEAST_PROPENSITY)
                bar.update(len(played))
        self._settled = self._count

    def _past_probabilities(self, first: int) -> Iterator[tuple[slice, Callable[[], Array]]]:
        state = self._fresh_learner(), self._rule, self._journal, self._fading
        return history.past_probabilities(*state, first, self._law_shape)

    def _log(self) -> xr.Dataset:
        log = history.to_log(self._journal, self._arms, self.features, self._common, self._units)
        return self._design.recorded_in(log).assign_attrs(
            {} if self._half_life is None else {"half_life": self._half_life},
            policy=to_json(to_record(self._policy)),
            intercept=self.features[self._intercept] if self._intercept >= 0 else "",
            retired=to_json([arm for arm in self._arms if arm not in self._reader.position]),
            parameters="shared" if self._shared else "per arm",
            version=__version__,
        )
