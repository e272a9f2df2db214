"""The fit in which link(mean) is straight in the features, by least squares or quasi-likelihood."""

from typing import NamedTuple

import numpy as np

from bayesbandit.links import LINKS
from bayesbandit.offline.problem import Problem
from bayesbandit.online.beliefs.gaussian import roots
from bayesbandit.validate import Array

LINK_SD = 2.5  # stands in for the reward's SD in the prior: weak, yet finite under separation
MOST_ITERATIONS, CONVERGED = 30, 0.01  # The search ends when a step is this many SDs.
LONGEST_STEP = 4.0  # in any row's linear predictor. Newton's method overshoots on these scales.
LEAST_VARIANCE = 1e-6  # of a row's reward, as a share of that at the mean reward
BORROWED_ROWS = 3  # what all arms' dispersion counts for in one arm's


class Straight(NamedTuple):
    """In each block, η ~ N(mean, var · FᵀF) for F = `factor`."""

    mean: Array  # (block, feature)
    factor: Array  # (block, feature, feature)
    var: Array  # (block,)
    root_weight: Array  # (row,): the SD that the link gives a reward, up to a factor
    residual: Array  # (row,): Pearson's, the reward less its mean over that
    unit: float  # the size of a large effect


def straight_fit(problem: Problem, link: str, reward: Array | None = None) -> Straight:
    """Of `reward`, by default the log's. Under the identity link it is the default closed form."""
    rows, closed = problem.rows, problem.closed.gaussian
    if link != "identity":
        return _quasi_likelihood(problem, link, rows.reward if reward is None else reward)
    residual = rows.reward - np.vecdot(rows.chosen, closed.mean[problem.block])
    return Straight(
        closed.mean, roots(closed), closed.var, np.ones(len(rows)), residual, problem.unit
    )


def _quasi_likelihood(problem: Problem, name: str, r: Array) -> Straight:
    """Solve Σ y (r − m) / φ = the prior's pull, which needs only the mean m to be right (Wedderburn
    1974, Biometrika 61:439). Both links are canonical, so the variance is φ dm/ds."""
    rows, link, prior = problem.rows, LINKS[name], problem.closed.prior
    level = link.forward(np.asarray(r.mean()))
    typical = link.slope(level)
    dispersion = r.var() / typical or 1.0
    start, scale = np.zeros(len(rows.features)), prior.factor * LINK_SD / problem.closed.spread[-1]
    if rows.intercept >= 0:
        start[rows.intercept] = level / rows.chosen[0, rows.intercept]
    mean, factor = np.empty(prior.mean.shape), np.empty((problem.blocks, *scale.shape))
    root_weight, residual, used = np.empty(len(r)), np.empty(len(r)), np.empty(problem.blocks)
    ridge = dispersion * np.eye(len(scale))
    for block, members in enumerate(problem.members):
        y, weight, z = rows.chosen[members], rows.weights[members], np.zeros(len(scale))
        x, predictor = y @ scale.T, y @ start
        for _ in range(MOST_ITERATIONS):
            slope = link.slope(predictor).clip(LEAST_VARIANCE * typical)
            error = r[members] - link.inverse(predictor)
            precision = (x.T * (weight * slope)) @ x + ridge
            gradient = (weight * error) @ x - dispersion * z
            step = np.linalg.lstsq(precision, gradient)[0]
            if step @ gradient < dispersion * CONVERGED**2:
                break
            step /= max(np.abs(x @ step).max(initial=0) / LONGEST_STEP, 1)
            z, predictor = z + step, predictor + x @ step
        values, vectors = np.linalg.eigh(precision)
        values = values.clip(dispersion)
        mean[block], factor[block] = start + z @ scale, (vectors / np.sqrt(values)).T @ scale
        root_weight[members], residual[members] = np.sqrt(slope), error / np.sqrt(slope)
        used[block] = (1 - dispersion / values).sum()
    squares = np.bincount(problem.block, rows.weights * residual**2, problem.blocks)
    spare = (problem.count - used).clip(0)
    var = (squares + BORROWED_ROWS * dispersion) / (spare + BORROWED_ROWS)
    return Straight(mean, factor, var, root_weight, residual, LINK_SD)
