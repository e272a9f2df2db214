"""Pick the columns that a log needs from a table, and read those that hold numbers."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.logs.reading.cells import AS_CATEGORIES, Column, decimal_mark
from bayesbandit.logs.reading.people import naming
from bayesbandit.logs.reading.table import Table, select
from bayesbandit.validate import Array

_AMOUNTS, _LABELS = ("reward", "propensity", "chosen"), ("arm", "unit", "round")
_SHAREABLE = "time", "unit"  # A column with one of these roles may have another, or be a feature.


@dataclass
class Columns:
    """The picked columns. Each goes by its position in the table."""

    roles: dict[str, int]
    features: dict[int, Any]  # their names
    cells: dict[int, Column]
    numbers: dict[int, Array]  # the values of those that hold numbers
    decimal: str | None
    people: dict[int, tuple[Any, pd.Series]]  # unused ones named for people: names and raw cells

    def of(self, role: str) -> Column:
        """The column with a role."""
        return self.cells[self.roles[role]]

    def numbers_of(self, role: str) -> Array:
        """Its values."""
        return self.numbers[self.roles[role]]


def pick_columns(
    table: Table,
    named: dict[str, Any],
    features: Any,
    categorical: Any,
    decimal: str | None,
    find_people: bool,
) -> Columns:
    """`named` has each role's column, or None. With `find_people`, unused columns that are named
    for people are read too. The other arguments are those of `read_log`."""
    roles = {role: min(select(table, name)) for role, name in named.items() if name is not None}
    inputs = _features(table, features, roles)
    picked = sorted({*roles.values(), *inputs})
    unused = set(range(len(table.names))).difference(picked) if find_people else ()
    raw = sorted(at for at in unused if naming(table.names[at]))
    if features is None:
        ask_for_features(table, roles, excused=raw)
    coded = {at for name in _names(categorical) for at in select(table, name, several=True)}
    if not coded <= set(inputs):
        raise InputError("categorical names a column that is not among the features")
    as_text = coded | {roles[role] for role in _LABELS if role in roles} - {roles.get("time")}
    frame, shown = table.read(picked, as_text, decimal, raw)

    def columns(frame: pd.DataFrame) -> dict[int, Column]:
        return {at: table.column(inputs.get(at, table.names[at]), frame[at]) for at in picked}

    cells = columns(frame)
    if (no_arm := cells[roles["arm"]].blank).any():
        cells = columns(frame := frame[~table.empty_rows(frame, no_arm)])
    if frame.empty:
        raise InputError("the log is empty: the table has no rows")

    hints = {roles[role]: "" for role in _AMOUNTS if role in roles}
    for at in (at for at in inputs if at not in coded and not cells[at].declared):
        if cells[at].mostly_numbers:
            hints[at] = f"; {AS_CATEGORIES}"
        else:
            cells[at].refuse_quantities()
    decimal = decimal or shown or decimal_mark([cells[at] for at in hints])
    numbers = {at: cells[at].numbers(decimal, hint) for at, hint in sorted(hints.items())}
    people = {at: (table.names[at], frame[at]) for at in raw}
    return Columns(roles, inputs, cells, numbers, decimal, people)


def ask_for_features(table: Table, roles: dict[str, int], excused: Collection[int]) -> None:
    """Where no features were given: refuse a table with a column that has no role nor excuse."""
    others = {at: n for at, n in enumerate(table.names) if at not in roles.values() and n != ""}
    if others.keys() - set(excused):
        raise InputError(
            "say which columns are features: those known before the choice, and no identifiers "
            f"or later outcomes. The candidates are {validate.listing(others.values(), 40)}"
        )


def _names(names: Any) -> list[Any]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _features(table: Table, features: Any, roles: dict[str, int]) -> dict[int, Any]:
    taken = [at for role, at in roles.items() if role not in _SHAREABLE]
    if len(set(taken)) < len(taken):
        raise InputError("one column cannot have two roles, unless one of them is time or unit")
    if features is None:
        return {}
    inputs: dict[int, Any] = {}
    for name in _names(features):
        for at, label in select(table, name, several=True).items():
            if at in taken and label == name:
                raise InputError(f"column {name!r} has another role, so it cannot be a feature")
            inputs |= {} if at in taken else {at: label}
    validate.problem_size(1, len(inputs))
    return inputs
