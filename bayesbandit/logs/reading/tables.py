"""Open a file or DataFrame as a table with a header, whatever its format."""

import csv
import datetime
import mmap
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from charset_normalizer import from_bytes
from clevercsv import Sniffer
from python_calamine import CalamineError, CalamineWorkbook, CellError

from bayesbandit import validate

MAX_BYTES = 4 * 2**30  # of text, once decompressed
MAX_TITLE_LINES = 50
_LABELS = pa.dictionary(pa.int32(), pa.string())
_HEAD = 2**20  # bytes in which the header must lie


class Table(NamedTuple):
    """`read(positions, as_text)` gives those columns, named by position and indexed by the row
    labels that a message should use. Columns in `as_text` are not converted from a text file."""

    names: list[Any]
    read: Callable[[list[int], set[int]], pd.DataFrame]
    row_word: str = "row"


def key(name: Any) -> str:
    """A column's name without the differences that typing brings: case, spaces and underscores."""
    return re.sub(r"[\s_]+", " ", str(name).casefold()).strip()


def open_table(source: Any, required: Sequence[Any], sheet: str | None) -> Table:
    """The header is the first row that has all the `required` names."""
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, list(source.columns))
    path = existing_file(source)
    suffix, wanted = path.suffix.lower(), {key(name) for name in required}
    if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        return _from_workbook(path, wanted, sheet)
    if sheet is not None:
        raise ValueError(f"{path.name} is not a workbook, so it has no sheet {sheet!r}")
    return _from_parquet(path) if suffix in (".parquet", ".pq") else _from_text(path, wanted)


def existing_file(source: Any) -> Path:
    """The given path, if a file is there."""
    if not isinstance(source, str | Path) and not hasattr(source, "__fspath__"):
        raise TypeError(f"expected a path or a DataFrame, not {type(source).__name__}")
    if not (path := Path(source).expanduser()).is_file():
        raise FileNotFoundError(f"there is no file {str(source)!r}")
    return path


def _from_frame(frame: pd.DataFrame, names: list[Any]) -> Table:
    return Table(
        names, lambda picked, _: frame.iloc[:, picked].set_axis(picked, axis=1).infer_objects()
    )


def _from_parquet(path: Path) -> Table:
    names = pyarrow.parquet.read_schema(path).names

    def read(picked: list[int], as_text: set[int]) -> pd.DataFrame:
        found = pyarrow.parquet.read_table(path, columns=[names[i] for i in picked])
        frame = found.to_pandas(ignore_metadata=True).set_axis(picked, axis=1)
        return frame.set_axis(frame.index + 1)

    return Table(names, read)


def _from_workbook(path: Path, wanted: set[str], sheet: str | None) -> Table:
    try:
        with CalamineWorkbook.from_path(path) as book:
            if sheet not in (None, *book.sheet_names):
                listed = validate.listing(book.sheet_names)
                raise ValueError(f"there is no sheet {sheet!r}; the sheets are {listed}")
            # Through pandas, a cell such as #DIV/0! would pass for an empty one.
            sheets = {
                name: pd.DataFrame(
                    [list(map(_cell, row)) for row in _rows(book, name)], dtype=object
                )
                for name in (book.sheet_names if sheet is None else [sheet])
            }
    except CalamineError as error:
        raise ValueError(f"{path.name} cannot be read as a workbook: {error}") from None
    headers = {}
    for name, cells in sheets.items():
        top = cells.head(MAX_TITLE_LINES).to_numpy()
        if rows := [i for i, row in enumerate(top) if wanted <= set(map(key, row))]:
            headers[name] = rows[0]
    if len(headers) > 1:
        raise ValueError(
            f"the sheets {validate.listing(headers)} all look like logs: pick one with sheet"
        )
    name = next(iter(headers or sheets))
    cells = sheets[name].set_axis(sheets[name].index + 1)
    if cells.empty:
        raise ValueError(f"the log is empty: sheet {name!r} has no rows")
    # Failing that, the fullest row lets the error list the columns that there are.
    header = headers.get(name, cells.head(MAX_TITLE_LINES).notna().sum(axis=1).argmax())
    return _from_frame(
        cells.iloc[header + 1 :], [str(n).strip() for n in cells.iloc[header].fillna("")]
    )


def _rows(book: CalamineWorkbook, name: str) -> list[list[Any]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    return sheet.to_python(skip_empty_area=False, preserve_errors=True)


def _cell(value: Any) -> Any:
    if type(value) is float:  # A workbook has no whole numbers, but labels and codes should be.
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    if isinstance(value, datetime.date):
        return pd.Timestamp(value)
    return value.value if isinstance(value, CellError) else None if value == "" else value


def utf8(path: Path) -> Any:
    """The file's text, as bytes or as a memory map of them."""
    data: Any = bytearray()
    with pa.input_stream(path) as stream:  # decompresses .gz, .bz2 and .zst
        if stream.seekable() and stream.size():
            with path.open("rb") as file:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        else:
            while len(data) <= MAX_BYTES and (chunk := stream.read(2**24)):
                data += chunk
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path.name} is past the limit of {MAX_BYTES // 2**30} GB of text")
    if np.frombuffer(data, np.uint8).max(initial=0) < 128:  # Copying would double the time.
        return data
    if (decoded := from_bytes(bytes(data)).best()) is None:
        raise ValueError(f"{path.name} is not text; Parquet and Excel files need their suffix")
    return str(decoded).encode()


def _from_text(path: Path, wanted: set[str]) -> Table:
    data = utf8(path)
    lines = data[:_HEAD].splitlines(keepends=True)[: MAX_TITLE_LINES + 30]
    header, delimiter, names = _header([line.decode(errors="ignore") for line in lines], wanted)
    body = pa.py_buffer(data)[sum(map(len, lines[: header + 1])) :]

    def read(picked: list[int], as_text: set[int]) -> pd.DataFrame:
        if not body.size:
            return pd.DataFrame(columns=picked)
        ragged: list[Any] = []

        def uneven(row: Any) -> str:
            if row.text.strip(delimiter + " \t"):
                ragged.append(row)
            return "error" if ragged else "skip"

        try:
            found = pyarrow.csv.read_csv(
                body,
                pyarrow.csv.ReadOptions(column_names=list(map(str, range(len(names))))),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter,
                    newlines_in_values=data.find(b'"', 0) >= 0,
                    ignore_empty_lines=False,  # so that rows keep their line numbers
                    invalid_row_handler=uneven,
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=list(map(str, picked)),
                    column_types={str(i): _LABELS for i in as_text},
                    null_values=["", "NA"],
                ),
            )
        except pa.ArrowInvalid:
            if not ragged:
                raise
            raise ValueError(
                f"a line has {ragged[0].actual_columns} fields, but the header has {len(names)}: "
                f"{ragged[0].text[:100]!r}"
            ) from None
        frame = found.to_pandas(split_blocks=True).set_axis(picked, axis=1)
        return frame.set_axis(frame.index + header + 2)

    return Table(names, read, "line")


def _header(lines: list[str], wanted: set[str]) -> tuple[int, str, list[str]]:
    """The header's position, the delimiter, and the columns' names."""

    def split(first: int) -> tuple[int, str, list[str], list[str]]:
        sample = [line for line in lines[first : first + 30] if line.strip()]
        delimiters = [d for d in ",;\t|" if d in sample[0]] or [" "]
        dialect = Sniffer().sniff("".join(sample), delimiters) if len(delimiters) > 1 else None
        delimiter = dialect.delimiter if dialect and dialect.delimiter else delimiters[0]
        rows = csv.reader(sample, delimiter=delimiter, skipinitialspace=delimiter != " ")
        return first, delimiter, [name.strip() for name in next(rows)], next(rows, [])

    filled = [i for i, line in enumerate(lines[:MAX_TITLE_LINES]) if line.strip()]
    if not filled:
        raise ValueError("the log is empty: the file has no header")
    likely = [i for i in filled if all(name in key(lines[i]) for name in wanted)]
    # A title can hold the same words, but then its fields do not match the next line's.
    ranked = max(
        map(split, likely or filled[:10]),
        key=lambda o: (wanted <= set(map(key, o[2])), len(o[2]) == len(o[3]) > 1, o[1] != " "),
    )
    return ranked[:3]
