"""A formula set against a log's features. Its knots and levels come from the rows so far."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.logs.schema import Rows
from bayesbandit.logs.terms import basis as tables
from bayesbandit.logs.terms.basis import (
    LEVELS,
    LINE,
    LINEAR,
    LOG,
    LOG1P,
    MOST_FACTORS,
    SPLINE,
    SQRT,
    Basis,
)
from bayesbandit.logs.terms.formula import KINDS, Factor, Term, parse
from bayesbandit.validate import Array
from bayesbandit.world.rounds import INTERCEPT

SAMPLE = 20_000  # evenly spaced rounds, from which knots and levels are read
# A spline levels off at the ends of its rows, or sooner at this many times as far from the median
# as these quantiles: 4.9 SDs for a normal feature. So a wild row counts as one at the edge.
INNER, REACH = 0.05, 3.0
_DOMAINS = {LOG: "above 0", LOG1P: "above -1", SQRT: "at least 0"}
_FUNCTIONS = {kind: name for name, kind in KINDS.items()}


@dataclass(frozen=True, eq=False)
class Expansion:
    """The columns that `formula` makes of the `inputs`. With no formula they are the inputs."""

    formula: str | None
    inputs: tuple[str, ...]
    input_intercept: int
    factors: tuple[Factor, ...]
    terms: tuple[Term, ...]  # (column,): the term that it belongs to
    basis: Basis

    @classmethod
    def of(cls, formula: str | None, inputs: Any, intercept: int) -> "Expansion":
        """With no knots or levels yet, so that the columns of those are 0."""
        return _layout(formula, tuple(map(str, inputs)), intercept)

    @classmethod
    def fitted(cls, formula: str | None, rows: Rows) -> "Expansion":
        """For the played observations of `rows`, which it must be able to take."""
        (empty := cls.of(formula, rows.features, rows.intercept)).check(rows.chosen)
        return empty.scaled_to(rows.chosen[rows.spaced(SAMPLE)]) if formula else empty

    @property
    def intercept(self) -> int:
        """The constant column's position, or -1."""
        if self.formula is None:
            return self.input_intercept
        return self.terms.index(()) if () in self.terms else -1

    @property
    def values(self) -> int:
        """The length of the scratch that `expand` needs."""
        return 1 + sum(factor.size for factor in self.factors)

    @property
    def restricted(self) -> list[Factor]:
        """The factors that not every number suits."""
        return [factor for factor in self.factors if factor.kind in _DOMAINS]

    @property
    def unused(self) -> list[str]:
        """The inputs that no term has."""
        used = {factor.feature for factor in self.factors} | {self.input_intercept}
        return [name for at, name in enumerate(self.inputs) if at not in used]

    @property
    def names(self) -> list[str]:
        """The columns' names."""
        values = [""]
        for (kind, feature, size), knots in zip(self.factors, self.basis.knots, strict=True):
            name = self.inputs[feature]
            name = name if kind in (LINEAR, LINE) else f"{_FUNCTIONS[kind]}({name})"
            known = [kind == LEVELS and not np.isnan(knots[j]) for j in range(size)]
            own = [f"={float(knots[j])!r}" if known[j] else f"[{j + 1}]" for j in range(size)]
            values += [name + each.removesuffix(".0") for each in own] if size > 1 else [name]
        return [":".join(values[at] for at in row if at) or INTERCEPT for row in self.basis.columns]

    def with_knots(self, knots: Any) -> Self:
        """As they were stored."""
        knots = np.array(knots, float).reshape(self.basis.knots.shape)
        return replace(self, basis=self.basis._replace(knots=knots))

    def scaled_to(self, y: Array) -> Self:
        """With knots at quantiles of the rows `y`, and their commonest values as levels."""
        knots = self.basis.knots.copy()
        for row, (kind, feature, size) in zip(knots, self.factors, strict=True):
            if kind not in (LINE, SPLINE, LEVELS) or not len(y):
                continue
            values, counts = np.unique(y[:, feature], return_counts=True)
            if kind == LEVELS:
                levels = np.sort(values[np.argsort(-counts, kind="stable")[:size]])
                row[: len(levels)] = levels
            elif len(values) > 2:  # Two values have no bend.
                # Quantiles between tied values keep the knots apart.
                middles = (counts.cumsum() - counts / 2) / len(y)
                low, centre, high = np.interp([INNER, 0.5, 1 - INNER], middles, values)
                ends = centre + REACH * (np.array([low, high]) - centre)
                first, last = np.interp(ends, values, middles)
                levels = np.linspace(first, last, max(size - 1, 2))
                inner = np.interp(levels, middles, values)
                row[: size + 3] = np.pad(inner, 2, "edge") if kind == SPLINE else [*inner, 0, 0]
        return self.with_knots(knots)

    def check(self, y: Array) -> None:
        """Refuse observations (..., feature) that a log or a root cannot take."""
        for kind, feature, _ in self.restricted:
            x = y[..., feature]
            if (bad := x < 0 if kind == SQRT else x <= (0 if kind == LOG else -1)).any():
                raise InputError(
                    f"{_FUNCTIONS[kind]}({self.inputs[feature]}) needs values {_DOMAINS[kind]}, "
                    f"but there are {validate.listing(np.unique(x[bad]), 3)}"
                )

    def __call__(self, y: Array) -> Array:
        """(..., column), from observations (..., feature)."""
        if self.formula is None:
            return y
        flat = np.require(y.reshape(-1, len(self.inputs)), float, ["C", "W"])
        return tables.expand_rows(self.basis, flat, self.values).reshape(
            *y.shape[:-1], len(self.terms)
        )

    def record(self) -> dict[str, Any]:
        """What `from_record` reads."""
        settings = {"terms": self.formula, "inputs": self.inputs, "intercept": self.input_intercept}
        knots = self.basis.knots.ravel().tolist()
        return settings | {"knots": [None if math.isnan(knot) else knot for knot in knots]}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Expansion":
        """The formula is read again, as if a user had typed it."""
        return cls.of(record["terms"], record["inputs"], record["intercept"]).with_knots(
            record["knots"]
        )


@lru_cache(maxsize=64)
def _layout(formula: str | None, inputs: tuple[str, ...], intercept: int) -> Expansion:
    terms: list[Term] = [(Factor(LINEAR, at),) for at in range(len(inputs))]
    terms = terms if formula is None else parse(formula, inputs, intercept)
    validate.problem_size(1, sum(math.prod(factor.size for factor in term) for term in terms))
    factors = tuple(dict.fromkeys(factor for term in terms for factor in term))
    starts = dict(
        zip(factors, itertools.accumulate((f.size for f in factors), initial=1), strict=False)
    )
    owners, columns = [], []
    for term in terms:
        for column in itertools.product(*(range(starts[f], starts[f] + f.size) for f in term)):
            owners.append(term)
            columns.append([*column, *[0] * (MOST_FACTORS - len(column))])
    table = np.array([[*factor, starts[factor]] for factor in factors], np.int64).reshape(-1, 4)
    knots = np.full((len(factors), max((f.size for f in factors), default=0) + 3), np.nan)
    basis = Basis(table, knots, np.array(columns, np.int64))
    return Expansion(formula, inputs, intercept, factors, tuple(owners), basis)
