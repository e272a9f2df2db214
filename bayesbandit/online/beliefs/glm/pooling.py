"""The normal hierarchical model over arms, and the learning of its variances.

An arm's standardised coefficients are z = c + d, with c ~ N(0, common) in all arms and d ~ N(0,
own) in each (Gelman et al., Bayesian Data Analysis, 3rd edition, 5.4). Its rows say exp(hᵀz − zᵀHz
/ 2).
"""

from typing import NamedTuple

import numpy as np

from bayesbandit.online.beliefs.glm.priors import LEVEL, SLOPES
from bayesbandit.validate import Array

GRID = 3.0 ** np.arange(-7, 6)  # the candidates for a variance
# Its log-normal prior's median and log SD: for the arms' levels, for slopes, and for bends.
HYPERPRIORS = np.array([(0.03, 1.2), (0.2, 1.2), (0.25, 2.5)])
NOT_ALIKE = 0.8  # the prior probability that the arms have nothing in common in a group
ABSENT = 1e-12  # a common variance that stands for none


class Variances(NamedTuple):
    """Each (column,)."""

    own: Array
    common: Array


class Solution(NamedTuple):
    """The posterior of z."""

    mean: Array  # (block, column)
    cov: Array  # (block, column, column), with the uncertainty of c
    given_common: Array  # the same without it
    common: Array  # (column,): the mean of c


def solve(precision: Array, shift: Array, variances: Variances) -> Solution:
    """With S = (H + own⁻¹)⁻¹ and M = S own⁻¹, z | c ~ N(S h + M c, S). Each arm tells c the
    precision own⁻¹ (I − M) and the shift own⁻¹ S h."""
    own, common = variances
    given = np.linalg.inv(precision + np.diag(1 / own))
    mean = np.matvec(given, shift)
    if (common <= ABSENT).all():
        return Solution(mean, given, given, 0 * own)
    pull = given / own
    told = (precision @ pull).sum(0)  # the same as own⁻¹ (I − M), with nothing to cancel
    root = np.sqrt(common)
    cov = np.linalg.inv((told + told.T) / 2 * np.outer(root, root) + np.eye(len(own)))
    cov *= np.outer(root, root)
    centre = cov @ (mean.sum(0) / own)
    return Solution(mean + pull @ centre, given + pull @ cov @ pull.mT, given, centre)


def prior_pull(z: Array, variances: Variances) -> Array:
    """(block, column): minus the gradient of the log prior, with c integrated out."""
    own, common = variances
    return (z - z.sum(0) * common / (own + len(z) * common)) / own


class Learning(NamedTuple):
    """Which variances are learned."""

    group: Array  # (column,)
    slopes: bool  # the slopes' size. That of any bend always is.
    pooled: bool  # how alike the arms are

    @property
    def start(self) -> Variances:
        """Before any row."""
        ones = np.ones(len(self.group))
        return Variances(ones / (1 + self.pooled), ones / 2 if self.pooled else ones * ABSENT)

    @property
    def needed(self) -> bool:
        """Whether any is."""
        return self.slopes or self.pooled or bool((self.group > SLOPES).any())

    def step(self, solution: Solution, variances: Variances, blocks: Array) -> Variances:
        """Each group's posterior mean SDs over the grid, from the marked `blocks`. Means, and not
        modes, keep a variance from falling to 0 on the evidence of a few arms.

        Along each axis, with the others integrated out, an arm's likelihood is exp(h u − p u² / 2).
        Then log ∫ N(u; 0, v) × that = (v h² / (1 + v p) − log(1 + v p)) / 2. Integrating d out
        divides p and h by 1 + own · p, and their sums over the arms do the same for c.
        """
        marginal = np.diagonal(solution.given_common, 0, 1, 2)
        p = (1 / marginal - 1 / variances.own).clip(0) * blocks[:, None]
        h = np.where(p > 0, solution.mean / marginal - solution.common / variances.own, 0)
        damping = 1 / (1 + GRID[:, None, None] * p)
        evidence = (GRID[:, None, None] * h * h * damping + np.log(damping)).sum(1)[:, None]
        groups, member = np.unique(self.group, return_inverse=True)
        median, log_sd = HYPERPRIORS[groups.clip(max=len(HYPERPRIORS) - 1)].T
        own_odds = np.exp(-((np.log(GRID[:, None] / median) / log_sd) ** 2) / 2)
        commons, odds = np.array([ABSENT]), np.ones((1, len(groups)))
        if self.pooled:
            commons = np.append(ABSENT, GRID)
            odds = np.vstack([NOT_ALIKE * odds, (1 - NOT_ALIKE) * own_odds / own_odds.sum(0)])
            p, h = (p * damping).sum(1)[:, None], (h * damping).sum(1)[:, None]
            by_column = np.where(self.group == LEVEL, 1.0, commons[:, None])
            evidence = evidence + by_column * h * h / (1 + by_column * p) - np.log1p(by_column * p)
        # (own, common, group)
        evidence = evidence @ (member[:, None] == np.arange(len(groups))) / 2
        weight = np.exp(evidence - evidence.max((0, 1))) * own_odds[:, None] * odds
        weight /= weight.sum((0, 1))
        own = ((np.sqrt(GRID) @ weight.sum(1)) ** 2)[member]
        common = ((np.sqrt(commons) @ weight.sum(0)) ** 2)[member].clip(ABSENT)
        held = (self.group == LEVEL) | ((self.group == SLOPES) & (not self.slopes))
        if not self.pooled:
            return Variances(np.where(held, 1.0, own), variances.common)
        return Variances(own, np.where(self.group == LEVEL, 1.0, common))
