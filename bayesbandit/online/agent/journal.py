"""An agent's history, and the kernels that write and replay it.

The belief is a function of the history alone, so replaying it rebuilds any past policy.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.typed import List

from bayesbandit.compiled import kernel, step
from bayesbandit.grouping import entry
from bayesbandit.online.beliefs.belief import Learner, learn, refresh, upkeep
from bayesbandit.online.beliefs.forgetting import Fading, weight
from bayesbandit.online.policies.scoring import Rule, choose, score_law
from bayesbandit.validate import MAX_MAGNITUDE, Array

DECISIONS, REWARDS = 0, 1
NOT_FINITE, UNKNOWN, REPEATED = -1, -2, -3


class Journal(NamedTuple):
    """Arrays with room to spare. Row t is decision number t + 1."""

    y: Array  # (row, view, feature)
    available: Array  # (row, arm)
    action: Array
    unit: Array  # a number from 0, or -1 for none
    reward: Array  # NaN while pending
    propensity: Array  # NaN until it is asked for
    known: Array  # how many rewards had arrived when the decision was made
    arrivals: Array  # the rows whose rewards have arrived, in that order
    rescaled: Array  # whether the prior was scaled afresh after this row's reward
    tally: Array  # the numbers of decisions and of rewards


def new_journal(
    rows: int, views: int, arms: int, features: int, old: Journal | None = None
) -> Journal:
    """An empty journal, or a larger copy of `old`."""
    journal = Journal(
        np.zeros((rows, views, features)),
        np.zeros((rows, arms), bool),
        np.zeros(rows, np.int64),
        np.full(rows, -1, np.int64),
        np.full(rows, np.nan),
        np.full(rows, np.nan),
        np.zeros(rows, np.int64),
        np.zeros(rows, np.int64),
        np.zeros(rows, bool),
        np.zeros(2, np.int64),
    )
    for new, filled in zip(journal, old or (), strict=False):
        new[tuple(map(slice, filled.shape))] = filled
    return journal


@kernel
def box(
    learner: Learner, rule: Rule, journal: Journal, fading: Fading, rng: np.random.Generator
) -> Any:
    """The state as one typed list. Passing its thirty arrays would cost more than a decision."""
    state = List()
    state.append((learner, rule, journal, fading, rng))
    return state


@kernel
def decide(state: Any, y: Array, available: Array, law: Array) -> int:
    """Choose for the flat observation `y`, which lacks an added intercept, and fill `law`. The
    round's unit, if it has one, is in the journal already."""
    learner, rule, journal, fading, rng = state[0]
    t = journal.tally[DECISIONS]
    if not stage(journal, y, available):
        return NOT_FINITE
    score_law(learner, rule, journal.y[t], available, journal.unit[t], law)
    journal.action[t] = arm = choose(learner, rule, journal.y[t], available, journal.unit[t], rng)
    journal.known[t] = journal.tally[REWARDS]
    if _advance(journal, fading):
        refresh(learner, fading.rate)
    return arm


@step
def stage(journal: Journal, y: Array, available: Array) -> bool:
    """Write an observation to the next row, which does not count until a decision is made."""
    t, (_, views, size) = journal.tally[DECISIONS], journal.y.shape
    first, finite = size - len(y) // views, True
    for value in y:
        finite &= abs(value) < MAX_MAGNITUDE
    for view in range(views):
        journal.y[t, view, 0] = 1.0
        for j in range(size - first):
            journal.y[t, view, first + j] = y[view * (size - first) + j]
    for arm in range(len(available)):
        journal.available[t, arm] = available[arm]
    return finite


@kernel
def receive(state: Any, row: int, reward: float) -> int:
    """Learn a decision's reward, or return why not, with nothing changed."""
    learner, _, journal, fading, _ = state[0]
    if not 0 <= row < journal.tally[DECISIONS]:
        return UNKNOWN
    if not np.isnan(journal.reward[row]):
        return REPEATED
    if not abs(reward) < MAX_MAGNITUDE:
        return NOT_FINITE
    journal.reward[row], journal.arrivals[journal.tally[REWARDS]] = reward, row
    if _absorb(learner, journal, fading)[0] and upkeep(learner):
        refresh(learner, 1.0)
    return 0


@kernel
def replay(
    learner: Learner,
    rule: Rule,
    journal: Journal,
    fading: Fading,
    stop: int,
    rewards: int,
    laws: Array,
) -> None:
    """Go on through a filled journal until its tally is `stop` decisions and `rewards` rewards.

    If `laws` is not empty, it gets the law of the scores at each decision on the way.
    """
    first = journal.tally[DECISIONS]
    for t in range(first, stop + 1):
        while journal.tally[REWARDS] < (journal.known[t] if t < stop else rewards):
            due, rescaled = _absorb(learner, journal, fading)
            if (due and upkeep(learner)) or rescaled:
                refresh(learner, 1.0)
        if t < stop:
            if len(laws):
                score_law(
                    learner,
                    rule,
                    journal.y[t],
                    journal.available[t],
                    journal.unit[t],
                    laws[t - first],
                )
            if _advance(journal, fading):
                refresh(learner, fading.rate)


@kernel
def laws_now(
    learner: Learner, rule: Rule, y: Array, available: Array, unit: Array, laws: Array
) -> None:
    """The law of the scores for each of several observations, with no decision made."""
    for t in range(len(y)):
        score_law(learner, rule, y[t], available[t], unit[t], laws[t])


@step
def _absorb(learner: Learner, journal: Journal, fading: Fading) -> tuple[bool, bool]:
    """Learn the next reward. Returns whether `upkeep` is due, and whether the log asks for a
    `refresh`. Callers do those, as each kernel that reaches them compiles them again."""
    row = journal.arrivals[journal.tally[REWARDS]]
    arm, counts = journal.action[row], weight(fading, journal.tally[DECISIONS], row + 1)
    journal.tally[REWARDS] += 1
    y = journal.y[row, entry(arm, journal.y.shape[1])]
    due = learn(learner, arm, y, journal.reward[row], counts, journal.unit[row])
    return due, journal.rescaled[row]


@step
def _advance(journal: Journal, fading: Fading) -> bool:
    """Count a decision. Returns whether it is time to forget."""
    journal.tally[DECISIONS] += 1
    return journal.tally[DECISIONS] % fading.period == 0
