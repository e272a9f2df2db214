"""The live agent."""

import json
import threading
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandit import runtime, validate
from bayesbandit.display import Shown
from bayesbandit.errors import InputError
from bayesbandit.logs.design import Design, Input
from bayesbandit.logs.schema import design_of, unpack
from bayesbandit.logs.terms.expansion import Expansion
from bayesbandit.online.agent import history, journal
from bayesbandit.online.agent.decision import Decision
from bayesbandit.online.agent.engine import Engine, Settings
from bayesbandit.online.agent.observations import Reader, read_rewards, read_units
from bayesbandit.online.beliefs.forgetting import check_half_life
from bayesbandit.online.beliefs.glm.families import FAMILIES
from bayesbandit.online.beliefs.posterior import posterior_of
from bayesbandit.online.policies.policies import (
    Oracle,
    Policy,
    Thompson,
    check_policy,
    logged_policy,
)
from bayesbandit.online.simulator.repeat import repeats
from bayesbandit.records import to_json, to_record
from bayesbandit.validate import Array, Label
from bayesbandit.version import __version__
from bayesbandit.world.rounds import numbered_features

_FLOAT, _NUMBERS = np.dtype(float), (float, int)
MAX_ID = 2**62  # A larger number would not fit the kernel's integers.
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
        design = Design(inputs, validate.flag("intercept", intercept))
        size = len(validate.labels("features", design.features))
        validate.problem_size(len(arms), size)
        policy, common = Thompson() if policy is None else policy, validate.flag("common", common)
        settings = Settings(
            _live(policy),
            check_half_life(half_life),
            design.intercept - 1,
            common,
            tuple(design.features),
        )
        book = journal.new_journal(history.SPARE_ROWS, 1 if common else len(arms), len(arms), size)
        with runtime.compiling():
            self._start(
                arms, design, Engine(settings, book, np.ones(len(arms), bool), validate.seed(seed))
            )

    def _start(self, arms: list[Label], design: Design, engine: Engine) -> None:
        self._arms, self._design, self._engine, self._lock = arms, design, engine, threading.Lock()
        self._units: list[Any] = []  # by row, as far as the last decision that had one
        self._unit_numbers: dict[str, int] = {}
        belief, settings = engine.settings.policy.belief, engine.settings
        family = FAMILIES[belief.family]
        self._holds = family.holds if family.support else None
        self._expansion = Expansion.of(belief.terms, settings.features, settings.intercept)
        self._relabel()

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
        policy = _live((played_by or Thompson()) if policy is None else policy)
        half_life = check_half_life(remembered if half_life is None else half_life)
        same = policy == played_by and half_life == remembered
        if rows.shared and policy.belief.pooling is None:
            policy = replace(policy, prior=replace(policy.belief, pooling="shared"))
        settings = Settings(
            policy,
            half_life,
            rows.intercept,
            "arm" not in log.y.dims,
            tuple(map(str, rows.features)),
        )
        policy.belief.check_rewards(rows.reward)
        Expansion.of(policy.belief.terms, rows.features, rows.intercept).check(rows.chosen)
        arms, retired = rows.arms.tolist(), json.loads(log.attrs.get("retired", "[]"))
        (stop, rewards), active = past.tally, np.array([arm not in retired for arm in arms])
        if before is not None:
            stop, rewards = history.rewind(past, rows, before)
            active = past.available[stop].copy()
        elif "reward_rank" not in log and rewards:
            # Start from all of the log, so that the order of its rows favours no arm.
            past.rescaled[past.arrivals[rewards - 1]] = True
        with runtime.serial_blas(), runtime.compiling():
            engine = Engine(settings, past, active, validate.seed(seed))
            engine.catch_up(stop, rewards)
            repeated = same and repeats(log, rows.take(slice(stop + 1)), policy)
        engine.repeated = int(stop) * repeated
        if before is not None and same and not repeated:
            replayed = engine.probabilities(
                past.y[[stop]], past.available[[stop]], past.unit[[stop]]
            )
            if not engine.reproduces([stop], replayed):
                raise InputError(f"the agent as it stood at time {before!r} {_NOT_REBUILT}")
        past.propensity[stop:], past.unit[stop:] = np.nan, -1
        agent = cls.__new__(cls)
        agent._start(arms, design_of(log, rows), engine)
        agent._units = history.units_of(log, rows)[:stop]
        history.number_units(agent._units, agent._unit_numbers)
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
        return self._engine.settings.policy

    @property
    def pending(self) -> list[int]:
        """The ids of the decisions that have no reward yet."""
        with self._lock:
            return (
                np.flatnonzero(np.isnan(self._engine.journal.reward[: self._engine.count])) + 1
            ).tolist()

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
            Whose round it is: text or a whole number, or one for each round. The belief then learns
            each unit, unless it says `units=False`.
        """
        with self._lock:
            plain = type(y) is np.ndarray and y.shape == self._plain_shape and y.dtype is _FLOAT
            plain = plain and available is None and unit is None
            if plain and (decision := self._decide(y.ravel(), self._engine.active)):
                return decision
            values, masks, batch = self._reader.read(y, available)
            self._check_terms(values, masks)
            numbers = [-1] * len(values)
            if unit is not None:
                units = read_units(unit, len(values))
                self._engine.expect_units()
                self._units += [""] * (self._engine.count - len(self._units)) + units
                numbers = history.number_units(units, self._unit_numbers)
            made = []
            for value, mask, number in zip(values, masks, numbers, strict=True):
                self._engine.note_unit(number)
                made.append(self._decide(value.ravel(), mask))
            return made if batch else made[0]

    def update(self, id: Any, reward: Any = None) -> None:
        """Give one decision's reward, or several: as two lists, or as a dict or Series by id."""
        with self._lock:
            engine, plain = (
                self._engine,
                type(id) is int and 0 < id < MAX_ID and isinstance(reward, _NUMBERS),
            )
            plain = plain and (self._holds is None or self._holds(reward))
            if plain and engine.receive(engine.state, id - 1, reward) == 0:
                return
            logged = engine.journal.reward[: engine.count]
            rewards = read_rewards(id, reward, logged, self._design.spelling.decimal)
            self.policy.belief.check_rewards(np.array([value for _, value in rewards]))
            for row, value in rewards:
                engine.receive(engine.state, row, value)

    def probabilities(self, y: Any, available: Any = None, *, unit: Any = None) -> Array:
        """What `choose` would do now, in the order of `arms`. Nothing is logged."""
        with self._lock:
            values, masks, batch = self._reader.read(y, available)
            self._check_terms(values, masks)
            units = read_units("" if unit is None else unit, len(values))
            known = np.array([self._unit_numbers.get(str(each), -1) for each in units], np.int64)
            probabilities = self._engine.probabilities(self._completed(values), masks, known)
            probabilities = probabilities[:, self._engine.active]
        return probabilities if batch else probabilities[0]

    def past_probabilities(self, *, progress: bool = True) -> xr.DataArray:
        """(time, arm): what each arm's probability was at each decision, by replaying the log.

        A replay is trusted only where it reproduces the log. Up to the last round where it does
        not, the result is NaN, with a warning.
        """
        with self._lock:
            probabilities = self._engine.past_probabilities(progress)
        if lost := int(np.isnan(probabilities[:, 0]).sum()):
            warnings.warn(f"the first {lost:,} rounds' probabilities {_NOT_REBUILT}", stacklevel=2)
        coords = {"time": np.arange(len(probabilities)) + 1, "arm": self._arms}
        return xr.DataArray(probabilities, coords)

    def add_arm(self, arm: Label) -> None:
        """Add an arm, which starts from the prior, or bring back a retired one."""
        with self._lock:
            arm = validate.plain(arm)
            new = arm not in self._arms
            validate.labels("arms", [*(self._arms if new else self._reader.position), arm])
            validate.problem_size(len(self._arms) + new, len(self.features))
            self.policy.rule(len(self._reader.position) + 1, 1)
            if new and np.ndim(getattr(self.policy.belief.prior, "mean", 0)) == 2:
                raise InputError("the prior has a mean for each arm, and none for a new one")
            self._arms += [arm] * new
            self._engine.set_arms(
                np.array([a == arm or a in self._reader.position for a in self._arms])
            )
            self._relabel()

    def retire_arm(self, arm: Label) -> None:
        """Stop playing an arm. Its rounds stay in the log, and its late rewards are still taken."""
        with self._lock:
            position = self._reader.index(arm)
            if len(self._reader.position) == 1:
                raise InputError("the last arm cannot be retired")
            self._engine.set_arms(self._engine.active & (np.arange(len(self._arms)) != position))
            self._relabel()

    def posterior(self, prob: float = 0.9) -> xr.Dataset:
        """What `bayesbandit.posterior` gives for the log, with any forgetting, for the `arms`."""
        prob, belief = validate.number("prob", prob, high=1), self.policy.belief
        with self._lock:
            rows = unpack(log := self._log(), allow_empty=True)
            return posterior_of(log, rows, belief, prob, self._engine.settings.half_life).isel(
                arm=self._engine.active
            )

    def log(self) -> xr.Dataset:
        """Every decision so far, with its `propensity`, which is computed now."""
        with self._lock:
            self._engine.fill_propensities()
            return self._log()

    def to_tree(self) -> xr.DataTree:
        """The log and the random state, which together are the whole agent."""
        with self._lock:
            self._engine.fill_propensities()
            state = to_json(self._engine.rng.bit_generator.state)
            return xr.DataTree(self._log().assign_attrs(random_state=state))

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        """The inverse of `to_tree`."""
        agent = cls.from_log(tree.to_dataset())
        state = json.loads(tree.attrs["random_state"])
        state["state"]["state"] = np.array(state["state"]["state"], np.uint64)
        agent._engine.rng.bit_generator.state = state
        return agent

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a whole agent of its own, as a saved one is."""
        return type(self).from_tree, (self.to_tree(),)

    def _overview(self) -> tuple[list[str], pd.DataFrame]:
        with self._lock:
            table = history.tally(self._engine.journal, self._arms).assign(
                active=self._engine.active
            )
        title = (
            f"Agent(arms=[{validate.listing(self.arms)}], {len(self.features)} features, "
            f"{table.decisions.sum():,} decisions, {table.pending.sum():,} pending, "
            f"{self.policy!r})"
        )
        return [title, f"Features: {validate.listing(self.features)}"], table

    def _completed(self, values: Array) -> Array:
        return np.insert(values, 0, 1, axis=-1) if self._design.intercept else values

    def _check_terms(self, values: Array, masks: Array) -> None:
        if self._expansion.restricted:
            y = self._completed(values)
            self._expansion.check(y if self._engine.settings.common else y[masks])

    def _decide(self, y: Array, available: Array) -> Decision | None:
        id, arm, law = self._engine.decide(y, available)
        return None if arm < 0 else Decision(id, self._arms[arm], law, self._setting)

    def _relabel(self) -> None:
        """Work out what `choose` needs, after the arms have changed."""
        active, common = self._engine.active, self._engine.settings.common
        self._reader = Reader(self._design, common, self._arms, active)
        self._setting, size = (self._engine.rule.floor, active), len(self._reader.features)
        # The shape of an observation that needs no reading
        self._plain_shape = (size,) if common else (len(active), size) if active.all() else None
        if self._expansion.restricted:
            self._plain_shape = None

    def _log(self) -> xr.Dataset:
        engine, features = self._engine, self.features
        policy, half_life, intercept, common, _ = engine.settings
        log = history.to_log(engine.journal, self._arms, features, common, self._units)
        return self._design.record_in(log).assign_attrs(
            {} if half_life is None else {"half_life": half_life},
            policy=to_json(to_record(policy)),
            intercept=features[intercept] if intercept >= 0 else "",
            retired=to_json([arm for arm in self._arms if arm not in self._reader.position]),
            parameters="shared" if engine.shared else "per arm",
            version=__version__,
        )


def replayed_probabilities(log: xr.Dataset, progress: bool) -> Array:
    """`Agent.past_probabilities` for a log, as a bare array and with no warning."""
    return Agent.from_log(log, seed=0)._engine.past_probabilities(progress)


def _live(policy: Any) -> Policy:
    if isinstance(check_policy(policy), Oracle):
        raise InputError("the oracle needs the true parameters, so it cannot run live")
    return policy
