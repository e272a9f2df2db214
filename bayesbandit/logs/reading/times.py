"""Dates and times as people type them."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from bayesbandit.logs.reading.cells import SAMPLE, Column, decimal_mark
from bayesbandit.validate import Array


def times(column: Column, dayfirst: bool | None, decimal: str | None) -> Array:
    """Numbers, durations or datetimes in UTC, which put the rows in order."""
    cells = column.cells
    if column.blank.any():
        column.refuse(column.blank, "the time is missing")
    if types.is_integer_dtype(cells) or types.is_timedelta64_dtype(cells):
        return cells.to_numpy(np.int64 if column.numeric else None)
    if types.is_datetime64_any_dtype(cells):
        return _naive(pd.to_datetime(cells, utc=True))
    if replace(column, cells=cells.head(SAMPLE)).mostly_numbers:
        values = column.numbers(decimal or decimal_mark([column]))
        if np.isnan(values).any():
            column.refuse(np.isnan(values), "the time is missing")
        return values
    codes, text = column.distinct[0], column.distinct[1].iloc[:-1]
    readings = [_dates(text, first) for first in (False, True) if dayfirst in (None, first)]
    whole = [dates for dates in readings if not np.isnat(dates).any()]
    if not whole:
        bad = np.isnat(min(readings, key=lambda dates: np.isnat(dates).sum()))
        column.refuse(bad[codes], f"{text[bad].iloc[0]!r} is not a time like the others")
    if (differ := whole[0] != whole[-1]).any():
        problem = f"{text[differ].iloc[0]!r} may start with the day or the month; set dayfirst"
        column.refuse(differ[codes], problem)
    return whole[0][codes]


def _dates(text: pd.Series, dayfirst: bool) -> Array:
    if text.str.match(r"(0|1[0-6]|2[2-9]|[3-9])\d{2,3}-").any():  # a year that nanoseconds lack
        text = text.str.replace(r"(\.\d{6})\d+", r"\1", regex=True)
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    dayfirst &= not re.match(r"\d{4}", text.iloc[0])
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about dayfirst
        for form in (guess_datetime_format(text.iloc[0], dayfirst=dayfirst), "mixed"):
            if form and dates.isna().any():
                dates = pd.to_datetime(
                    text, format=form, dayfirst=dayfirst, utc=True, errors="coerce"
                )
                # Reading cell by cell would take 01/02 one way and 13/02 the other.
                if re.match(r"%[dm].%[dm]", form):
                    break
    return _naive(dates)


def _naive(dates: pd.Series) -> Array:
    """In microseconds unless more are given, as nanoseconds reach only from 1678 to 2262."""
    dates = dates.dt.tz_localize(None)
    return dates.to_numpy("datetime64[ns]" if dates.dt.nanosecond.any() else "datetime64[us]")
