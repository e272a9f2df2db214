"""A reference model set against one log: its design matrices, and its priors in the data's units.

The plain model and the fast forms both read their numbers from here.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from bayesbandit.errors import InputError
from bayesbandit.grouping import chunks, entry, members_by_block
from bayesbandit.logs.schema import Rows
from bayesbandit.logs.terms.expansion import Expansion
from bayesbandit.logs.units import Units, returning_units
from bayesbandit.offline.effects import cost
from bayesbandit.offline.families.registry import FAMILIES
from bayesbandit.offline.reference import Reference
from bayesbandit.offline.sensors.sensing import sensing
from bayesbandit.offline.terms import Terms
from bayesbandit.online.beliefs.belief import pooled
from bayesbandit.online.beliefs.normal.model import Solution, conjugate_solution
from bayesbandit.online.beliefs.normal.scaling import NOISE_WEIGHT
from bayesbandit.online.beliefs.prior import LINK_UNIT, FixedPrior, Prior
from bayesbandit.validate import Array

MAX_COEFFICIENTS = 20_000
NOISE_SLOPE_SD = 0.5  # in log noise SD for one SD of a feature
TYPICAL_SPREAD = 0.7  # the prior median of a coefficient of variation
SCALE_LOG_SD, SPREAD_LOG_SD = 0.5, 1.0  # the log-normal priors' SDs: of a noise scale, and of that
BORROWED_ROWS = 30  # what all arms' residuals count for, in the prior median of one arm's noise
CACHED_ROWS = 4096  # rows that are worked on at a time, so that they stay in cache
FORGOTTEN = 0.01  # An arm's oldest rounds are left out while they hold this share of its weight.


@dataclass(frozen=True, eq=False)
class Predictor:
    """A linear predictor. In block b its coefficients are mean[b] + stretch[b] · z @ factor,
    for standard normal z."""

    design: Array  # (round, term)
    mean: Array  # (block, term)
    factor: Array  # (term, term)
    stretch: Array  # (block,)

    def apply(self, coefficients: Array, block: Array) -> Array:
        """(round,): each row of the design times its own block's coefficients."""
        parts = chunks(len(block), CACHED_ROWS)
        return np.concatenate([np.vecdot(self.design[p], coefficients[block[p]]) for p in parts])


class Problem:
    """One log under one `Reference`, whose `units` it settles as True or False."""

    def __init__(self, log: Rows, reference: Reference) -> None:
        self.log, self.reference, self.family = log, reference, FAMILIES[reference.family]
        kept = _remembered(log)
        if reference.trim:
            kept &= ~self.terms.outlying(log.chosen)
        self.round = np.flatnonzero(kept)  # each modelled row's position in the log
        self.rows = rows = log if kept.all() else log.take(self.round)
        if reference.change_at and reference.change_at >= len(log):
            raise InputError(f"change_at is past the log's {len(log):,} rounds")
        self.r, self.low, self.step = self.family.encode(rows.reward)
        self.prior = pooled(reference.prior, reference.pooling)
        self.blocks = self.prior.blocks(len(rows.arms), rows.shared)
        if len(rows.arms) * len(rows.features) > MAX_COEFFICIENTS:
            raise InputError(
                f"{len(rows.arms) * len(rows.features):,} coefficients are more than "
                f"the limit for MCMC, {MAX_COEFFICIENTS:,}"
            )
        self.block = entry(rows.action, self.blocks)
        self.count = np.bincount(self.block, rows.weights, self.blocks)
        self.sensing = None if reference.sensor is None else sensing(reference.sensor, rows)
        self.fixed = isinstance(self.prior, FixedPrior)
        if reference.units is None:
            self.reference = replace(reference, units=reference.takes_effects and bool(self.units))
        elif reference.units and not self.units:
            raise InputError(
                "units=True needs a log in which some unit has two rounds; "
                "name the units' column with read_log(..., unit=...)"
            )

    @property
    def tied(self) -> bool:
        """Whether the blocks are sampled as one. Otherwise their posteriors are independent."""
        return bool(self.sensing or self.family.shapes or self.reference.hierarchical)

    @property
    def even_normal(self) -> bool:
        """Whether the likelihood is that of least squares."""
        return self.family.gaussian and not self.reference.noise_by

    @cached_property
    def units(self) -> Units | None:
        """Those of the modelled rounds, if any comes back, whether or not they have effects."""
        return returning_units(self.rows)

    @property
    def effects_seconds(self) -> float:
        """About how long a default fit with effects would take, or infinity if there is none."""
        if not (self.units and self.reference.takes_effects):
            return np.inf
        sizes = self.blocks, self.terms_per_block
        return cost.seconds(self.units, self.family, *sizes, integrated=self.even_normal)

    @property
    def effects_are_quick(self) -> bool:
        """Whether a fit with effects is possible, and would take at most about ten seconds."""
        return self.effects_seconds <= cost.QUICK_SECONDS

    @property
    def effect_scale(self) -> float:
        """The scale of the half-normal priors of `unit_sd` and `unit_arm_sd`."""
        # A fixed prior's `unit` is its noise SD, which says nothing about how units differ.
        return max(self.unit, self.r.std()) if self.fixed and self.family.additive else self.unit

    @cached_property
    def terms(self) -> Terms:
        """The maker of extra columns."""
        return Terms(self.log)

    @cached_property
    def closed(self) -> Solution:
        """The closed form whose prior and scales this model borrows."""
        prior = Prior(shared=self.blocks == 1) if self.sensing else self.prior
        # What is learned on the reward's scale says nothing about a link's.
        return conjugate_solution(
            self.rows, prior if self.family.additive else replace(prior, learn=None)
        )

    @cached_property
    def unit(self) -> float:
        """The size of a large effect on the linear predictor."""
        if not self.family.additive:
            return LINK_UNIT
        return self.prior.noise_sd if isinstance(self.prior, FixedPrior) else self.closed.spread[-1]

    @cached_property
    def typical_scale(self) -> Array:
        """(block,): the prior median of the family's scale. With a sensor: σ's prior scale."""
        if not self.family.additive:
            return np.full(self.blocks, TYPICAL_SPREAD)
        if self.fixed or self.sensing:
            return np.full(self.blocks, self.unit)
        own = np.log(np.sqrt(self.closed.gaussian.var).clip(max=self.unit))
        # An arm's own few residuals would count twice, so until it has many, take all the arms'.
        spare = (self.count - len(self.rows.features)).clip(1e-9)
        borrowed = BORROWED_ROWS * np.average(own, weights=spare)
        return np.exp((spare * own + borrowed) / (spare + BORROWED_ROWS))

    @cached_property
    def log_scale_sd(self) -> Array:
        """(block,): the prior SD of the log of the family's scale."""
        if self.fixed or not self.family.additive:
            return np.full(self.blocks, SCALE_LOG_SD if self.family.additive else SPREAD_LOG_SD)
        # With about as many rows as features, the wide prior of η would claim the noise as signal.
        # Such an arm is held closer to the noise that least squares finds in the others.
        fitted = self.count.clip(max=len(self.rows.features))
        sd = SCALE_LOG_SD / np.sqrt(1 + fitted / (self.count - fitted + NOISE_WEIGHT))
        # An arm that always pays the same, as a holdout may, would drive its noise to 0. The n rows
        # move the log scale by n sd², so this holds it at the closed form's.
        constant = [len(rows) > 1 and not np.ptp(self.r[rows]) for rows in self.members]
        return np.where(constant, sd / np.sqrt(1 + self.count), sd)

    @cached_property
    def location(self) -> Predictor:
        """The main predictor: of η and any extra terms, or with a sensor of the intercept and μ."""
        rows = self.rows
        mean, factor, stretch = self._context_prior() if self.sensing else self._feature_prior()
        if self.reference.pooling == "partial":
            stretch = np.full(self.blocks, stretch.max())
        design = self.design(rows.chosen, self.round)
        bends = design.shape[1] - len(factor) * (2 if self.reference.change_at else 1)
        extra = [np.eye(bends) * self.unit / np.sqrt(max(bends, 1))]
        extra += [factor] if self.reference.change_at else []
        mean = np.pad(mean, ((0, 0), (0, design.shape[1] - len(factor))))
        return Predictor(design, mean, block_diag(factor, *extra), stretch)

    @cached_property
    def second(self) -> Predictor | None:
        """The predictor of a hurdle's log amount, or of the log noise SD."""
        design, ones = self.second_design(self.rows.chosen), np.ones(self.blocks)
        if design is None:
            return None
        if self.family.second:
            mean, factor, _ = self._feature_prior("second")
            return Predictor(design, mean, factor, ones)
        size = design.shape[1]
        return Predictor(design, np.zeros((self.blocks, size)), NOISE_SLOPE_SD * np.eye(size), ones)

    @property
    def terms_per_block(self) -> int:
        """Its coefficients, and a scale."""
        return sum(each.mean.shape[1] for each in (self.location, self.second) if each) + 1

    @cached_property
    def members(self) -> list[Array]:
        """The rows of each block."""
        return members_by_block(self.block, self.blocks)

    def design(self, y: Array, rounds: Array) -> Array:
        """The main predictor's columns for observations `y` at the given positions in the log."""
        reference, intercept = self.reference, self.rows.intercept
        if self.sensing:
            level = y[:, [intercept] if intercept >= 0 else []]
            return np.hstack([level, self.sensing.expected_context(y)])
        columns = [y]
        if reference.bends:
            columns.append(np.hstack([y, self._bends(y)]) @ self._straightening)
        if reference.change_at:
            columns.append(y * (rounds < reference.change_at)[:, None])
        return np.hstack(columns) if len(columns) > 1 else y

    def second_design(self, y: Array) -> Array | None:
        """The second predictor's columns, if there is one."""
        if self.reference.noise_by:
            return np.hstack([*self.terms.noise(y, self.reference.noise_by)])
        return y if self.family.second else None

    def _bends(self, y: Array) -> Array:
        bends = self.terms.bends(y, self.reference.curved, self.reference.bumps)
        own = [self._expansion(y)] if self.reference.terms else []
        return np.hstack([np.ones((len(y), int(self.reference.baseline))), *bends, *own])

    @cached_property
    def _expansion(self) -> Expansion:
        return Expansion.fitted(self.reference.terms, self.log)

    @cached_property
    def _straightening(self) -> Array:
        """Maps [y, bends] to bends of unit size with their linear part removed, so that η stays
        close to the best linear fit."""
        y = self.terms.sample[~self.terms.outlying(self.terms.sample)]
        bends, scale = self._bends(y), np.linalg.norm(y, axis=0).clip(1e-300)
        linear = np.linalg.lstsq(y / scale, bends, rcond=1e-10)[0] / scale[:, None]
        size = np.sqrt(((bends - y @ linear) ** 2).mean(0))
        return np.vstack([-linear, np.eye(len(size))]) / np.where(size > 1e-6, size, np.inf)

    def _feature_prior(self, predictor: str = "location") -> tuple[Array, Array, Array]:
        arrays, intercept = self.closed.prior, self.rows.intercept
        if self.fixed or self.family.additive:
            return arrays.mean, arrays.factor, arrays.stretch
        mean = np.zeros_like(arrays.mean)
        if intercept >= 0:
            typical = self.family.typical(predictor, self.r)
            mean[:, intercept] = typical / self.rows.chosen[0, intercept]
        factor, spread = arrays.factor * self.unit / self.closed.spread[-1], self.closed.spread[:-1]
        if self.prior.sensor is None:
            # A rare indicator has a small SD, but on these scales a huge effect is not plausible.
            usual = np.nan_to_num(self.terms.range / 2, posinf=0)
            factor = factor * (spread / np.maximum(spread, usual))[:, None]
        return mean, factor, np.ones(self.blocks)

    def _context_prior(self) -> tuple[Array, Array, Array]:
        assert self.sensing
        sensor, intercept = self.sensing.estimate, self.rows.intercept
        size = sensor.context_dim + (intercept >= 0)
        if self.fixed:
            arrays = self.prior.arrays(self.blocks, size, -1)
            return arrays.mean, arrays.factor, arrays.stretch
        mean, factor, stretch = self._feature_prior()
        if self.sensing.kind in ("errors", "saturated"):  # x is in the features' own units
            slopes = np.diag(np.diag(factor)[self.sensing.sensed])
        else:  # As in Prior(sensor=...).
            slopes = np.linalg.pinv(sensor.context_root) * self.unit / np.sqrt(sensor.context_dim)
        level = [intercept] if intercept >= 0 else []
        mean = np.hstack([mean[:, level], np.zeros((self.blocks, sensor.context_dim))])
        return mean, block_diag(factor[np.ix_(level, level)], slopes), stretch


def _remembered(log: Rows) -> Array:
    """Which rounds still count. The rest would only bring old faults into the tests."""
    kept = np.ones(len(log), bool)
    for rows in () if log.weight is None else members_by_block(log.action, len(log.arms)):
        total = log.weights[rows].cumsum()
        kept[rows] = total > FORGOTTEN * total.max(initial=1)
    kept[-1] = True
    return kept
