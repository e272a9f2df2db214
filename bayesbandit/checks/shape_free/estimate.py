"""The shape-free estimate: a straight fit, plus the terms that the tests have called for.

Everything is linear in the residuals, so its errors come from resampling those. A vector θ of
coefficients, (block, feature + term), is on the columns that `design` gives.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesbandit.checks import thresholds
from bayesbandit.checks.findings import Finding
from bayesbandit.checks.scores import MOST_LEVERAGE, NEGLIGIBLE
from bayesbandit.checks.shape_free.straight import Straight
from bayesbandit.checks.structure import where
from bayesbandit.offline.problem import Problem
from bayesbandit.validate import Array

ROWS_PER_TERM = 10  # Arms with fewer rows than this calls for share the terms' coefficients.


class Estimate:
    """For whitened features Ỹ = W Y Fᵀ, weighted terms Z and the straight fit's residuals e:

        Π = ỸᵀZ      Z̃ = Z − ỸΠ      γ = (ZᵀZ̃ + Λ)⁻¹ Zᵀe      η = its mean − FᵀΠγ

    which is the joint fit (Frisch and Waugh 1933, Econometrica 1:387). Λ is a weak prior: that all
    terms together have as large an effect as the straight fit's prior allows a feature. It keeps
    the mean in bounds where an arm was never played.
    """

    def __init__(self, problem: Problem, straight: Straight, terms: Sequence[Finding] = ()) -> None:
        self.problem, self.straight, self.terms = problem, straight, list(terms)
        remembered, size = np.sqrt(problem.rows.weights), len(problem.rows.features)
        self.root_weight = remembered * straight.root_weight
        self.residual = remembered * straight.residual
        self.basis = self.design(*where(problem))  # [Ỹ, Z̃], whitened
        self.basis *= self.root_weight[:, None]
        y, z = self.basis[:, :size], self.basis[:, size:]
        raw, count = z.copy(), z.shape[1]
        # What one unit of each term's coefficient adds to θ, and a root of the inverse of ZᵀZ̃ + Λ.
        self.effect = np.zeros((problem.blocks, count, size + count))
        self.root = np.zeros((problem.blocks, count, count))
        for block, rows in enumerate(problem.members):
            y[rows] = whitened = y[rows] @ straight.factor[block].T
            z[rows] -= whitened @ (projection := whitened.T @ z[rows])
            self.effect[block] = np.hstack([-projection.T @ straight.factor[block], np.eye(count)])
        self.gamma, self.pools = np.zeros((problem.blocks, count)), self._pools(count)
        squares = (z**2).sum(0)
        new = squares > NEGLIGIBLE * (raw**2).sum(0)
        scale = np.where(new, squares / (self.root_weight @ self.root_weight), np.inf) ** -0.5
        self.prior_precision = np.where(new, count / (straight.unit * scale.clip(1e-150)) ** 2, 0)
        for blocks, rows in self.pools:
            values, vectors = np.linalg.eigh(raw[rows].T @ z[rows] * np.outer(scale, scale))
            ridge = max(
                straight.var[blocks].mean() * count / straight.unit**2, NEGLIGIBLE * values[-1]
            )
            root = (vectors / np.sqrt(values.clip(0) + ridge)).T * scale
            gamma = self.residual[rows] @ raw[rows] @ root.T @ root
            self.residual[rows] -= z[rows] @ gamma
            self.gamma[blocks], self.root[blocks], z[rows] = gamma, root, z[rows] @ root.T
        self.leverage = np.vecdot(self.basis, self.basis).clip(max=MOST_LEVERAGE)
        self.spare = np.bincount(problem.block, 1 - self.leverage, problem.blocks)

    def _pools(self, terms: int) -> list[tuple[Array, Array]]:
        """The sets of blocks that have one γ, with their rows."""
        problem = self.problem
        needed = len(problem.rows.features) + ROWS_PER_TERM * terms + thresholds.SPARE_ROWS
        small = problem.count < needed
        pools = [(np.array([block]), problem.members[block]) for block in np.flatnonzero(~small)]
        pools.append((np.flatnonzero(small), np.flatnonzero(small[problem.block])))
        return [(blocks, rows) for blocks, rows in pools if terms and len(rows)]

    def design(self, y: Array, arm: Array, rounds: Array) -> Array:
        """The features and then the terms. See `Columns`."""
        return np.hstack([y, *(t.columns(y, arm, rounds) for t in self.terms if t.columns)])

    def now(self, y: Array, arm: int) -> Array:
        """The same for one arm's observations at the log's end."""
        return self.design(y, np.full(len(y), arm), np.full(len(y), len(self.problem.log)))

    def padded(self, eta: Array) -> Array:
        """The θ of a straight mean."""
        return np.pad(eta, [(0, 0)] * (eta.ndim - 1) + [(0, self.gamma.shape[1])])

    @cached_property
    def corrections(self) -> list[tuple[Finding, Array]]:
        """What each finding's terms add to θ."""
        own, corrections = slice(0), []
        for term in self.terms:
            assert term.columns
            count = term.columns(*(each[:1] for each in where(self.problem))).shape[1]
            own = slice(own.stop, own.stop + count)
            corrections.append((term, np.vecmat(self.gamma[:, own], self.effect[:, own])))
        return corrections

    @cached_property
    def noise(self) -> Array:
        """(row,): the residuals, corrected for leverage (MacKinnon and White 1985, HC2)."""
        return self.residual / np.sqrt(1 - self.leverage)
