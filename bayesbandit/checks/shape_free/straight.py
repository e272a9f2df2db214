"""The fit in which link(mean) is straight in the features, by least squares or quasi-likelihood."""

from typing import NamedTuple

import numpy as np

from bayesbandit.checks import thresholds
from bayesbandit.checks.closed_form import ClosedForm
from bayesbandit.checks.scores import events
from bayesbandit.grouping import entry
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
    root_weight: Array  # (row,): dm/ds over the reward's SD, up to a factor
    residual: Array  # (row,): Pearson's, the reward less its mean, over that SD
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


def fit_beside(problem: Problem, closed: ClosedForm) -> Straight:
    """The straight fit that `closed` is judged by. One with a fit of its own keeps its curve and
    its weights, and takes one step of Fisher's scoring under a weak prior."""
    if not closed.has_own_fit:
        return straight_fit(problem, closed.link)
    rows, link, working = problem.rows, LINKS[closed.link], closed.whole.working
    predictor, identity = closed.whole.at_played(rows), closed.link == "identity"
    slope = link.slope(predictor).clip(1e-150)
    error = closed.reward[problem.round] - link.inverse(predictor)
    variance = (
        working.variance[problem.round] if working else slope * (np.mean(error**2 / slope) or 1)
    )
    root_weight, residual = slope / np.sqrt(variance), error / np.sqrt(variance)
    unit = problem.unit if identity else LINK_SD
    scale = problem.closed.prior.factor * unit / problem.closed.spread[-1]
    mean = closed.linear.mean[entry(np.arange(problem.blocks), len(closed.linear.mean))]
    factor, var = np.empty((problem.blocks, *scale.shape)), np.ones(problem.blocks)
    for block, members in enumerate(problem.members):
        x, weight = (
            rows.chosen[members] @ scale.T * root_weight[members, None],
            rows.weights[members],
        )
        values, vectors = np.linalg.eigh((x.T * weight) @ x)
        root = (vectors / np.sqrt(values.clip(0) + 1)).T
        step = (weight * residual[members]) @ x @ root.T @ root
        mean[block], factor[block] = mean[block] + step @ scale, root @ scale
        residual[members] -= x @ step
        spare = problem.count[block] - (values.clip(0) / (values.clip(0) + 1)).sum()
        # Rewards of 0 or 1 can have no other variance, and a few events cannot show one.
        testable = (
            spare >= thresholds.SPARE_ROWS
            and events(problem.r[members]) >= thresholds.FEWEST_EVENTS
        )
        if testable and not (working and closed.link == "logit"):
            var[block] = weight @ residual[members] ** 2 / spare
    return Straight(mean, factor, var, root_weight, residual, unit)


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
