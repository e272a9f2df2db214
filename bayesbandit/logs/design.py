"""How a user's columns become features. A log records this, so that an agent can do the same."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesbandit import validate
from bayesbandit.logs.reading.cells import Column
from bayesbandit.records import recordable
from bayesbandit.validate import Array

MAX_CATEGORIES = 200
MISSING = "(missing)"


@recordable
@dataclass(frozen=True)
class Input:
    """One column. It is a number unless it has `levels`."""

    name: str
    levels: list[Any] | None = None  # each gets an indicator
    baseline: Any = None  # the level that the intercept stands for
    fill: float | None = None  # stands in for a missing number, which then has an indicator too

    @property
    def features(self) -> list[Any]:
        """The names of the features that it makes."""
        if self.levels is not None:
            return [f"{self.name}={level}" for level in self.levels]
        return [self.name] if self.fill is None else [self.name, f"{self.name}={MISSING}"]

    def encode(self, value: Any) -> list[float]:
        """The features of one value."""
        absent = value is None or value is pd.NA or value != value
        if self.levels is None:
            if self.fill is None:
                return [np.nan if absent else value]
            return [self.fill, 1.0] if absent else [value, 0.0]
        known = [*self.levels, self.baseline]
        value = MISSING if absent else value if value in known else str(value).strip()
        if value not in known:
            listed = validate.listing(level for level in known if level is not None)
            raise ValueError(
                f"{self.name!r} is {value!r}, which is not one of its levels: {listed}"
            )
        return [float(value == level) for level in self.levels]


def encode_row(inputs: list[Input], row: Mapping[Any, Any]) -> list[float]:
    """The features of one observation. Entries that are not inputs are ignored."""
    try:
        return [feature for one in inputs for feature in one.encode(row[one.name])]
    except KeyError as error:
        raise ValueError(f"the observation has no {error.args[0]!r}") from None


def from_numbers(column: Column, values: Array, kept: Array | slice) -> tuple[Input, Array]:
    """The input for a column of numbers, and its features as rows, with gaps filled."""
    values = values[kept]
    if not (gaps := np.isnan(values)).any():
        return Input(str(column.name)), values[None]
    if gaps.all():
        raise ValueError(f"column {column.name!r} has no values")
    fill = float(np.median(values[~gaps]))
    return Input(str(column.name), fill=fill), np.array([np.where(gaps, fill, values), gaps])


def from_categories(
    column: Column, codes: Array, levels: list[Any], intercept: bool
) -> tuple[Input, Array]:
    """The input for a column of categories, and each row's position among its indicators, or -1."""
    if types.is_datetime64_any_dtype(column.cells):
        raise ValueError(
            f"column {column.name!r} holds times: derive a number or a category from it"
        )
    counts = np.bincount(codes % (len(levels) + 1), minlength=len(levels) + 1)
    if (count := np.count_nonzero(counts)) > MAX_CATEGORIES:
        raise ValueError(
            f"column {column.name!r} has {count:,} categories, more than the limit of "
            f"{MAX_CATEGORIES}; is it an identifier?"
        )
    levels, shown, baseline = [*levels, MISSING], counts > 0, None
    if intercept:  # The commonest level is the best-measured one to compare the others with.
        shown[counts.argmax()], baseline = False, levels[counts.argmax()]
    position = np.where(shown, shown.cumsum() - 1, -1)
    return Input(str(column.name), [levels[i] for i in np.flatnonzero(shown)], baseline), position[
        codes
    ]
