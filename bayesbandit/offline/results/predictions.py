"""What a fit says about any observation: expected rewards, densities and new rewards."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np
import xarray as xr
from scipy.special import log_softmax, logsumexp

from bayesbandit import runtime
from bayesbandit.grouping import chunks
from bayesbandit.logs.schema import unpack
from bayesbandit.logs.units import Units
from bayesbandit.offline.effects.conditional import SD_NAMES
from bayesbandit.offline.effects.marginal import log_marginal, population_mean
from bayesbandit.offline.families.base import Family, Mixture, Values
from bayesbandit.offline.model import second_name
from bayesbandit.offline.problem import Problem
from bayesbandit.offline.sensors import contexts
from bayesbandit.records import from_record
from bayesbandit.validate import Array

WORKSPACE = 1_000_000  # numbers in any one intermediate array
CACHED = 2**15  # numbers in each of the arrays that quadrature passes over many times
QUADRATURE_NODES, CONTEXT_STATES = 25, 64  # about what integrating x out multiplies those by


def problem_of(tree: xr.DataTree) -> Problem:
    """The problem that `fit` solved."""
    if not isinstance(tree, xr.DataTree) or "reference" not in tree.attrs:
        raise TypeError("expected the result of bayesbandit.fit")
    reference = from_record(json.loads(tree.attrs["reference"]))
    return Problem(unpack(tree["constant_data"].to_dataset()), reference)


class Predictions:
    """A fit's draws, flattened over chains. Every result has one row for each draw.

    The methods take observations `y` (row, feature), the arms' positions (row,), and the rows'
    positions in the log, which matter to a model with a change. Where the model has effects for
    units, each row is of a new unit from the population, unless a method is told otherwise.
    """

    def __init__(self, problem: Problem, draws: dict[str, Array]) -> None:
        self.problem, self.draws, self.count = problem, draws, len(draws["eta"])

    @classmethod
    def of(cls, problem: Problem, tree: xr.DataTree) -> Self:
        """From what `fit` returned."""
        groups = [tree[name] for name in ("posterior", "auxiliary") if name in tree]
        arrays = {str(k): v.values for group in groups for k, v in group.data_vars.items()}
        return cls(problem, {k: v.reshape(-1, *v.shape[2:]) for k, v in arrays.items()})

    def thinned(self, count: int) -> Self:
        """With about `count` of the draws."""
        step = max(self.count // count, 1)
        return type(self)(self.problem, {name: v[::step] for name, v in self.draws.items()})

    @property
    def link(self) -> str | None:
        """The link under which the expected reward now is yᵀη, if there is one."""
        problem = self.problem
        # Through a link, the part of x that y hides flattens the mean.
        straight = not problem.sensing or (
            problem.sensing.estimate.gaussian and problem.family.additive
        )
        plain = straight and not problem.reference.bends and (problem.low, problem.step) == (0, 1)
        shifted = problem.reference.units and not problem.family.additive  # Effects do so too.
        return problem.family.link if plain and not shifted else None

    @property
    def sds(self) -> Array:
        """(2, draw): of the effects for units, and for units and arms."""
        return np.array([self.draws[name] for name in SD_NAMES])

    @property
    def linear(self) -> bool:
        """Whether the expected reward now is yᵀη."""
        return self.link == "identity"

    def mean(self, y: Array, arm: Array, rounds: Array) -> Array:
        """The expected reward, in the reward's own units."""
        problem = self.problem
        if self.linear and not problem.reference.change_at:
            return _by_arm(self.draws["eta"], y, arm)
        if problem.sensing and problem.family.additive:
            x = problem.sensing.expected_context(y)
            return self._baseline(y, arm) + _by_arm(self.draws["mu"], x, arm)
        parts = self._parts(y, arm, rounds)
        if problem.reference.units:
            sd = np.hypot(*self.sds)[:, None, None]
            means = [population_mean(family, p, sd)[..., 0] for _, family, p, _ in parts]
        else:
            means = [(family.mean(p) * np.exp(weight)).sum(-1) for _, family, p, weight in parts]
        return problem.low + problem.step * np.concatenate(means, axis=1)

    def logpdf(
        self, y: Array, arm: Array, rounds: Array, r: Array, unit: Array | None = None
    ) -> Array:
        """log p(r | y), with x and any effects integrated out.

        A model with effects may be given each row's `unit`, and then has a column for each unit.
        """
        if self.problem.reference.units:
            units = Units.of(np.arange(len(r)) if unit is None else unit, arm)
            return self._log_marginal(y, arm, rounds, r, units)
        parts = []
        for part, family, values, log_weight in self._parts(y, arm, rounds):
            each = family.logpdf(r[part, None], values) + log_weight
            parts.append(each[..., 0] if each.shape[-1] == 1 else logsumexp(each, axis=-1))
        return np.concatenate(parts, axis=1)

    def draw(
        self,
        y: Array,
        arm: Array,
        rounds: Array,
        rng: np.random.Generator,
        effects: Array | None = None,
    ) -> Array:
        """A new reward, given the rows' `effects` (draw, row) or with new ones."""
        if effects is None and self.problem.reference.units:
            effects = rng.normal(0, np.hypot(*self.sds)[:, None], (self.count, len(y)))
        parts = []
        for part, family, values, log_weight in self._parts(y, arm, rounds):
            if effects is not None:
                values = values._replace(location=values.location + effects[:, part, None])
            if values.location.shape[-1] > 1:
                node = pick(rng, log_weight)
                values = Values(*(np.take_along_axis(v, node, -1) for v in values))
            parts.append(family.draw(rng, values)[..., 0])
        return np.concatenate(parts, axis=1)

    def given(self, signal: Array, arm: Array) -> Values:
        """The family's parameters, (draw, row, node), around the linear predictor `signal`."""
        draws, family = self.draws, self.problem.family
        values = Values(signal, **{s.name: draws[s.name][:, None, None] for s in family.shapes})
        scale = draws.get("reward_sd", draws.get(family.scale or ""))
        return values if scale is None else values._replace(scale=scale[:, arm, None])

    def _parts(
        self, y: Array, arm: Array, rounds: Array
    ) -> Iterator[tuple[slice, Family, Values, Array]]:
        """p(r | y) as a mixture with log weights, (draw, row, node), a few rows at a time."""
        problem, sensing = self.problem, self.problem.sensing
        nodes = QUADRATURE_NODES if sensing and not problem.family.gaussian else 1
        nodes *= CONTEXT_STATES if sensing and not sensing.estimate.gaussian else 1
        for part in chunks(len(y), max(WORKSPACE // (self.count * nodes), 1)):
            seen, played = y[part], arm[part]
            if sensing:
                yield part, *self._over_contexts(seen, played)
                continue
            yield part, problem.family, self._given_y(seen, played, rounds[part]), np.zeros(1)

    def _given_y(self, y: Array, arm: Array, rounds: Array) -> Values:
        """The family's parameters, (draw, row, 1), before any effects."""
        problem, draws = self.problem, self.draws
        signal = _by_arm(draws["eta"], y, arm)
        if "extra" in draws:
            signal += _by_arm(draws["extra"], problem.design(y, rounds)[:, y.shape[1] :], arm)
        values = self.given(signal[..., None], arm)
        if (second := problem.second_design(y)) is None:
            return values
        slopes = draws[second_name(problem)[0]]
        return values._replace(second=_by_arm(slopes, second, arm)[..., None])

    def _log_marginal(self, y: Array, arm: Array, rounds: Array, r: Array, units: Units) -> Array:
        """A unit's rows are needed together, so this takes a few draws at a time."""

        def of_draws(part: slice) -> Array:
            some = type(self)(self.problem, {name: v[part] for name, v in self.draws.items()})
            given = some._given_y(y, arm, rounds)
            values = Values(*(np.array(v[..., 0].T, order="C") if np.ndim(v) else v for v in given))
            return log_marginal(self.problem.family, r[:, None], values, units, some.sds).T

        with ThreadPoolExecutor(runtime.cores()) as pool:
            return np.vstack(list(pool.map(of_draws, chunks(self.count, max(CACHED // len(r), 1)))))

    def _over_contexts(self, y: Array, arm: Array) -> Mixture:
        sensing, draws, log_weight = self.problem.sensing, self.draws, np.zeros((1, 1))
        assert sensing
        if sensing.estimate.gaussian:
            signal = _by_arm(draws["eta"], y, arm)[..., None]
            var = draws["hidden_sd"][:, arm, None] ** 2
        else:
            means, log_weight, covs = contexts.mixture(sensing.estimate, y[:, sensing.sensed])
            mu = draws["mu"][:, arm]
            signal = self._baseline(y, arm)[..., None] + np.matvec(means, mu)
            var = (
                0 * signal if covs is None else np.einsum("tkij,dti,dtj->dtk", covs, mu, mu).clip(0)
            )
        family, values, nodes = self.problem.family.over_contexts(
            self.given(signal, arm), var, log_softmax
        )
        arrays = np.broadcast_arrays(*values, log_weight[..., None] + nodes)
        *flat, log_weight = (array.reshape(*array.shape[:2], -1) for array in arrays)
        return Mixture(family, Values(*flat), log_weight)

    def _baseline(self, y: Array, arm: Array) -> Array:
        at = self.problem.rows.intercept
        return self.draws["eta"][:, arm, at] * y[:, at] * (at >= 0)


def pick(rng: np.random.Generator, log_weight: Array) -> Array:
    """An index along the last axis, which is kept, drawn in proportion to the weights."""
    total = np.exp(log_weight - log_weight.max(-1, keepdims=True)).cumsum(-1)
    return (total < rng.random(total[..., -1:].shape) * total[..., -1:]).sum(-1, keepdims=True)


def _by_arm(coefficients: Array, design: Array, arm: Array) -> Array:
    """(draw, row): each row of `design` times its own arm's coefficients."""
    out = np.empty((len(design), len(coefficients)))
    for each in np.unique(arm):
        out[arm == each] = design[arm == each] @ coefficients[:, each].T
    return out.T
