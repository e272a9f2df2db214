"""How much more a straight fit varies than independent rounds with even noise would make it.

A quantity cᵀη errs by Σ u, with u = g e for a round's residual e and g = Ỹ F c. The results are by
block and kind of quantity: each coefficient, the mean reward, and the expected rewards.
"""

from functools import cached_property

import numpy as np
import pandas as pd

from bayesbandit.checks import thresholds
from bayesbandit.checks.scores import MOST_LEVERAGE
from bayesbandit.checks.shape_free.estimate import Estimate
from bayesbandit.checks.shape_free.excess import Excess
from bayesbandit.grouping import summing
from bayesbandit.logs.schema import Rows
from bayesbandit.validate import Array

POINTS = 8  # observations whose expected rewards stand for all
BATCH_ROWS = 20_000
LEAST_SPARE = 3  # rows, without which a block's residuals say nothing of their own spread


def tested_points(count: int) -> Array:
    """Which of so many observations stand for all."""
    return np.arange(POINTS) * count // POINTS


class Sandwich:
    """Of the residuals of `estimate`. `points` are the observations of interest."""

    def __init__(self, estimate: Estimate, points: Rows) -> None:
        problem, self.estimate = estimate.problem, estimate
        self.size = size = len(points.features)
        self.loadings = np.zeros((len(problem.rows), size + 1 + POINTS))  # g, of unit length
        self.errors = np.zeros(len(problem.rows))  # e, of unit variance in each block
        self.weight = np.zeros(problem.blocks)  # of each block, in a mean over them
        remembered = np.sqrt(problem.rows.weights)
        for block, rows in enumerate(problem.members):
            spread = np.linalg.norm(estimate.noise[rows] / remembered[rows])
            if estimate.spare[block] < LEAST_SPARE or not spread or not np.ptp(problem.r[rows]):
                continue
            y = points.by_arm[:, block] if problem.blocks > 1 else points.chosen
            wanted = np.vstack([np.eye(size), y.mean(0), y[tested_points(len(y))]])
            g = estimate.basis[rows, :size] @ (estimate.straight.factor[block] @ wanted.T)
            g *= remembered[rows, None] / np.abs(g).max(0).clip(1e-300)
            self.loadings[rows] = g / np.linalg.norm(g, axis=0).clip(1e-300)
            self.errors[rows] = estimate.residual[rows] / remembered[rows]
            self.errors[rows] *= np.sqrt(len(rows)) / spread
            self.weight[block] = estimate.spare[block]

    def shown(self, excess: Excess, tests: int = 1) -> Array:
        """The part of `excess` that is significant, as one of so many `tests`."""
        return excess.shown(excess.pooled(self.weight), thresholds.TEST_LEVEL / tests)

    @cached_property
    def squares(self) -> Array:
        """(row,): the squared errors, corrected for leverage. Their mean is 1 in each block."""
        return self.errors**2 / (1 - self.estimate.leverage)

    @cached_property
    def scale_variance(self) -> Array:
        """(block,): that of the log of the residual variance, (kurtosis − 1) / spare rows."""
        problem = self.estimate.problem
        weights, count = problem.rows.weights, problem.count.clip(1e-9)
        fourth = np.bincount(problem.block, weights * self.squares**2, problem.blocks) / count
        return (fourth - 1).clip(2) / np.minimum(self.estimate.spare, count).clip(1)

    def uneven(self, groupings: list[Array]) -> Excess:
        """Σ g² e² − 1 (White 1980, Econometrica 48:817). Its cumulants are those over all
        permutations of e. The variance is then raised by as much as any grouping raises it."""
        problem = self.estimate.problem
        cumulants = np.zeros((3, problem.blocks, self.loadings.shape[1]))
        for block in np.flatnonzero(self.weight):
            rows = problem.members[block]
            a, b = self.loadings[rows] ** 2, self.squares[rows] - 1
            a -= a.mean(0)
            terms, squares = a * b[:, None], a * a
            sums = [((summing(group[rows]) @ terms) ** 2).sum(0) for group in groupings]
            apart = (terms**2).sum(0).clip(1e-300)
            variance = squares.sum(0) * (b @ b) / self.weight[block]
            variance *= np.max([apart, *sums], axis=0) / apart
            third = np.einsum("ij,ij->j", squares, a) * np.mean(b * b * b)
            cumulants[:, block] = terms.sum(0), variance, np.maximum(third, 2 * variance**2)
        return Excess(*self._by_kind(cumulants))

    def clustered(self, group: Array, within: Array | None = None) -> Excess:
        """What pairs of rounds in one group add to the variance, as a share of Σ u² (Liang and
        Zeger 1986, Biometrika 73:13). Pairs that are also together `within` are not counted.

        With independent signs, its variance is 2 Σ_groups ((Σ u²)² − Σ u⁴) / (Σ u²)². Rare events'
        signs are not independent, so it is taken to be at least what even noise would give. A fit
        shrinks the sum of a group by the leverage of its mean, which the `correction` undoes.
        """
        problem = self.estimate.problem
        moments = np.zeros((3, problem.blocks, self.loadings.shape[1]))
        for blocks in self._batches:
            rows = np.concatenate([problem.members[block] for block in blocks])
            own = self._clustered(rows, group[rows], None if within is None else within[rows])
            moments[:, blocks] = own
        value, variance, correction = self._by_kind(moments)
        return Excess.of_squares(value, variance)._replace(correction=correction)

    @cached_property
    def _batches(self) -> list[Array]:
        """The tested blocks, with the small ones together: that saves both time and memory."""
        blocks, members = np.flatnonzero(self.weight), self.estimate.problem.members
        batch = np.cumsum([len(members[block]) for block in blocks]) // BATCH_ROWS
        return [blocks[batch == each] for each in np.unique(batch)]

    def _clustered(self, rows: Array, group: Array, within: Array | None) -> Array:
        """The value, variance and correction of `clustered`, for the blocks of `rows`."""
        block, basis = self.estimate.problem.block[rows], self.estimate.basis[rows]
        even = self.loadings[rows]
        u = even * self.errors[rows, None]

        def summed(cell: Array) -> tuple[Array, Array, Array]:
            """Each cell's (Σ u)²; 1 − the leverage of its mean; and its first row."""
            add = summing(cell)
            leverage = ((add @ basis) ** 2).sum(1) / add.sum(1)
            return (
                (add @ u) ** 2,
                1 - leverage.clip(max=MOST_LEVERAGE),
                add.indices[add.indptr[:-1]],
            )

        cell = pd.factorize(group * len(self.weight) + block)[0]
        (together, kept, first), cell_of_piece = summed(cell), cell
        pieces, even, piece_kept = u * u, even * even, 1 - self.estimate.leverage[rows]
        # Each total is at least the 1 of even noise: where a quantity's own rounds have no event, a
        # share of their squares would mean nothing.
        by_block = summing(block)
        total, corrected_total = ((by_block * w @ pieces).clip(1) for w in (1, 1 / piece_kept))
        if within is not None:
            pieces, piece_kept, starts = summed(piece := cell * (within.max() + 1) + within)
            even, cell_of_piece, by_block = (
                summing(piece) @ even,
                cell[starts],
                summing(block[starts]),
            )
        add, over_cells = summing(cell_of_piece), summing(block[first])
        value = (over_cells @ together - by_block @ pieces) / total
        corrected = over_cells * (1 / kept) @ together - by_block * (1 / piece_kept) @ pieces
        of_signs, of_even = (
            over_cells @ (add @ x) ** 2 - by_block @ (x * x) for x in (pieces, even)
        )
        variance = 2 * np.maximum(of_signs / total**2, of_even).clip(0)
        return np.array([value, variance, corrected / corrected_total - value])

    def _by_kind(self, values: Array) -> Array:
        """The points count as one kind, whose errors move together."""
        points = values[..., -POINTS:].mean(-1, keepdims=True)
        return np.concatenate([values[..., :-POINTS], points], axis=-1)
