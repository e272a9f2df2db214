"""Estimate what other policies would have earned."""

from typing import Any

import numpy as np
import xarray as xr

from bayesbandit import runtime, validate
from bayesbandit.errors import InputError
from bayesbandit.evaluation import estimators, learned, models, targets
from bayesbandit.evaluation.estimators import Sample
from bayesbandit.evaluation.overlap import overlap
from bayesbandit.evaluation.propensities import logged_propensities
from bayesbandit.logs.schema import unpack
from bayesbandit.online.beliefs.belief import Belief, as_belief
from bayesbandit.online.beliefs.prior import Prior
from bayesbandit.robust import rare_events
from bayesbandit.validate import Array
from bayesbandit.version import __version__

ESTIMATORS = "adaptive", "inverse_propensity", "self_normalised", "model"
MAX_PAIRS = 2 * 10**8  # rounds × arms: 1.6 GB an array


def evaluate(
    log: xr.Dataset,
    target: Any = None,
    prob: float = 0.9,
    *,
    baseline: Any = None,
    prior: Belief | Prior | None = None,
    fit: xr.DataTree | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """The mean reward that `target` would have earned, by a method that suits a bandit's log.

    Parameters
    ----------
    log
        With `propensity`, unless it is a whole log from `simulate` or an agent.
    target
        - An arm's label, or "uniform".
        - Probabilities (arm,) or (time, arm), or an arm for each time.
        - A function from one round's `y`, intercept included, to an arm or to probabilities.
        - "greedy", `Greedy(prior)`, or the result of `posterior` or `fit`: play its best arm. If it
          has seen this log, it is fitted again to the first half, and judged on the second.
        - A dict of those by name. By default, every arm and "uniform".
    baseline
        Another target. The result is then the difference from it.
    prior
        The reward model: a `Belief` or a `Prior`, `Prior()` by default.
    fit
        From `fit`. The model-based value then comes from its draws, not from the closed form.
    seed
        For fitting an MCMC target again. Nothing else is random.

    Returns
    -------
    xr.Dataset
        With the dimension `target`, unless there is just one:

        - `value`, `lower`, `upper` and `se`: doubly robust with adaptive weights. They are NaN if
          the log cannot support an answer; `supported` is then False, and `reason` says why.
        - `estimate`, `estimate_lower` and `estimate_upper` (estimator): that one, "adaptive",
          beside "inverse_propensity", "self_normalised" and "model".
        - `ess`, the effective sample size; `unexplored`, the share of the target that the log
          hardly tried; and `largest_weight` (rank), with the `largest_weight_time` of each.

        The attribute `assumptions` says what the answer rests on.
    """
    rows, prob = unpack(log), validate.number("prob", prob, high=1)
    belief, seed = as_belief(prior), validate.seed(seed)
    if len(rows) * len(rows.arms) > MAX_PAIRS:
        raise InputError(f"rounds × arms are past the limit of {MAX_PAIRS:,}")
    if len(rows) < 2:
        raise InputError("evaluate needs at least two rewarded rounds")
    several = targets.named_targets(target, rows)
    named = several or {targets.describe(target): target}
    named = {name: targets.resolve(given, rows) for name, given in named.items()}
    rival = targets.resolve(baseline, rows)
    first = max(learned.training_rounds(given, rows) for given in (*named.values(), rival))
    judged = slice(first, None)

    def weights(given: Any) -> Array:
        result = targets.probabilities(given, rows, seed, progress)
        return result if len(result) == 1 else result[judged]

    other = None if baseline is None else weights(rival)
    propensities, results = logged_propensities(log, rows, progress), []
    with (
        runtime.serial_blas(),
        runtime.progress_bar(len(named), "evaluating", " targets", progress) as bar,
    ):
        predicted = models.predictions_from_the_past(rows, belief)[judged]
        action, reward = rows.action[judged], rows.reward[judged]
        sample = Sample(action, reward, propensities.take(judged), predicted, rare_events(reward))
        valuer = (
            models.closed_valuer(rows, belief, judged)
            if fit is None
            else models.fitted_valuer(fit, rows.take(judged))
        )
        for given in named.values():
            results.append(
                _estimate(sample, valuer, weights(given), other, rows.time[judged], prob)
            )
            bar.update()

    attrs = {
        "prob": prob,
        "rounds": len(rows) - first,
        "assumptions": _assumptions(
            propensities.every is not None, first, log.sizes.get("pending", 0)
        ),
        "version": __version__,
    } | ({} if baseline is None else {"baseline": targets.describe(baseline)})
    result = _labelled(results, list(named)).assign_attrs(attrs)
    return result if several else result.isel(target=0)


def _labelled(results: list[dict[str, Any]], targets: list[str]) -> xr.Dataset:
    extra = {"estimate": ("estimator",), "largest": ("rank",)}
    dims = {name: ("target", *extra.get(name.split("_")[0], ())) for name in results[0]}
    variables = {name: (dims[name], np.array([each[name] for each in results])) for name in dims}
    return xr.Dataset(variables, {"target": targets, "estimator": list(ESTIMATORS)})


def _estimate(
    sample: Sample,
    valuer: models.Valuer,
    target: Array,
    baseline: Array | None,
    time: Array,
    prob: float,
) -> dict[str, Any]:
    weights = target if baseline is None else target - baseline
    shares = estimators.stabilisers(sample, weights)
    checked, (values, var) = overlap(sample, weights, shares), valuer(weights)
    adaptive, se = estimators.adaptive(sample, weights, shares, prob)
    table = np.array(
        [
            adaptive,
            estimators.inverse_propensity(sample, weights, prob),
            estimators.self_normalised(sample, target, baseline, prob),
            estimators.normal_interval(values.mean(), var + values.var() / len(values), prob),
        ]
    )
    if checked.problem:
        table[0], table[:, 1:], se = np.nan, np.nan, np.nan
    return {
        **dict(zip(("value", "lower", "upper"), table[0], strict=True)),
        "se": se,
        "supported": not checked.problem,
        "reason": checked.problem,
        **dict(zip(("estimate", "estimate_lower", "estimate_upper"), table.T, strict=True)),
        "ess": checked.ess,
        "unexplored": checked.unexplored,
        "largest_weight": np.abs(sample.ratio(weights)[checked.largest]),
        "largest_weight_time": time[checked.largest],
    }


def _assumptions(rebuilt: bool, training: int, pending: int) -> str:
    sentences = [
        "The observations and each arm's rewards keep one distribution throughout the log."
    ]
    if not rebuilt:
        sentences.append(
            "Only the played arm's propensity is known. It is taken as right, the rounds as being "
            "in the order played, and the policy as changing slowly. A small unexplored share "
            "cannot be told from noise."
        )
    if training:
        sentences.append(
            f"The first {training:,} rounds trained a target, so only later ones judge."
        )
    if pending:
        sentences.append(f"The {pending:,} pending rewards are like those that have arrived.")
    return " ".join(sentences)
