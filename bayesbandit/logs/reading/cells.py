"""Read a column's cells as numbers, labels or times, however they were typed."""

import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from bayesbandit import validate
from bayesbandit.validate import Array

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "?", "."]
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_GROUPING = " '’\u00a0\u202f"


@dataclass
class Column:
    """One column, with what a message needs to point at its rows."""

    name: Any
    cells: pd.Series
    row_word: str

    def refuse(self, bad: Any, problem: str) -> NoReturn:
        """Raise an error that names the rows marked in `bad`."""
        rows = self.cells.index[np.asarray(bad)]
        where = f"{self.row_word}{'s' * (len(rows) > 1)} {validate.listing(rows)}"
        raise ValueError(f"column {self.name!r}, {where}: {problem}")

    @cached_property
    def numeric(self) -> bool:
        """Whether the cells are already numbers or truth values."""
        return types.is_numeric_dtype(self.cells) or self.cells.isna().all()

    @cached_property
    def distinct(self) -> tuple[Array, pd.Series]:
        """Each row's position among the distinct texts, and those texts, stripped."""
        codes, values = pd.factorize(self.cells)
        text = pd.Series(values.astype("str"), dtype="str").str.strip().str.normalize("NFC")
        # Missing cells have the code -1, which this makes the empty text.
        return codes, pd.concat([text, pd.Series([""], dtype="str")], ignore_index=True)

    @cached_property
    def blank(self) -> Array:
        """Whether each cell is empty."""
        if self.numeric:
            return self.cells.isna().to_numpy()
        return (self.distinct[1] == "").to_numpy()[self.distinct[0]]

    @cached_property
    def readings(self) -> dict[str, tuple[Array, Array]]:
        """For each decimal mark: the distinct texts as numbers, and which are not numbers."""
        text = self.distinct[1].str.lower().str.replace("−", "-")
        missing, truth = text.isin(_MISSING).to_numpy(), text.map(_TRUTH).to_numpy(float)
        divisor = np.where(text.str.endswith("%"), 100, 1)
        text = text.str.replace(r"\s*[$€£¥]\s*|\s*%$", "", regex=True)
        text = text.str.replace(r"^\((.*)\)$", r"-\1", regex=True)  # as in accounts
        found = {}
        for mark, other in (".,", ",."):
            grouped = rf"[1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+"
            fits = text.str.fullmatch(
                rf"[+-]?(({grouped}|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
            )
            bare = text.where(fits).str.replace(f"[{other}{_GROUPING}]", "", regex=True)
            values = (
                bare.str.replace(mark, ".")
                .astype("float64[pyarrow]")
                .to_numpy(float, na_value=np.nan)
            )
            values = np.where(np.isnan(truth), values / divisor, truth)
            found[mark] = values, np.isnan(values) & ~missing
        return found

    @property
    def mostly_numbers(self) -> bool:
        """Whether this holds numbers, perhaps with some mistakes, and not categories."""
        declared = isinstance(self.cells.dtype, pd.CategoricalDtype) and self.row_word != "line"
        if self.numeric or declared:
            return self.numeric
        codes = self.distinct[0]
        return any(
            np.isfinite(v)[codes].sum() > bad[codes].sum() for v, bad in self.readings.values()
        )

    def numbers(self, decimal: str) -> Array:
        """Floats, with NaN for a missing cell."""
        if self.numeric:
            values = self.cells.to_numpy(float, na_value=np.nan)
        else:
            (codes, text), (values, bad) = self.distinct, self.readings[decimal]
            if bad.any():
                self.refuse(bad[codes], f"{text[bad].iloc[0]!r} is not a number")
            values = values[codes]
        if max(np.fmax.reduce(values), -np.fmin.reduce(values)) >= validate.MAX_MAGNITUDE:
            huge = np.abs(values) >= validate.MAX_MAGNITUDE
            self.refuse(huge, f"the value is infinite, or beyond {validate.MAX_MAGNITUDE:g}")
        return values

    def labels(self, case: str | None = None) -> tuple[Array, list[Any]]:
        """Each row's position among the sorted labels (-1 if empty), and those labels."""
        if self.numeric:
            codes, values = pd.factorize(self.cells, sort=True)
            whole = types.is_float_dtype(values) and (np.asarray(values) % 1 == 0).all()
            return codes, [int(v) for v in values] if whole else values.tolist()
        codes, text = self.distinct
        if case != "keep":
            counts = np.roll(np.bincount(codes + 1, minlength=len(text)), -1)
            ranked = text.iloc[np.argsort(-counts, kind="stable")]
            bare = (
                ranked.str.normalize("NFKC")
                .str.casefold()
                .str.replace(r"(.)\.$", r"\1", regex=True)
            )
            usual = ranked.groupby(bare).transform("first").sort_index()
            if case is None and (odd := (usual != text).to_numpy()).any():
                self.refuse(
                    odd[codes],
                    f"{text[odd].iloc[0]!r} differs from {usual[odd].iloc[0]!r} only in case or "
                    "form; set case to 'merge' or 'keep'",
                )
            text = usual
        values = text.where(text != "")
        # Text such as "007" stays text, as it may not mean 7.
        if (
            self.row_word == "line"
            and values.dropna().str.fullmatch(r"(0|-?[1-9]\d{0,17})(\.0)?").all()
        ):
            values = values.str.removesuffix(".0").astype("int64[pyarrow]")
        merged, found = pd.factorize(values, sort=True)
        return merged[codes], found.tolist()

    def times(self, dayfirst: bool | None) -> Array:
        """Numbers or datetimes that put the rows in order."""
        if self.blank.any():
            self.refuse(self.blank, "the time is missing")
        if self.numeric:
            return self.cells.to_numpy(np.int64 if types.is_integer_dtype(self.cells) else float)
        if types.is_datetime64_any_dtype(self.cells):
            return _naive(pd.to_datetime(self.cells, utc=True))
        codes, text = self.distinct[0], self.distinct[1].iloc[:-1]
        readings = [_dates(text, first) for first in (False, True) if dayfirst in (None, first)]
        whole = [dates for dates in readings if not np.isnat(dates).any()]
        if not whole:
            bad = np.isnat(min(readings, key=lambda dates: np.isnat(dates).sum()))
            self.refuse(bad[codes], f"{text[bad].iloc[0]!r} is not a time like the others")
        if (differ := whole[0] != whole[-1]).any():
            problem = f"{text[differ].iloc[0]!r} may start with the day or the month; set dayfirst"
            self.refuse(differ[codes], problem)
        return whole[0][codes]


def decimal_mark(columns: list[Column]) -> str:
    """The mark with which every column of numbers can be read."""
    typed = [column for column in columns if not column.numeric]
    if not typed:
        return "."
    faults = {mark: sum(c.readings[mark][1].sum() for c in typed) for mark in ".,"}
    if faults["."] != faults[","]:
        return min(faults, key=faults.__getitem__)
    if any(
        c.numeric and types.is_float_dtype(c.cells) and (c.cells * 1000 % 1 > 1e-6).any()
        for c in columns
    ):
        return "."
    for column in typed:
        point, comma = (column.readings[mark][0] for mark in ".,")
        if (differ := np.abs(point - comma) > 0).any():
            codes, text = column.distinct
            problem = (
                f"{text[differ].iloc[0]!r} depends on the decimal mark; set decimal to '.' or ','"
            )
            column.refuse(differ[codes], problem)
    return "."


def _dates(text: pd.Series, dayfirst: bool) -> Array:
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
    return dates.dt.tz_localize(None).to_numpy("datetime64[ns]")
