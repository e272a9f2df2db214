"""A sheet of an Excel or OpenDocument workbook, as a table."""

import datetime
import io
import re
import zipfile
from typing import Any
from xml.etree import ElementTree

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, CellError

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.logs.reading.table import (
    MAX_TITLE_LINES,
    Cells,
    Raw,
    Table,
    from_frame,
    key,
    refuse_late_header,
)


def open_workbook(data: bytes, wanted: set[str], sheet: str | None) -> Table:
    """The named sheet, or else the one whose header has the `wanted` names."""
    sheets = _sheets(data, sheet)
    headers = {name: _header(cells.head(MAX_TITLE_LINES), wanted) for name, cells in sheets.items()}
    logs = [name for name, header in headers.items() if header is not None]
    if len(logs) > 1:
        raise InputError(
            f"the sheets {validate.listing(logs)} all look like logs: pick one with sheet"
        )
    name = next(iter(logs or sheets))
    cells = sheets[name].set_axis(sheets[name].index + 1)
    if cells.empty:
        raise InputError(f"the log is empty: sheet {name!r} has no rows")
    if (header := headers[name]) is None:
        if (late := _header(cells.head(100 * MAX_TITLE_LINES), wanted)) is not None:
            refuse_late_header(f"row {late + 1:,}")
        # The fullest row lets the error list the columns that there are.
        header = cells.head(MAX_TITLE_LINES).notna().sum(axis=1).argmax()
    names = [str(cell).strip() for cell in cells.iloc[header].fillna("")]
    table, formulas = from_frame(cells.iloc[header + 1 :], names), _uncomputed(data, name)

    def read(picked: list[int], as_text: set[int], decimal: str | None, raw: Raw = ()) -> Cells:
        frame = table.read(picked, as_text, decimal, raw).frame
        for letters, row in formulas:
            column = sum((ord(c) - ord("A") + 1) * 26**i for i, c in enumerate(letters[::-1])) - 1
            if column in picked and row > header + 1:
                raise InputError(
                    f"cell {letters}{row} holds a formula with no stored value; open the workbook "
                    "in a spreadsheet program, and save it"
                )
            if column in raw and row in frame.index:
                frame.loc[row, column] = None  # Some programs store a 0 in its place.
        return Cells(frame)

    return Table(names, read)


def _header(cells: pd.DataFrame, wanted: set[str]) -> int | None:
    rows = enumerate(cells.to_numpy())
    return next((at for at, row in rows if wanted <= set(map(key, row))), None)


def _sheets(data: bytes, sheet: str | None) -> dict[str, pd.DataFrame]:
    """Through pandas, a cell such as #DIV/0! would pass for an empty one."""
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
            if sheet not in (None, *book.sheet_names):
                listed = validate.listing(book.sheet_names)
                raise InputError(f"there is no sheet {sheet!r}; the sheets are {listed}")
            sheets = {}
            for name in book.sheet_names if sheet is None else [sheet]:
                page = book.get_sheet_by_name(name, load_merged_cells=False)
                rows = page.to_python(skip_empty_area=False, preserve_errors=True)
                sheets[name] = pd.DataFrame([list(map(_cell, row)) for row in rows], dtype=object)
            return sheets
    except CalamineError as error:
        raise InputError(f"the file cannot be read as a workbook: {error}") from None


def _cell(value: Any) -> Any:
    if type(value) is float:  # A workbook has no whole numbers, but labels and codes should be.
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    if isinstance(value, datetime.date):
        return pd.Timestamp(value)
    return value.value if isinstance(value, CellError) else None if value == "" else value


def _uncomputed(data: bytes, sheet: str) -> list[tuple[str, int]]:
    """The column letters and rows of the formulas that a program wrote and nothing has computed.

    Calamine gives them as empty, so this looks in the sheet's XML (ECMA-376, part 1, 18.3.1.4).
    """
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return []
    archive = zipfile.ZipFile(io.BytesIO(data))
    if "xl/workbook.xml" not in archive.namelist():
        return []
    book, links = (
        ElementTree.fromstring(archive.read(f"xl/{part}"))
        for part in ("workbook.xml", "_rels/workbook.xml.rels")
    )
    entry = next(entry for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet)
    link = next(value for name, value in entry.items() if name.endswith("}id"))
    target = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
    page = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if not re.search(rb"[<:]f[ >]", page):
        return []
    stored = {
        cell.get("r", ""): cell.findtext("{*}v") or ("text" if cell.get("t") == "str" else None)
        for cell in ElementTree.fromstring(page).iterfind(".//{*}c[{*}f]")
    }
    # XlsxWriter stores 0 for every formula, and asks the next program to compute them.
    zeros = set(stored.values()) == {"0"} and book.find("{*}calcPr[@fullCalcOnLoad]") is not None
    places = (re.fullmatch(r"([A-Z]+)(\d+)", at) for at, v in stored.items() if zeros or v is None)
    return [(place[1], int(place[2])) for place in places if place]
