"""The candidates for an experiment, and one run of it from start to analysis."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.evaluation.evaluate import evaluate
from bayesbandit.evaluation.planning.question import Question
from bayesbandit.online.beliefs.belief import Belief
from bayesbandit.online.policies.policies import (
    Oracle,
    Policy,
    Thompson,
    Uniform,
    check_policy,
    named_policies,
)
from bayesbandit.online.simulator.simulate import simulate

RANDOM_SHARES = 0.1, 0.25, 0.5  # of the rounds that the default floors play uniformly
MOST_CANDIDATES = 100


class Candidate(NamedTuple):
    """A policy, which is given its rewards after every `batch` rounds."""

    policy: Policy
    batch: int


class Outcome(NamedTuple):
    """Of one run."""

    detected: bool  # whether the interval excluded 0, on the side of the truth
    declined: bool
    shipped_best: bool
    regret: float


def default_floors(arms: int) -> list[float]:
    """For policies that were given none."""
    return [float(f"{share / arms:.2g}") for share in RANDOM_SHARES]


def candidates(policies: Any, floors: Any, batches: Any, arms: int) -> dict[str, Candidate]:
    """By name, each policy with each floor and batch size. `Uniform` has no use for either."""
    if policies is None:
        policies = {"uniform": Uniform(), "thompson": Thompson()}
        floors = default_floors(arms) if floors is None else floors
    floors = [None] if floors is None else _listed("floors", floors)
    batches = [validate.whole("a batch size", size) for size in _listed("batches", batches)]
    named = {}
    for name, policy in named_policies(policies).items():
        if isinstance(check_policy(policy), Oracle):
            raise InputError("the oracle cannot run live, so it is no candidate")
        if isinstance(policy, Uniform):
            named[str(name)] = Candidate(Uniform(Belief(units=False)), 1)  # Its belief is not used.
            continue
        for floor in floors:
            floored = policy if floor is None else replace(policy, floor=floor)
            floored.rule(arms, 1)  # Fail now, and not when its turn comes.
            label = str(name) if floor is None else f"{name}, floor {floor:g}"
            for batch in batches:
                named[label + f", batch {batch}" * (batches != [1])] = Candidate(floored, batch)
    if len(named) > MOST_CANDIDATES:
        raise InputError(f"{len(named):,} candidates are past the limit of {MOST_CANDIDATES}")
    return named


def _listed(name: str, given: Any) -> list[Any]:
    return list(validate.labels(name, given if isinstance(given, Iterable) else [given]))


def trial(question: Question, candidate: Candidate, rounds: int, seed: int) -> Outcome:
    """Play it, and call `evaluate` on its log, as its user will.

    The arm that is shipped has the highest estimate, or the reward model's where there is none.
    """
    log = simulate(
        question.world,
        candidate.policy,
        rounds,
        replicates=1,
        seed=seed,
        observations=True,
        checkpoints=[rounds],
        batch=candidate.batch,
        threads=1,
        progress=False,
    ).isel(policy=0, replicate=0)
    labels, arms = question.labels, question.constant_arms
    targets = {f"#{at}": labels[at] for at in (*arms, question.target)}
    result = evaluate(
        log, targets, question.prob, baseline=labels[question.baseline], seed=seed, progress=False
    )
    test, truth = result.sel(target=f"#{question.target}"), question.truth(seed, rounds)
    gap = truth.gap(question.target, question.baseline)
    above, below = test["lower"].item() > 0, test["upper"].item() < 0
    # A learned policy is to be shown better, even where the oracle would gain nothing.
    either = gap == 0 and question.target != len(labels) - 1
    values = result["value"].fillna(result["estimate"].sel(estimator="model")).values[: len(arms)]
    return Outcome(
        detected=(above and gap >= 0) or (below and (gap < 0 or either)),
        declined=not test["supported"].item(),
        shipped_best=bool(arms) and truth.is_best(arms[values.argmax()]),
        regret=log["regret"].values[-1],
    )
