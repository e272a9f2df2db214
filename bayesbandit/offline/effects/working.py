"""A normal mixed model close to the posterior, by penalised quasi-likelihood (Breslow and Clayton
1993, JASA 88:9). It only gives NUTS its coordinates, so no posterior depends on its accuracy."""

import copy

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from bayesbandit.grouping import entry
from bayesbandit.offline.effects.conditional import Conditional
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.validate import Array

LINEARISATIONS = 12  # of a likelihood that is not normal
UPDATES = 36  # of the variances, in all
LONGEST_STEP = 1.0  # of a predictor on the logit and log scales, where scoring can overshoot
TINY = 1e-300


class WorkingModel:
    """response = design · a + u + v + noise, for the pilot's standard normal coefficients a.

    Sums over rounds are weighted, and relative to each block's `noise`, as in `Quadratic`.
    """

    def __init__(self, pilot: Pilot) -> None:
        self.problem = problem = pilot.problem
        assert problem.units
        self.units, self.block = problem.units, entry(problem.units.arm, problem.blocks)
        self.pilot = copy.copy(pilot)  # Its scales and its predictor follow the effects.
        self.pilot.free, self.pilot.sd = dict(pilot.free), dict(pilot.sd)
        self.design, self.offset = pilot.standard_rows("location")
        self.sds = np.full(2, np.median(pilot.noise) / 2)
        passes = 1 if pilot.exact else LINEARISATIONS
        for _ in range(passes):
            self._linearise()
            for _ in range(UPDATES // passes):
                self._solve()
                self._update_variances()
            self._move()
        self._solve()

    @property
    def noise(self) -> Array:
        """(block,): the noise scale, or 1 for a family that has none."""
        return self.pilot.noise

    def given(self, score: Array) -> Conditional:
        """The effects, for cell sums (cell, ...) of weighted residuals."""
        shape = -1, *[1] * (score.ndim - 1)
        var, units = (self.noise[self.block] ** 2).reshape(shape), self.units
        information = self.cell_weight.reshape(shape) / var
        return Conditional.of(information, score / var, self.sds, units.of_cell, units.sum_cells)

    def _linearise(self) -> None:
        problem, pilot = self.problem, self.pilot
        response, weight = problem.r, problem.rows.weights
        if not pilot.exact:
            score, information = pilot.scores("location")
            response = pilot.values.location + score / information.clip(TINY)
            weight = weight * information * self.noise[problem.block] ** 2
        columns = np.column_stack([self.design, response - self.offset])
        weighted = columns * weight[:, None]
        self.products = np.array([weighted[rows].T @ columns[rows] for rows in problem.members])
        self.cell_weight, sums = self.units.sum_rounds(weight), self.units.sum_rounds(weighted)
        self.cell_response, self.cell_design = sums[:, -1], sums[:, :-1]
        blocks = self.cell_design[:, None], self.block, np.arange(len(sums) + 1)
        shape = len(sums), problem.location.mean.size
        self.wide_design = sparse.bsr_array(blocks, shape=shape).tocsr()  # (cell, coefficient)

    def _solve(self) -> None:
        """Generalised least squares, with the effects integrated out by Woodbury's identity."""
        products, effects = (
            self.products / self.noise[:, None, None] ** 2,
            self.given(self.cell_response),
        )
        design = sparse.diags_array(self.noise[self.block] ** -2.0) @ self.wide_design
        shrunk = sparse.diags_array(effects.cell_shrink) @ design
        self.cell_loadings, self.unit_loadings = shrunk, self.units.sum_cells(shrunk)
        unit_var = sparse.diags_array(self.sds[0] ** 2 * effects.unit_shrink)
        lost = self.sds[1] ** 2 * design.T @ shrunk
        lost += self.unit_loadings.T @ unit_var @ self.unit_loadings
        # The likelihood of all blocks' a is exp(gradient · a − aᵀ precision a / 2).
        self.precision = block_diag(*products[:, :-1, :-1]) - lost.toarray()
        self.gradient = products[:, :-1, -1].ravel() - design.T @ effects.mean
        a = np.linalg.solve(self.precision + np.eye(len(self.gradient)), self.gradient)
        self.a = a.reshape(self.problem.blocks, -1)
        self.effects = self.given(self.cell_response - self.wide_design @ a)

    def _update_variances(self) -> None:
        """Each is a sum of squares over the degrees of freedom that it has (MacKay 1992, Neural
        Computation 4:415). The priors' terms are for a mode in log SD, which is never 0."""
        problem, effects = self.problem, self.effects
        unit_effect = effects.unit_effect()
        squares = np.array([(z**2).sum() for z in (unit_effect, effects.cell_effect(unit_effect))])
        used = effects.information * (1 - effects.information * effects.variance)
        dof = np.array([(1 - effects.unit_shrink).sum(), self.sds[1] ** 2 * used.sum()])
        self.sds = self.sds * np.sqrt(
            (squares + 1) / (dof + (self.sds / problem.effect_scale) ** 2)
        )
        if not problem.family.additive:
            return
        line, t = np.column_stack([-self.a, np.ones(problem.blocks)]), effects.mean
        fitted = self.cell_response - self.wide_design @ self.a.ravel()
        squares = np.vecdot(line, np.matvec(self.products, line))
        squares += self.sum_blocks(t * (self.cell_weight * t - 2 * fitted))
        spare = problem.count - self.sum_blocks(effects.information * effects.variance)
        spare -= self.pilot.quadratics["location"].used(self.noise)
        self.pilot.update_noise(squares.clip(0), spare.clip(0))

    def sum_blocks(self, values: Array) -> Array:
        """From (cell,) to (block,)."""
        return np.bincount(self.block, values, self.problem.blocks)

    def _move(self) -> None:
        """Bring the pilot's predictor to the current fit, and any dispersion with it."""
        problem, pilot, cell = self.problem, self.pilot, self.units.cell
        location = self.offset + np.vecdot(self.design, self.a[problem.block])
        location += self.effects.mean[cell]
        if not problem.family.additive:
            last = pilot.values.location
            location = location.clip(last - LONGEST_STEP, last + LONGEST_STEP)
            if problem.family.scale:  # A step of EM, with each effect one SD to either side.
                side = (-1.0) ** np.arange(len(cell)) * np.sqrt(self.effects.variance)[cell]
                pilot.values = pilot.values._replace(location=location + side)
                pilot.newton("scale")
        pilot.values = pilot.values_at(pilot.free)._replace(location=location)
