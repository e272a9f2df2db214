"""What the `evaluate` command prints: a table, or a record for each target."""

import math
from collections.abc import Iterator
from typing import Any

import xarray as xr

from bayesbandit.display import wrap

_SCALARS = (
    "value", "lower", "upper", "se", "supported", "reason", "caution", "estimators_agree", "ess",
    "unexplored", "judged_rounds", "first_exclusion", "rule",
)  # fmt: skip


def records(result: xr.Dataset) -> dict[str, dict[str, Any]]:
    """By target. With levels, each has `levels`, which has a record for each."""
    targets = {name: result.sel(target=name) for name in result.target.values.tolist()}
    if "level" not in result.dims:
        return {name: _record(each) for name, each in targets.items()}
    levels = result.level.values.tolist()
    return {
        name: {"levels": {level: _record(each.sel(level=level)) for level in levels}}
        for name, each in targets.items()
    }


def lines(result: xr.Dataset, baseline: str | None) -> Iterator[str]:
    """The table, the notes on its rows, and the assumptions."""
    rows: dict[str, dict[str, Any]] = {}
    for name, record in records(result).items():
        within = record.get("levels", {})
        rows |= {f"{name}, {result.by}: {k}": v for k, v in within.items()} or {name: record}
    width, looks = max(6, *map(len, rows)), "any time" if result.looks == "any" else "one look"
    less = f" less that of {baseline}" if baseline else ""
    yield f"Mean reward{less}, over {result.rounds:,} rounds:\n"
    heading = f"{100 * result.prob:g}% interval, {looks}"
    yield f"{'target':<{width}}{'value':>12}{heading:>26}{'ESS':>10}"
    for name, each in rows.items():
        row = f"   cannot say: {each['reason']}"
        if each["supported"]:
            interval = f"{each['lower']:.4g} to {each['upper']:.4g}"
            row = f"{each['value']:>12.4g}{interval:>26}{each['ess']:>10,.0f}"
        yield f"{name:<{width}}{row}"
    yield ""
    for name, each in rows.items():
        yield from (wrap(f"{name}: {note}") for note in _notes(each, bool(baseline)))
    yield wrap(f"Assumed: {result.assumptions}")


def _notes(record: dict[str, Any], difference: bool) -> Iterator[str]:
    if record["caution"]:
        yield record["caution"]
    if record.get("rule"):
        yield f"roughly, {record['rule']}"
    if difference and "first_exclusion" in record:
        first = record["first_exclusion"]
        yield f"first excluded 0 at round {first:,.0f}" if first else "has not excluded 0"


def _record(target: xr.Dataset) -> dict[str, Any]:
    def by_label(values: xr.DataArray) -> dict[str, Any]:
        return {str(label): _plain(value) for label, value in values.to_series().items()}

    record = {name: _plain(target[name].item()) for name in _SCALARS if name in target}
    record["estimates"] = by_label(target.estimate)
    record["largest_weights"] = [_plain(each) for each in target.largest_weight.values.tolist()]
    return record | ({"allocation": by_label(target.allocation)} if "allocation" in target else {})


def _plain(item: Any) -> Any:
    return None if isinstance(item, float) and not math.isfinite(item) else item
