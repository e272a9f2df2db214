"""Turn a user's table into a log."""

import fnmatch
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandit import validate
from bayesbandit.logs import design as encoding
from bayesbandit.logs.reading.cells import Column, decimal_mark
from bayesbandit.logs.reading.tables import Table, key, open_table
from bayesbandit.logs.schema import pack
from bayesbandit.records import to_json, to_record
from bayesbandit.validate import Array
from bayesbandit.world.rounds import INTERCEPT

MAX_VALUES = 10**9  # in y: 8 GB


def read_log(
    source: Any,
    arm: Any = "arm",
    reward: Any = "reward",
    features: Iterable[Any] | None = None,
    propensity: Any = None,
    *,
    time: Any = None,
    round: Any = None,
    chosen: Any = None,
    categorical: Iterable[Any] = (),
    intercept: bool = True,
    missing: str = "error",
    decimal: str | None = None,
    dayfirst: bool | None = None,
    case: str | None = None,
    sheet: str | None = None,
) -> xr.Dataset:
    """Read a log from a DataFrame, delimited text (compressed or not), Parquet or Excel.

    Column names match whatever their case. An empty reward is pending: such rounds go to the
    variables `pending_y` and `pending_action`, and are counted in the attribute `n_pending`.

    Parameters
    ----------
    arm, reward, propensity
        The columns of the played arm, its reward, and the probability that it had.
    features
        The columns known before the choice; "name*" matches several, and [] means none. If this is
        left out, the error lists the candidates. Text becomes indicators such as "city=Oslo".
    time
        A column to order the rounds by. By default they keep the table's order.
    round, chosen
        For a table with a row for each round and arm: the column that identifies the round, and
        the one that marks the played row. Without `chosen`, that is the row with a reward.
    categorical
        Features whose numbers are only codes.
    intercept
        Whether to add a first feature that is always 1.
    missing
        For an empty feature: "error"; "drop" the round, counting it in `n_dropped`; or "impute"
        the median and add an indicator.
    decimal, dayfirst, case, sheet
        Needed only when an error says that the table is ambiguous: the decimal mark, "." or ",";
        whether 01/02 is in February; whether to "merge" or "keep" labels that differ in case; and
        the workbook's sheet.
    """
    validate.one_of("missing", missing, ("error", "drop", "impute"))
    for name, value, options in (("decimal", decimal, ".,"), ("case", case, ("merge", "keep"))):
        if value is not None:
            validate.one_of(name, value, options)
    if chosen is not None and round is None:
        raise ValueError("chosen marks one of a round's rows, so it needs round")
    table = open_table(source, [arm, reward], sheet)
    given = {"arm": arm, "reward": reward, "propensity": propensity, "time": time}
    given |= {"round": round, "chosen": chosen}
    roles = {role: _find(table, name)[0][0] for role, name in given.items() if name is not None}
    inputs = _pick_features(table, features, roles)
    coded = {at for name in _names(categorical) for at, _ in _find(table, name, several=True)}
    if not coded <= set(inputs):
        raise ValueError("categorical names a column that is not among the features")
    columns, numbers = _read(table, roles, inputs, coded, decimal)

    arms = columns[roles["arm"]]
    action, labels = arms.labels(case)
    if (action < 0).any():
        arms.refuse(action < 0, "the arm is missing")
    if (
        re.fullmatch(r"(grand )?totals?|sum", key(labels[action[-1]]))
        and (action == action[-1]).sum() == 1
    ):
        arms.refuse(action == action[-1], "this looks like a row of totals; remove it")
    validate.problem_size(len(labels), 1)
    group, played = _rounds(columns, numbers, roles, action, len(labels))

    gaps = {at: np.isnan(numbers[at]) if at in numbers else columns[at].blank for at in inputs}
    spoiled = np.zeros(len(played), bool)
    for at, gap in gaps.items():
        if missing == "error" and gap.any():
            columns[at].refuse(gap, "the value is missing; set missing to 'drop' or 'impute'")
        if missing == "drop":
            spoiled[group[gap]] = True
    extras = {}
    if "time" in roles:
        extras["timestamp"] = columns[roles["time"]].times(dayfirst)[played]
    if "propensity" in roles:
        extras["propensity"] = chance = numbers[roles["propensity"]][played]
        if (bad := ~((chance > 0) & (chance <= 1))).any():
            problem = "a propensity must be above 0 and at most 1"
            columns[roles["propensity"]].refuse(
                np.isin(np.arange(len(group)), played[bad]), problem
            )
    order: Any = slice(None)  # which spares copying the columns, in the usual case
    if "time" in roles or spoiled.any():
        order = np.argsort(extras.get("timestamp", np.zeros(len(played))), kind="stable")
        order = order[~spoiled[order]]
    played = played[order]
    rewards = numbers[roles["reward"]][played]
    if np.isnan(rewards).all():
        raise ValueError("the log is empty: no round has a reward and all of its features")

    kept, shape = order, [len(played)]
    if long := "round" in roles:
        place = np.full(len(spoiled), -1)
        place[order] = np.arange(len(played))
        kept, shape = np.flatnonzero(place[group] >= 0), [len(played), len(labels)]
    y, names, recipe = _encode(columns, numbers, inputs, kept, intercept, case, shape, len(labels))
    variables: dict[str, Any] = {name: (("time",), v[order]) for name, v in extras.items()}
    if long:
        rows, y, available = y, np.zeros((*shape, len(names))), np.zeros(shape, bool)
        y[place[group[kept]], action[kept]], available[place[group[kept]], action[kept]] = (
            rows,
            True,
        )
        variables |= {} if available.all() else {"available": (("time", "arm"), available)}
    log = pack(y, action[played], rewards, labels, names, np.arange(len(played)) + 1, **variables)
    return log.assign_attrs(n_dropped=int(spoiled.sum()), inputs=to_json(to_record(recipe)))


def _names(names: Any) -> list[Any]:
    return [names] if isinstance(names, str) else list(names)


def _find(table: Table, name: Any, several: bool = False) -> list[tuple[int, Any]]:
    """The positions that `name` picks, each with the name that it goes by from now on."""
    found = [i for i, have in enumerate(table.names) if have == name]
    found = found or [i for i, have in enumerate(table.names) if key(have) == key(name)]
    if len(found) > 1:
        raise ValueError(f"{len(found)} columns are called {name!r}")
    if found:
        return [(found[0], name)]
    pattern = key(name).replace("[", "[[]")
    matches = [
        (i, have) for i, have in enumerate(table.names) if fnmatch.fnmatch(key(have), pattern)
    ]
    if not (several and matches):
        raise ValueError(
            f"there is no column {name!r}; the columns are {validate.listing(table.names, 20)}"
        )
    return matches


def _pick_features(table: Table, features: Any, roles: dict[str, int]) -> dict[int, Any]:
    taken = [at for role, at in roles.items() if role != "time"]
    if len(set(taken)) < len(taken):
        raise ValueError("one column cannot have two roles, unless one of them is time")
    if features is None:
        others = [n for i, n in enumerate(table.names) if i not in roles.values() and n != ""]
        if others:
            raise ValueError(
                "say which columns are features: those known before the choice, and no identifiers "
                f"or later outcomes. The candidates are {validate.listing(others, 40)}"
            )
        return {}
    inputs: dict[int, Any] = {}
    for name in _names(features):
        for at, label in _find(table, name, several=True):
            if at in taken and label == name:
                raise ValueError(f"column {name!r} has another role, so it cannot be a feature")
            inputs |= {} if at in taken else {at: label}
    validate.problem_size(1, len(inputs))
    return inputs


def _read(
    table: Table,
    roles: dict[str, int],
    inputs: dict[int, Any],
    coded: set[int],
    decimal: str | None,
) -> tuple[dict[int, Column], dict[int, Array]]:
    """The columns, without the empty rows, and the values of those that hold numbers."""
    picked = sorted({*roles.values(), *inputs})
    as_text = (
        coded
        | {roles["arm"]}
        | ({roles["round"]} - {roles.get("time")} if "round" in roles else set())
    )
    amounts = {roles[role] for role in ("reward", "propensity", "chosen") if role in roles}
    if decimal == ",":  # The parser would take 1.234 for a fraction.
        as_text |= amounts | set(inputs)
    frame = table.read(picked, as_text)

    def wrap(rows: pd.DataFrame) -> dict[int, Column]:
        return {
            at: Column(inputs.get(at, table.names[at]), rows[at], table.row_word) for at in picked
        }

    columns = wrap(frame)
    if columns[roles["arm"]].blank.any():
        frame = frame[~np.logical_and.reduce([column.blank for column in columns.values()])]
        columns = wrap(frame)
    if frame.empty:
        raise ValueError("the log is empty: the table has no rows")
    amounts |= {at for at in inputs if at not in coded and columns[at].mostly_numbers}
    mark = decimal or decimal_mark([columns[at] for at in amounts])
    if mark == "," and decimal is None:
        return _read(table, roles, inputs, coded, mark)
    return columns, {at: columns[at].numbers(mark) for at in sorted(amounts)}


def _rounds(
    columns: dict[int, Column],
    numbers: dict[int, Array],
    roles: dict[str, int],
    action: Array,
    arms: int,
) -> tuple[Array, Array]:
    """Each row's round, and each round's played row."""
    if "round" not in roles:
        return np.arange(len(action)), np.arange(len(action))
    column = columns[roles["round"]]
    if column.blank.any():
        column.refuse(column.blank, "the round is missing")
    group = pd.factorize(column.labels("keep")[0])[0]
    if (twice := pd.Index(group * arms + action).duplicated()).any():
        column.refuse(twice, "the round lists an arm twice")
    if "chosen" in roles:
        marked = np.nan_to_num(numbers[roles["chosen"]]) != 0
    else:
        marked = ~np.isnan(numbers[roles["reward"]])
    if (bad := np.bincount(group, marked) != 1).any():
        how = (
            "marked as chosen"
            if "chosen" in roles
            else "with a reward, or else a column for chosen"
        )
        column.refuse(bad[group], f"a round needs exactly one row {how}")
    return group, np.flatnonzero(marked)[np.argsort(group[marked])]


def _encode(
    columns: dict[int, Column],
    numbers: dict[int, Array],
    inputs: dict[int, Any],
    kept: Array | slice,
    intercept: bool,
    case: str | None,
    shape: list[int],
    arms: int,
) -> tuple[Array, list[str], list[encoding.Input]]:
    """The features of the `kept` rows, their names, and how they were made."""
    parts = []
    for at, name in inputs.items():
        if at not in numbers:
            codes, levels = columns[at].labels(case)
            parts.append(encoding.from_categories(columns[at], codes[kept], levels, intercept))
        elif not (intercept and name == INTERCEPT and (numbers[at] == 1).all()):
            parts.append(encoding.from_numbers(columns[at], numbers[at], kept))
    names = [INTERCEPT] * intercept + [str(name) for one, _ in parts for name in one.features]
    validate.problem_size(arms, len(validate.labels("features", names)))
    if np.prod(shape, dtype=float) * len(names) > MAX_VALUES:
        raise ValueError(f"the features would have more than the limit of {MAX_VALUES:,} values")
    count = shape[0] if isinstance(kept, slice) else len(kept)
    y, size = np.empty((count, len(names))), max(2**15 // len(names), 256)
    for start in range(0, count, size):  # Columns become rows a cache-sized piece at a time.
        rows = slice(start, start + size)
        piece = [np.ones((int(intercept), len(y[rows])))]
        for one, values in parts:
            indicators = one.levels is not None
            piece.append(
                values[rows] == np.c_[: len(one.features)] if indicators else values[:, rows]
            )
        y[rows] = np.concatenate(piece).T
    return y, names, [one for one, _ in parts]
