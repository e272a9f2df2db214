"""A table with a header, whatever it came from."""

import fnmatch
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np
import pandas as pd

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.logs.reading.cells import TYPED, Column, Origin
from bayesbandit.validate import Array

MAX_TITLE_LINES = 50

type Raw = Collection[
    int
]  # the positions of columns whose cells are wanted just as they are stored


class Cells(NamedTuple):
    """Some of a table's columns, named by position. The index labels the rows for messages."""

    frame: pd.DataFrame
    decimal: str | None = None  # the decimal mark, if a parser has already had to settle it


class Read(Protocol):
    """How a table gives its columns."""

    def __call__(
        self, picked: list[int], as_text: set[int], decimal: str | None, raw: Raw = ()
    ) -> Cells:
        """The `picked` ones, then the `raw` ones, which are neither converted nor refused.

        A text file's columns in `as_text` are not converted to numbers.
        """


class Table(NamedTuple):
    """The columns' names, and the means to read them."""

    names: list[Any]
    read: Read
    origin: Origin = TYPED

    def column(self, name: Any, cells: pd.Series) -> Column:
        """One of the columns that `read` gave."""
        return Column(name, cells, self.origin)

    def empty_rows(self, frame: pd.DataFrame, candidates: Array) -> Array:
        """A row is empty only if all of the named columns are, whether in `frame` or not."""
        empty = candidates.copy()
        others = [at for at, name in enumerate(self.names) if at not in frame and name != ""]
        for part in [frame, *([self.read(others, set(others), ".").frame] if others else [])]:
            rows = part[empty].astype(object).map(str, na_action="ignore")
            empty[empty] = np.all([self.column(at, rows[at]).blank for at in rows], axis=0)
        return empty

    def without_empty_rows(self) -> "Table":
        """For a file, in which they are only layout."""

        def read(picked: list[int], as_text: set[int], decimal: str | None, raw: Raw = ()) -> Cells:
            frame, decimal = self.read(picked, as_text, decimal, raw)
            if (blank := self.column(picked[0], frame[picked[0]]).blank).any():
                frame = frame[~self.empty_rows(frame, blank)]
            return Cells(frame, decimal)

        return self._replace(read=read)


def from_frame(frame: pd.DataFrame, names: Sequence[Any] | None = None) -> Table:
    """A table whose cells already have types."""

    def read(picked: list[int], as_text: set[int], decimal: str | None, raw: Raw = ()) -> Cells:
        cells = frame.iloc[:, picked].set_axis(picked, axis=1).infer_objects()
        for at in raw:
            cells[at] = frame.iloc[:, at]
        return Cells(cells)

    return Table(list(frame.columns if names is None else names), read)


def key(name: Any) -> str:
    """A column's name without the differences that typing brings: case, spaces and underscores."""
    return re.sub(r"[\s_]+", " ", str(name).casefold()).strip()


def find(names: Sequence[Any], name: Any) -> int | None:
    """Where `name` stands among `names`: as it is, or else as typed another way."""
    matches = [at for at, have in enumerate(names) if have == name]
    matches = matches or [at for at, have in enumerate(names) if key(have) == key(name)]
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns are called {name!r}")
    return matches[0] if matches else None


def select(table: Table, name: Any, several: bool = False) -> dict[int, Any]:
    """The positions that `name` picks, each with the name that it goes by from now on."""
    if (at := find(table.names, name)) is not None:
        return {at: name}
    pattern = key(name).replace("[", "[[]")
    matches = {at: n for at, n in enumerate(table.names) if fnmatch.fnmatch(key(n), pattern)}
    if not (several and matches):
        listed = validate.listing(table.names, 20)
        raise InputError(f"there is no column {name!r}; the columns are {listed}")
    return matches


def refuse_late_header(where: str) -> NoReturn:
    """For a header that has been found, but too far down."""
    raise InputError(
        f"the header is in {where}, past the limit of {MAX_TITLE_LINES}: remove what is above it"
    )
