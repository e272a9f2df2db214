"""Fit one part of a family by Fisher scoring, which gives Laplace's approximation at the mode."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesbandit.grouping import summing
from bayesbandit.online.beliefs.glm import pooling
from bayesbandit.online.beliefs.glm.effects import (
    Effects,
    JointRows,
    effects_of,
    joint_mean,
    own_precision,
)
from bayesbandit.online.beliefs.glm.families import (
    COUNT,
    LINEAR,
    LOGIT,
    moments,
    pseudo_observation,
    skew,
)
from bayesbandit.online.beliefs.glm.pooling import Learning, Solution
from bayesbandit.online.beliefs.glm.widening import widened
from bayesbandit.validate import Array

MOST_STEPS, CONVERGED = 30, 0.1  # The search ends when no arm moves by this many SDs.
# A learner's refit may end sooner, as the step that follows one of this size is far smaller.
ROUGHLY_CONVERGED = 1.0
# Newton's method can overshoot on the logit and log scales, once a row's predictor moves this far.
SAFE_STEP, MOST_HALVINGS = 1.0, 30
LEARNING_STEPS, SETTLED = 8, 0.25  # The prior is learned until no log variance moves by this much.
MOST_VARIANCE = 4.0  # of a row's predictor
UNIT_PASSES = 2  # The second weighs the cells by what the first has learned.
LEAST_COUNT_DISPERSION = 0.1  # for weighing the rows' evidence of it, or 0 could never be left
LEAST_DISPERSION = 1e-14  # as a share of the guess
MOST_PRECISION = (
    1e14  # of the rows, in the prior's units. Beyond it, the prior is lost to rounding.
)


def varying(outcome: Array, block: Array, blocks: int) -> Array:
    """(block,): whether its outcomes differ."""
    last = np.zeros(blocks)
    last[block] = outcome
    return np.bincount(block, outcome != last[block], blocks) > 0


@dataclass
class Dispersion:
    """The prior of φ: a `guess`, which all arms' rows outweigh once there are `worth` of them.
    Their common value then counts as `borrowed` rows in each arm. Infinite `worth` holds φ at the
    guess."""

    guess: float
    worth: float
    borrowed: float


@dataclass
class Part:
    """Rows in the order of their blocks. The predictor is offset + x z, for z as in `pooling`."""

    kind: int
    x: Array
    offset: Array
    outcome: Array
    weight: Array  # what a row counts for
    block: Array
    blocks: int
    learning: Learning
    noise: Dispersion
    predictor: Array  # where the search stands
    relative: Array | float = 1.0  # each row's precision, over what its variance function gives
    tolerance: float = CONVERGED
    solution: Solution = field(init=False)
    effects: Effects = field(default_factory=Effects)
    unit: Array | None = None
    cells: list[Any] | None = None  # for each block, the matrix that adds up its units' rows

    def __post_init__(self) -> None:
        self.variances, self.coefficients = (
            self.learning.start,
            np.zeros((self.blocks, self.x.shape[1])),
        )
        self.dispersion, self.used = np.full(self.blocks, self.noise.guess), np.zeros(self.blocks)

    @cached_property
    def slices(self) -> list[slice]:
        """Each block's rows."""
        ends = np.searchsorted(self.block, np.arange(self.blocks + 1)).tolist()
        return list(map(slice, ends, ends[1:]))

    @cached_property
    def informative(self) -> Array:
        """(block,): an arm that always pays the same says nothing of how large effects are."""
        return varying(self.outcome, self.block, self.blocks) | (self.kind != LINEAR)

    @property
    def row_variance(self) -> Array:
        """(block,): of a typical row's pseudo-observation. A few rows borrow from all arms'."""
        if self.kind == LINEAR:
            return self.dispersion
        sums = (
            np.bincount(self.block, each, self.blocks) for each in (self.working()[1], self.weight)
        )
        precision, count = sums
        pooled = precision.sum() / count.sum() if precision.any() else 1.0
        return (count + self.noise.worth) / (precision + self.noise.worth * pooled)

    @property
    def dof(self) -> Array:
        """(block,): the degrees of freedom with which a linear part knows its noise."""
        spare = np.bincount(self.block, self.weight, self.blocks) - self.used
        return spare.clip(0) + max(self.noise.borrowed, self.noise.worth)

    def working(self) -> tuple[Array, Array]:
        """Each row's pseudo-observation and its precision, where the search stands."""
        z, w = pseudo_observation(
            self.kind, self.predictor, self.outcome, self.dispersion[self.block]
        )
        return z, w * self.weight * self.relative

    def fit(self) -> None:
        """Iterate to the mode, learning the dispersions and the prior on the way."""
        learned, near = 0, self.kind == LINEAR
        for _ in range(MOST_STEPS):
            z, w = self.working()
            w = own_precision(w, sum(self.effects)) if self.cells else w
            self._gather(z - self.offset, w)
            # Far from the mode, the rows would seem to ask for a very wide prior.
            settled = self._solve(learn=near and learned < LEARNING_STEPS) and (
                near or not self.learning.needed
            )
            learned += near
            if self.cells and self.blocks > 1 and self.effects.unit and len(z):
                self._join_arms(z - self.offset, w)
            before, self.predictor = self.predictor, self._advance()
            moved = np.bincount(self.block, w * (self.predictor - before) ** 2, self.blocks).max()
            near = self.coefficients is self.solution.mean
            settled &= self.kind == LOGIT or self._learn_dispersion()
            if settled and moved < self.tolerance**2 and near:
                break

    def _gather(self, z: Array, w: Array) -> None:
        """Each block's H and h, from pseudo-observations less their offsets."""
        size = self.x.shape[1]
        self.precision, self.shift = (
            np.zeros((self.blocks, size, size)),
            np.zeros((self.blocks, size)),
        )
        for block, rows in enumerate(self.slices):
            weighted = self.x[rows].T * w[rows]
            self.precision[block], self.shift[block] = weighted @ self.x[rows], weighted @ z[rows]
            if self.cells:
                sums, shrink = self._cell_sums(
                    block, w[rows], np.column_stack([self.x[rows], z[rows]])
                )
                taken = (sums.T * shrink) @ sums
                self.precision[block] -= taken[:-1, :-1]
                self.shift[block] -= taken[-1, :-1]

    def _at(self, coefficients: Array) -> Array:
        """Each row's predictor."""
        parts = (self.x[rows] @ z for rows, z in zip(self.slices, coefficients, strict=True))
        return self.offset + np.concatenate(list(parts))

    def _advance(self) -> Array:
        """Move to the solution, or towards it where that would overshoot. Returns the predictors.

        Along the way, the log posterior f is concave. So it has risen at t if f′(t/2) + f′(t) ≥ 0.
        """
        start, self.coefficients = self.coefficients, self.solution.mean
        target = self._at(self.coefficients)
        if self.kind == LINEAR or np.abs(target - self.predictor).max(initial=0) < SAFE_STEP:
            return target
        origin, direction = self._at(start), self.coefficients - start

        def slope(t: Array) -> Array:
            self.predictor = origin + t[self.block] * (target - origin)
            z, w = self.working()
            w = own_precision(w, sum(self.effects))
            rows = w * (z - self.predictor - self.cell_effects()) * (target - origin)
            pull = pooling.prior_pull(start + t[:, None] * direction, self.variances)
            slopes = np.bincount(self.block, rows, self.blocks) - np.vecdot(pull, direction)
            return np.full(self.blocks, slopes.sum()) if self.learning.pooled else slopes

        t = np.ones(self.blocks)
        far = slope(t)
        for _ in range(MOST_HALVINGS):
            near = slope(t / 2)
            if not (over := near + far < -(CONVERGED**2)).any():
                break
            t, far = np.where(over, t / 2, t), np.where(over, near, far)
        if (t < 1).any():
            self.coefficients = start + t[:, None] * direction
        return self._at(self.coefficients)

    def _join_arms(self, z: Array, w: Array) -> None:
        """Move the means to those of the likelihood in which a unit's arms share its effect. A
        policy chooses by all that it knows of a unit, so only that one can ignore the policy."""
        assert self.unit is not None
        mean = joint_mean(
            JointRows(self.x, z, w, self.block, self.unit),
            self.effects,
            self.variances.own,
            self.solution,
        )
        self.shift = (
            np.matvec(self.precision, mean) + (mean - self.solution.common) / self.variances.own
        )
        self._solve(learn=False)

    def centre_on_mean(self) -> None:
        """With few events the posterior is skewed, and its mode overrates a rare reward. The mean
        is about the mode + ½ V Σ x l‴ xᵀVx, for a row's log likelihood l (Lindley 1980, Trabajos de
        Estadística 31:223)."""
        if self.kind == LINEAR:
            return
        third = self.working()[1] * skew(self.kind, self.predictor, self.dispersion[self.block])
        for block, rows in enumerate(self.slices):
            variance = np.vecdot(self.x[rows] @ self.solution.cov[block], self.x[rows])
            # The expansion fails for a row that is hardly known, hence the limit.
            self.shift[block] += (third[rows] * variance.clip(max=MOST_VARIANCE)) @ self.x[rows] / 2
        self._solve(learn=False)

    def allow_for_units(self, unit: Array, arm: Array) -> None:
        """Learn the variances of their effects, and fit again with those."""
        cell = pd.factorize(unit * (arm.max(initial=0) + 1) + arm)[0]
        self.unit, self.cells = unit, [summing(unit[rows]) for rows in self.slices]
        for _ in range(UNIT_PASSES):
            z, w = self.working()
            self.effects = effects_of(unit, cell, z - self.predictor, w, self.effects)
            self.fit()

    def _cell_sums(self, block: int, precision: Array, columns: Array) -> tuple[Array, Array]:
        """Each cell's weighted sums, and its k τ²."""
        assert self.cells
        add, between = self.cells[block], sum(self.effects)
        return add @ (columns * precision[:, None]), between / (1 + between * (add @ precision))

    def cell_effects(self) -> Array:
        """(row,): the expected effect of each row's cell, given the cell's own rows."""
        z, w = self.working()
        effects, w = np.zeros(len(z)), own_precision(w, sum(self.effects))
        for block, rows in enumerate(self.slices if self.cells else ()):
            assert self.cells
            sums, shrink = self._cell_sums(block, w[rows], (z - self.predictor)[rows, None])
            effects[rows] = self.cells[block].T @ (sums[:, 0] * shrink)
        return effects

    def widen(self, keep_mean: bool) -> None:
        """Solve again, with each arm's likelihood as wide as its cells' or rows' residuals say.

        That hands the mean to the prior wherever the residuals are large, so an arm would keep
        being played where it has had a few heavy losses. `keep_mean` widens only the covariance.
        """
        z, w = self.working()
        w, residual = own_precision(w, sum(self.effects)), z - self.predictor - self.cell_effects()
        for block, rows in enumerate(self.slices):
            if not (weight := w[rows]).any():
                continue
            scores, means = self.x[rows] * (weight * residual[rows])[:, None], self.x[rows]
            if self.cells:
                add = self.cells[block]
                scores, total = add @ scores, (add @ weight).clip(1e-300)
                means = add @ (means * weight[:, None]) / total[:, None]
                weight = total / (1 + sum(self.effects) * total)
            self.precision[block], self.shift[block] = widened(
                self.precision[block], self.shift[block], scores, means, weight
            )
        mean = self.solution.mean
        for _ in range(LEARNING_STEPS):
            if self._solve(learn=not keep_mean):
                break
        if keep_mean:
            self.solution = self.solution._replace(mean=mean)

    def _solve(self, learn: bool) -> bool:
        """Returns whether the prior has settled."""
        largest = np.diagonal(self.precision, 0, 1, 2).max(1) / MOST_PRECISION
        precision = self.precision + largest[:, None, None] * np.eye(self.x.shape[1])
        self.solution, before = pooling.solve(precision, self.shift, self.variances), self.variances
        if learn and self.learning.needed:
            self.variances = self.learning.step(self.solution, before, self.informative)
            self.solution = pooling.solve(precision, self.shift, self.variances)
        self.used = np.einsum("bij,bij->b", self.solution.cov, self.precision)
        return bool(np.abs(np.log(self.variances.own / before.own)).max() < SETTLED)

    def _learn_dispersion(self) -> bool:
        """A row's estimate of φ is ((r − m)² − V₀) / V₁, and counts by (φ V₁ / V)². Returns whether
        φ has settled."""
        if np.isinf((noise := self.noise).worth):
            return True
        m, _, fixed, scaled = moments(self.kind, self.predictor)
        weight, squares = self.weight, (self.outcome - m) ** 2 * self.relative
        count = np.bincount(self.block, weight, self.blocks)
        spare = (1 - self.used / count.clip(1e-100)).clip(0, 1)[self.block]
        if self.kind == COUNT:
            share = self.dispersion.clip(LEAST_COUNT_DISPERSION)[self.block] * scaled
            weight = weight * (share / (fixed + share)) ** 2
        total = np.bincount(self.block, weight * (squares - spare * fixed) / scaled, self.blocks)
        rows = np.bincount(self.block, weight * spare, self.blocks)
        all_rows, all_squares = rows @ self.informative, (total @ self.informative).clip(0)
        # The guess fades fast, or precise rewards would inherit noise from their own signal.
        guessed = max(np.exp(-all_rows / noise.worth), LEAST_DISPERSION)
        pooled = guessed * noise.guess + (1 - guessed) * all_squares / all_rows.clip(1e-100)
        before = self.dispersion
        self.dispersion = (total + noise.borrowed * pooled) / (rows + noise.borrowed)
        self.dispersion = self.dispersion.clip(LEAST_DISPERSION * noise.guess)
        floor = LEAST_COUNT_DISPERSION * (self.kind == COUNT)
        return bool(
            np.abs(np.log((self.dispersion + floor) / (before + floor))).max() < CONVERGED / 2
        )
