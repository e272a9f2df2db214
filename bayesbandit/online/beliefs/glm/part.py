"""Fit one part of a family by Fisher scoring, which gives Laplace's approximation at the mode."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesbandit.online.beliefs.glm import pooling
from bayesbandit.online.beliefs.glm.families import (
    COUNT,
    LINEAR,
    LOGIT,
    moments,
    pseudo_observation,
)
from bayesbandit.online.beliefs.glm.pooling import Learning, Solution
from bayesbandit.online.beliefs.glm.widening import Effects, widened
from bayesbandit.validate import Array

MOST_STEPS, CONVERGED = 30, 0.1  # The search ends when no arm moves by this many SDs.
LONGEST_STEP = 3.0  # in a row's predictor. Newton's method overshoots on the logit and log scales.
LEARNING_STEPS, SETTLED = 8, 0.25  # The prior is learned until no log variance moves by this much.
LEAST_COUNT_DISPERSION = 0.1  # for weighing the rows' evidence of it, or 0 could never be left
LEAST_DISPERSION = 1e-14  # as a share of the guess
MOST_PRECISION = (
    1e14  # of the rows, in the prior's units. Beyond it, the prior is lost to rounding.
)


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
    solution: Solution = field(init=False)

    def __post_init__(self) -> None:
        self.variances = self.learning.start
        self.dispersion, self.used = np.full(self.blocks, self.noise.guess), np.zeros(self.blocks)

    @cached_property
    def slices(self) -> list[slice]:
        """Each block's rows."""
        ends = np.searchsorted(self.block, np.arange(self.blocks + 1)).tolist()
        return list(map(slice, ends, ends[1:]))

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
        size = self.x.shape[1]
        self.precision, self.shift = (
            np.zeros((self.blocks, size, size)),
            np.zeros((self.blocks, size)),
        )
        for count in range(MOST_STEPS):
            z, w = self.working()
            z -= self.offset
            for block, rows in enumerate(self.slices):
                weighted = self.x[rows].T * w[rows]
                self.precision[block], self.shift[block] = (
                    weighted @ self.x[rows],
                    weighted @ z[rows],
                )
            settled = self._solve(learn=count < LEARNING_STEPS)
            step = self.fitted() - self.predictor
            self.predictor = self.predictor + (
                step if self.kind == LINEAR else step.clip(-LONGEST_STEP, LONGEST_STEP)
            )
            moved = np.bincount(self.block, w * step * step, self.blocks).max()
            settled &= self.kind == LOGIT or self._learn_dispersion()
            if settled and moved < CONVERGED**2:
                break

    def fitted(self) -> Array:
        """Each row's predictor, at the posterior mean."""
        parts = (self.x[rows] @ z for rows, z in zip(self.slices, self.solution.mean, strict=True))
        return self.offset + np.concatenate(list(parts))

    def widen(self, cell: Array | None, effects: Effects) -> None:
        """Solve again, with each arm's likelihood as wide as its residuals say."""
        z, w = self.working()
        for block, rows in enumerate(self.slices):
            if w[rows].any():
                self.precision[block], self.shift[block] = widened(
                    self.x[rows],
                    w[rows],
                    z[rows] - self.predictor[rows],
                    self.shift[block],
                    None if cell is None else cell[rows],
                    sum(effects),
                )
        for _ in range(LEARNING_STEPS):
            if self._solve(learn=True):
                break

    def _solve(self, learn: bool) -> bool:
        """Returns whether the prior has settled."""
        largest = np.diagonal(self.precision, 0, 1, 2).max(1) / MOST_PRECISION
        precision = self.precision + largest[:, None, None] * np.eye(self.x.shape[1])
        self.solution, before = pooling.solve(precision, self.shift, self.variances), self.variances
        if learn and self.learning.needed:
            self.variances = self.learning.step(self.solution, before)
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
        # The guess fades fast, or precise rewards would inherit noise from their own signal.
        guessed = max(np.exp(-rows.sum() / noise.worth), LEAST_DISPERSION)
        pooled = guessed * noise.guess + (1 - guessed) * max(total.sum(), 0) / max(
            rows.sum(), 1e-100
        )
        before = self.dispersion
        self.dispersion = (total + noise.borrowed * pooled) / (rows + noise.borrowed)
        self.dispersion = self.dispersion.clip(LEAST_DISPERSION * noise.guess)
        floor = LEAST_COUNT_DISPERSION * (self.kind == COUNT)
        return bool(
            np.abs(np.log((self.dispersion + floor) / (before + floor))).max() < CONVERGED / 2
        )
