"""Reward models: the one that steadies the weighted estimates, and the Bayesian value itself."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import xarray as xr

from bayesbandit import validate
from bayesbandit.grouping import chunks
from bayesbandit.logs.schema import Rows, positions
from bayesbandit.online.beliefs.gaussian import roots
from bayesbandit.online.beliefs.posterior import solve
from bayesbandit.online.beliefs.prior import Prior
from bayesbandit.validate import Array

GROWTH = 1.3  # The reward model is fitted again whenever the log has grown by this factor.
DRAWS, MOST_PAIRS = 200, 50_000  # for a fit's value: its draws, and its rounds × arms

# From a target's (round, arm) weights to its value in each round, and the posterior variance.
type Valuer = Callable[[Array], tuple[Array, float]]


def linear_means(rows: Rows, eta: Array) -> Array:
    """(round, arm): yᵀη, for `eta` with a row for each arm or one for all."""
    eta = np.broadcast_to(eta, (len(rows.arms), eta.shape[1]))
    return rows.y[:, 0] @ eta.T if rows.y.shape[1] == 1 else np.vecdot(rows.y, eta)


def with_features(rows: Rows, features: Array) -> Rows:
    """`rows` with just the features that a posterior has, in its order."""
    if ((found := positions(features, rows.features)) < 0).any():
        raise ValueError(f"the log lacks the posterior's {validate.listing(features[found < 0])}")
    return replace(rows, y=rows.y[..., found], features=features)


def predictions_from_the_past(rows: Rows, prior: Prior) -> Array:
    """(round, arm): each round's expected rewards, from earlier rounds only."""
    found, first = np.full((len(rows), len(rows.arms)), rows.reward[0]), 1
    while first < len(rows):
        last, past = int(first * GROWTH) + 4, rows.take(slice(first))
        means = linear_means(rows.take(slice(first, last)), solve(past, prior).belief.mean)
        # A wild feature would otherwise give a wild prediction.
        found[first:last], first = means.clip(past.reward.min(), past.reward.max()), last
    return found


def closed_valuer(rows: Rows, prior: Prior, judged: slice) -> Valuer:
    """Under the closed form of all `rows`, at the observations of the `judged` ones."""
    belief, rows = solve(rows, prior).belief, rows.take(judged)
    means, root = linear_means(rows, belief.mean), roots(belief)

    def value(weights: Array) -> tuple[Array, float]:
        used, totals = np.flatnonzero(weights.any(0)), np.zeros(belief.mean.shape)
        for arm in used.tolist():
            y = rows.y[:, min(arm, rows.y.shape[1] - 1)]
            totals[min(arm, len(totals) - 1)] += (
                np.broadcast_to(weights[:, arm], len(y)) @ y / len(y)
            )
        var = (np.matvec(root, totals) ** 2).sum(1) @ (belief.var / (1 - 2 / belief.dof))
        return np.vecdot(weights[:, used], means[:, used]), float(var)

    return value


def fitted_valuer(tree: xr.DataTree, rows: Rows) -> Valuer:
    """Under an MCMC fit, at evenly spaced rounds."""
    picked = rows.spaced(max(MOST_PAIRS // len(rows.arms), 100))
    means = fitted_means(tree, rows.take(picked), average=False)

    def value(weights: Array) -> tuple[Array, float]:
        draws = np.vecdot(means, weights if len(weights) == 1 else weights[picked])
        return draws.mean(0), float(draws.mean(1).var(ddof=1))

    return value


def fitted_means(tree: xr.DataTree, rows: Rows, average: bool) -> Array:
    """(draw, round, arm): a fit's expected rewards, or their `average` as a single draw."""
    from bayesbandit.offline.results.predictions import Predictions, problem_of

    problem = problem_of(tree)
    rows, arms = with_features(rows, problem.log.features), positions(rows.arms, problem.log.arms)
    if (arms < 0).any():
        raise ValueError(f"the fit lacks the log's arm {validate.listing(rows.arms[arms < 0])}")
    model = Predictions.of(problem, tree)
    if model.linear and average:
        model = Predictions(
            problem, {name: v.mean(0, keepdims=True) for name, v in model.draws.items()}
        )
    model = model.thinned(DRAWS)
    found = np.empty((1 if average else model.count, len(rows), len(arms)))
    for part in chunks(len(rows), 10_000):
        block = rows.y[part]
        for at, arm in enumerate(arms):
            now = np.full(len(block), len(problem.log))
            means = model.mean(block[:, min(at, block.shape[1] - 1)], np.full(len(block), arm), now)
            found[:, part, at] = means.mean(0) if average else means
    return found
