"""What a fit says about any observation: expected rewards, densities and new rewards."""

import json
from collections.abc import Iterator
from typing import Self

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from bayesbandit.logs.schema import unpack
from bayesbandit.offline import contexts
from bayesbandit.offline.families import Values
from bayesbandit.offline.problem import Problem
from bayesbandit.records import from_record
from bayesbandit.validate import Array

WORKSPACE = 4_000_000  # numbers in any one intermediate array
_POINTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(40)


def problem_of(tree: xr.DataTree) -> Problem:
    """The problem that `fit` solved."""
    if not isinstance(tree, xr.DataTree) or "reference" not in tree.attrs:
        raise TypeError("expected the result of bayesbandit.fit")
    reference = from_record(json.loads(tree.attrs["reference"]))
    return Problem(unpack(tree["constant_data"].to_dataset()), reference)


class Predictions:
    """A fit's draws, flattened over chains. Every result has one row for each draw.

    The methods take observations `y` (row, feature), the arms' positions (row,), and the rows'
    positions in the log, which matter to a model with a change.
    """

    def __init__(self, problem: Problem, draws: dict[str, Array]) -> None:
        self.problem, self.draws, self.count = problem, draws, len(draws["eta"])

    @classmethod
    def of(cls, problem: Problem, tree: xr.DataTree) -> Self:
        """From what `fit` returned."""
        groups = [tree[name] for name in ("posterior", "auxiliary") if name in tree]
        found = {str(k): v.values for group in groups for k, v in group.data_vars.items()}
        return cls(problem, {k: v.reshape(-1, *v.shape[2:]) for k, v in found.items()})

    def thinned(self, count: int) -> Self:
        """With about `count` of the draws."""
        step = max(self.count // count, 1)
        return type(self)(self.problem, {name: v[::step] for name, v in self.draws.items()})

    @property
    def linear(self) -> bool:
        """Whether the expected reward now is yᵀη."""
        problem = self.problem
        straight = problem.sensing.estimate.gaussian if problem.sensing else True
        return straight and problem.family.additive and not problem.reference.bends

    def mean(self, y: Array, arm: Array, rounds: Array) -> Array:
        """The expected reward, in the reward's own units."""
        problem, means = self.problem, []
        if problem.sensing and problem.family.additive:
            if self.linear:
                return _by_arm(self.draws["eta"], y, arm)
            contexts_ = problem.sensing.expected_context(y)
            return self._baseline(y, arm) + _by_arm(self.draws["mu"], contexts_, arm)
        for _, values, log_weight in self._parts(y, arm, rounds):
            means.append((problem.family.mean(values) * np.exp(log_weight)).sum(-1))
        return problem.low + problem.step * np.concatenate(means, axis=1)

    def logpdf(self, y: Array, arm: Array, rounds: Array, r: Array) -> Array:
        """log p(r | y), with x integrated out."""
        parts = []
        for part, values, log_weight in self._parts(y, arm, rounds):
            each = self.problem.family.logpdf(r[part, None], values) + log_weight
            parts.append(each[..., 0] if each.shape[-1] == 1 else logsumexp(each, axis=-1))
        return np.concatenate(parts, axis=1)

    def draw(self, y: Array, arm: Array, rounds: Array, rng: np.random.Generator) -> Array:
        """A new reward."""
        parts = []
        for _, values, log_weight in self._parts(y, arm, rounds):
            node = pick(rng, np.broadcast_to(log_weight, values.location.shape))
            values = values._replace(location=np.take_along_axis(values.location, node, -1))
            parts.append(self.problem.family.draw(rng, values)[..., 0])
        return np.concatenate(parts, axis=1)

    def given(self, signal: Array, arm: Array) -> Values:
        """The family's parameters, (draw, row, node), around the linear predictor `signal`."""
        draws, family = self.draws, self.problem.family
        values = Values(signal, **{name: draws[name][:, None, None] for name in family.shapes})
        scale = draws.get("reward_sd", draws.get(family.scale or ""))
        return values if scale is None else values._replace(scale=scale[:, arm, None])

    def _parts(self, y: Array, arm: Array, rounds: Array) -> Iterator[tuple[slice, Values, Array]]:
        """p(r | y) as a mixture over nodes, for a few rows at a time."""
        problem, draws, sensing = self.problem, self.draws, self.problem.sensing
        mixed = sensing and not (sensing.estimate.gaussian and "residual_sd" in draws)
        size = max(WORKSPACE // (self.count * (contexts.NODES if mixed else 1)), 1)
        for part in contexts.chunks(len(y), size):
            seen, played, log_weight = y[part], arm[part], np.zeros(1)
            if sensing and not sensing.estimate.gaussian:
                nodes = contexts.nodes(sensing.estimate, seen[:, sensing.sensed])
                mu = draws["mu"][:, played] @ sensing.estimate.context_root
                signal = self._baseline(seen, played)[..., None] + np.matvec(nodes.u, mu)
                yield part, self.given(signal, played), nodes.log_weight
                continue
            design = seen if sensing else problem.design(seen, rounds[part])
            signal = _by_arm(draws["eta"], seen, played)[..., None]
            if "extra" in draws:
                signal += _by_arm(draws["extra"], design[:, seen.shape[1] :], played)[..., None]
            values = self.given(signal, played)
            if mixed:
                signal = signal + draws["hidden_sd"][:, played, None] * _POINTS
                values, log_weight = (
                    values._replace(location=signal),
                    np.log(_WEIGHTS / _WEIGHTS.sum()),
                )
            elif sensing:
                values = values._replace(scale=draws["residual_sd"][:, played, None])
            elif (second := problem.second_design(seen)) is not None:
                slopes = draws["noise_slope" if problem.reference.noise_by else "amount"]
                values = values._replace(second=_by_arm(slopes, second, played)[..., None])
            yield part, values, log_weight

    def _baseline(self, y: Array, arm: Array) -> Array:
        at = self.problem.rows.intercept
        return self.draws["eta"][:, arm, at] * y[:, at] * (at >= 0)


def pick(rng: np.random.Generator, log_weight: Array) -> Array:
    """An index along the last axis, which is kept, drawn in proportion to the weights."""
    total = np.exp(log_weight - log_weight.max(-1, keepdims=True)).cumsum(-1)
    return (total < rng.random(total[..., -1:].shape) * total[..., -1:]).sum(-1, keepdims=True)


def _by_arm(coefficients: Array, design: Array, arm: Array) -> Array:
    out = np.empty((len(design), len(coefficients)))
    for one in np.unique(arm):
        out[arm == one] = design[arm == one] @ coefficients[:, one].T
    return out.T
