"""Groups of rounds that are alike: a unit's, copies, equal features, or a stretch of time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesbandit.checks.findings import Finding
from bayesbandit.checks.shape_free.excess import Excess
from bayesbandit.checks.shape_free.sandwich import Sandwich
from bayesbandit.checks.structure import sorted_by_reward
from bayesbandit.logs.repeats import copied_rows, equal_features
from bayesbandit.logs.schema import Rows
from bayesbandit.offline.problem import Problem
from bayesbandit.validate import Array

UNITS, COPIES, FEATURES, TIME = "units", "copies", "features", "time"
# Fewer distinct observations are the cells of a table, and not people. Indicators alone make many.
FEWEST_VECTORS, FEWEST_CELLS = 8, 50
FEWEST_STRETCHES, GROWTH, SHORTEST_STRETCH = 10, 3, 6  # 10, 30, 90, ... of at least 6 rounds
MOST_STRETCHES = 1000  # These measure a variance to within 5%, shorter shocks' share included.


class Grouping(NamedTuple):
    """One way in which rounds may belong together."""

    source: str
    group: Array  # (row,), from 0
    finding: Finding


class Inflation(NamedTuple):
    """A reason why a fit varies more than it claims."""

    finding: Finding
    excess: Excess
    shown: Array  # (block, kind): the share that it adds to the variance, where significant
    grouping: Grouping | None = None

    @property
    def source(self) -> str | None:
        """That of its grouping."""
        return self.grouping.source if self.grouping else None


def groupings(problem: Problem) -> list[list[Grouping]]:
    """Each kind that the log has, the surest first, with its alternatives."""
    stretches = [] if sorted_by_reward(problem) else list(_stretches(problem))
    kinds = [list(_units(problem)), *([each] for each in _repeats(problem.rows)), stretches]
    return [kind for kind in kinds if kind]


def dependence(sandwich: Sandwich, kinds: list[list[Grouping]]) -> list[Inflation]:
    """The groupings whose rounds are alike, beyond what the first of them accounts for."""
    found: list[Inflation] = []
    for alternatives in kinds:
        within = found[0].grouping.group if found and found[0].grouping else None
        tested = []
        for grouping in alternatives:
            excess = sandwich.clustered(grouping.group, within)
            shown = sandwich.shown(excess, len(alternatives))
            tested.append(Inflation(grouping.finding, excess, shown, grouping))
        largest = max(tested, key=lambda each: (sandwich.weight @ each.shown).sum())
        found += [largest] if largest.shown.any() else []
    return found


def _units(problem: Problem) -> Iterator[Grouping]:
    if units := problem.units:
        detail = f"rounds of the same unit are alike, among {units.count:,} units"
        yield Grouping(UNITS, units.of_round, Finding("repeated_units", detail, about=UNITS))


def _repeats(rows: Rows) -> Iterator[Grouping]:
    """Copies of a row, and rounds with equal features."""
    if (vector := equal_features(rows)) is None:
        return
    vectors = vector.max() + 1
    if (copies := copied_rows(rows, vector)) is not None:
        distinct = copies.max() + 1
        detail = f"{len(rows) - distinct:,} of the {len(rows):,} rows are copies of others"
        yield Grouping(COPIES, copies, Finding("duplicated_rows", detail))
    examples = rows.chosen[np.unique(vector, return_index=True)[1][:FEWEST_CELLS]]
    indicators = all(len(np.unique(column)) <= 2 for column in examples.T)
    if vectors >= (FEWEST_CELLS if indicators else FEWEST_VECTORS):
        detail = (
            f"rounds with the same features have alike residuals, in {vectors:,} groups that no "
            "smooth bend explains"
        )
        yield Grouping(FEATURES, vector, Finding("repeated_units", detail, about=FEATURES))


def _stretches(problem: Problem) -> Iterator[Grouping]:
    rounds, count = len(problem.rows), FEWEST_STRETCHES
    while count <= min(rounds / SHORTEST_STRETCH, MOST_STRETCHES):
        detail = f"rounds within a stretch of about {round(rounds / count):,} share a shock"
        yield Grouping(TIME, np.arange(rounds) * count // rounds, Finding("time_shocks", detail))
        count *= GROWTH
