"""What a policy that learns would have earned, by playing it through a log.

In each round the policy picks an arm. It is told the reward only if that is the logged arm, and
then with probability c / propensity. So every round is accepted with probability c, and those
accepted are distributed as a run of its own would be (Li, Chu, Langford and Wang 2011,
arXiv:1003.5956; Dudík, Erhan, Langford and Li 2012, arXiv:1210.4862). Its choices in all rounds,
accepted or not, are then a target that `evaluate` can judge, as none was made knowing its own
round's reward.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import ndtri

from bayesbandit import runtime, validate
from bayesbandit.errors import InputError
from bayesbandit.evaluation.evaluate import MAX_PAIRS, evaluate
from bayesbandit.evaluation.models import plug_in_means
from bayesbandit.evaluation.propensities import logged_propensities
from bayesbandit.evaluation.targets import describe
from bayesbandit.logs.schema import Rows, unpack
from bayesbandit.online.policies.policies import UCB, Policy, Thompson
from bayesbandit.online.simulator.job import Job
from bayesbandit.online.simulator.logged import LoggedWorld
from bayesbandit.validate import Array

LEARNERS = Thompson, UCB  # `Greedy` is a target that is fitted once, and `Uniform` never learns.
REPLAYS = 16  # with which the policy's own randomness adds little to the interval
LEAST_ROUNDS = 30  # in a replay. Fewer show only how a policy starts.
# Of a replay's luck in learning with the error of its estimate, as the same noise drives both. With
# none, a gain over uniform play is covered in only about 82% of logs.
CORRELATION = 0.5
MOST_LOST = 0.02  # of the rewards that a policy is due, for a c above the smallest propensities


class Replays(NamedTuple):
    """One policy's."""

    choices: Array  # (round, arm): the share of the replays that picked it
    modelled: Array  # (replay,): the value of a run, under the belief's fit to the whole log


def learns(target: Any, baseline: Any = None) -> bool:
    """Whether any of the targets, or the baseline, needs a replay."""
    given = target.values() if isinstance(target, dict) else [target]
    return any(isinstance(each, LEARNERS) for each in (*given, baseline))


def replay(
    log: xr.Dataset,
    target: Any,
    prob: float = 0.9,
    *,
    baseline: Any = None,
    seed: int | None = None,
    progress: bool = True,
    **options: Any,
) -> xr.Dataset:
    """As `evaluate`, where a target or the baseline is a `Thompson` or `UCB` policy.

    Its value is its mean reward over the attribute `replayed_rounds`, from knowing nothing.
    """
    rows, prob, seed = unpack(log), validate.number("prob", prob, high=1), validate.seed(seed)
    if options.get("anytime"):
        raise InputError("a longer log replays a longer run, so a learning policy takes no anytime")
    if len(rows) * len(rows.arms) > MAX_PAIRS:
        raise InputError(f"rounds × arms are past the limit of {MAX_PAIRS:,}")
    named = dict(target) if isinstance(target, Mapping) and learns(target) else None
    named = {_name(target): target} if isinstance(target, LEARNERS) else named
    given = [*(named or {}).values(), baseline]
    policies = list(dict.fromkeys(each for each in given if isinstance(each, LEARNERS)))
    propensity = logged_propensities(log, rows, progress).played
    for rate in _rates(propensity):
        replays = {
            each: _replays(each, rows, rate / propensity, seed, progress) for each in policies
        }
        lost = (1 / propensity - 1 / rate).clip(0)
        if all(
            lost @ _own(each.choices, rows) <= MOST_LOST * len(rows) for each in replays.values()
        ):
            break

    def fixed(given: Any) -> Any:
        return replays[given].choices if isinstance(given, LEARNERS) else given

    def modelled(given: Any) -> Array:
        return replays[given].modelled if isinstance(given, LEARNERS) else np.zeros(REPLAYS)

    judged = target if named is None else {name: fixed(each) for name, each in named.items()}
    result = evaluate(
        log, judged, prob, baseline=fixed(baseline), seed=seed, progress=progress, **options
    )
    each = [None] if named is None else list(named.values())
    luck = _by_target([(modelled(one) - modelled(baseline)).std(ddof=1) for one in each], named)
    result, length = _widened(result, luck, prob), round(rate * len(rows))
    if length < LEAST_ROUNDS:
        reason = (
            f"propensities as low as {rate:.2g} leave a replay {length} rounds, and it needs "
            f"{LEAST_ROUNDS}; simulate the policy in World.from_log(log)"
        )
        result = _declined(
            result, _by_target([learns(one, baseline) for one in each], named), reason
        )
    result.attrs |= {"replayed_rounds": length, "seed": validate.storable(seed)}
    result.attrs |= {} if baseline is None else {"baseline": _name(baseline)}
    result.attrs["assumptions"] += (
        f" A learning policy's value is its mean over its first {length:,} rounds, which is as far "
        "as this log can replay it. It meets the rounds in a random order, with no late reward."
    )
    return result.isel(target=0) if isinstance(target, LEARNERS) else result


def _name(given: Any) -> str:
    return type(given).__name__.lower() if isinstance(given, LEARNERS) else describe(given)


def _rates(propensity: Array) -> list[float]:
    """Values of c to try. The first ignores the rarest choices, for a longer run. Each logged round
    stands for 1 / propensity of them."""
    ordered = np.sort(propensity)
    choices = (1 / ordered).cumsum()
    return sorted({ordered[0], ordered[np.searchsorted(choices, MOST_LOST * choices[-1])]})[::-1]


def _own(table: Array, rows: Rows) -> Array:
    return table[np.arange(len(rows)), rows.action]


def _replays(policy: Policy, rows: Rows, acceptance: Array, seed: int, progress: bool) -> Replays:
    """The replays that are judged share one order, so that no two rounds' choices each rest on the
    other's reward. It is a random one, so a log that was sorted does no harm. As many again each
    have an order of their own, and show how much the first rounds matter."""
    rng, count = np.random.default_rng(seed), len(rows)
    with (
        runtime.serial_blas(),
        runtime.compiling(progress),
        runtime.progress_bar(2 * REPLAYS * count, "replaying", " rounds", progress) as bar,
    ):

        def play(order: Array, index: int) -> tuple[Array, Array]:
            """Each round, with the arm that was picked."""
            job = Job(
                LoggedWorld(rows.take(order), acceptance[order]),
                [policy],
                horizon=count,
                replicates=range(index, index + 1),
                seed=seed,
                checkpoints=np.array([count]),
                prob=None,
            )
            job.run(0, bar.update)
            return order, job.outcomes.action[0, 0]

        means = plug_in_means(policy.belief.solve(rows), rows)
        means = means.clip(rows.reward.min(), rows.reward.max())
        choices, order = np.zeros(means.shape), rng.permutation(count)
        for index in range(REPLAYS):
            choices[play(order, index)] += 1
        modelled = [means[play(rng.permutation(count), REPLAYS + i)].mean() for i in range(REPLAYS)]
    return Replays(choices / REPLAYS, np.array(modelled))


def _by_target(values: list[Any], named: dict[Any, Any] | None) -> xr.DataArray:
    return xr.DataArray(values[0]) if named is None else xr.DataArray(values, dims="target")


def _widened(result: xr.Dataset, luck: xr.DataArray, prob: float) -> xr.Dataset:
    """The replays all learn from the same early rounds, and so share some of their `luck`, which is
    the SD of a run's value. Its whole variance is added."""
    reach, result = ndtri((1 + prob) / 2) * luck, result.copy()

    def added(first: xr.DataArray, second: xr.DataArray) -> xr.DataArray:
        return (first**2 + 2 * CORRELATION * first * second + second**2) ** 0.5

    for centre, prefix in ((result.value, ""), (result.estimate, "estimate_")):
        for end, sign in ((f"{prefix}lower", -1), (f"{prefix}upper", 1)):
            result[end] = centre + sign * added(abs(result[end] - centre), reach)
    return result.assign(se=added(result.se, luck))


def _declined(result: xr.Dataset, which: xr.DataArray, reason: str) -> xr.Dataset:
    numbers = "value", "lower", "upper", "se", "estimate", "estimate_lower", "estimate_upper"
    blank = dict.fromkeys(numbers, np.nan) | {"supported": False, "reason": reason}
    return result.assign({name: result[name].where(~which, v) for name, v in blank.items()})
