"""Delimited text: find its header and delimiter, and parse its rows with Arrow."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bayesbandit.errors import InputError
from bayesbandit.logs.reading import numbers, quotes
from bayesbandit.logs.reading.cells import Origin
from bayesbandit.logs.reading.table import (
    MAX_TITLE_LINES,
    Cells,
    Raw,
    Table,
    key,
    refuse_late_header,
)
from bayesbandit.validate import Array

DELIMITERS = ",;\t| "
HEAD = 2**20  # bytes in which the header must lie
BLOCK, MAX_ROW = 2**21, 2**26  # bytes that Arrow parses at a time: usually, and for very long rows
SAMPLE = 100  # rows in which the decimal mark is first looked for
_LABELS = pa.dictionary(pa.int32(), pa.string())


class Header(NamedTuple):
    """A row that may be the header."""

    names: list[str]
    delimiter: str
    end: int  # where the rows start


def open_delimited(data: Any, wanted: set[str]) -> Table:
    """The table in UTF-8 `data`, whose header has the `wanted` names."""
    header = _header(bytes(data[:HEAD]), wanted)
    later_lines = (line for name in header.names for line in name.splitlines()[1:])
    if any(0 < len(header.names) - 1 <= line.count(header.delimiter) for line in later_lines):
        raise InputError(f"the header {quotes.OPEN_QUOTE}")
    spans = list(quotes.unusual_cells(data, header.end, header.delimiter, len(header.names)))
    body = _Body(data, header, spans)
    return Table(header.names, body.read, Origin(header.delimiter, body.lines))


def _header(head: bytes, wanted: set[str]) -> Header:
    if b"\0" in head[:64]:
        raise InputError("the file is not UTF-8 text; if it is UTF-16, set encoding='utf-16-le'")
    first = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
    starts = [
        first,
        *(end.end() for end in islice(quotes.LINE_END.finditer(head), MAX_TITLE_LINES - 1)),
    ]
    ranked: dict[tuple[str, ...], tuple[tuple[bool, ...], Header]] = {}
    for start in starts:
        for delimiter in DELIMITERS:
            names, end = quotes.record(head, start, delimiter)
            if not any(names):
                continue
            # A title can hold the same words, but then what follows is no row of its table.
            below = next(_records(head, end, delimiter), names)
            fits = len(below) > 1 and (len(below) == len(names) or any(map(quotes.numeric, below)))
            rank = wanted <= set(map(key, names)), fits, delimiter != " "
            ranked.setdefault(tuple(names), (rank, Header(names, delimiter, end)))
            if all(rank):
                return ranked[tuple(names)][1]
    best, header = max(ranked.values(), key=lambda pair: pair[0], default=((False,), None))
    for number, line in enumerate([] if best[0] else head.splitlines(), 1):
        fields = re.split(f"[{DELIMITERS[:-1]}]", line.decode(errors="replace").replace('"', ""))
        if wanted <= set(map(key, fields)):
            refuse_late_header(f"line {number:,}")
    if header is None:
        raise InputError("the log is empty: the file has no header")
    if head[first:].lstrip().startswith((b'{"', b"[", b"<")) and not best[0]:
        raise InputError("JSON and XML are not supported, but for JSON Lines in a .jsonl file")
    return header


def _records(data: Any, at: int, delimiter: str) -> Iterator[list[str]]:
    """The rows that are not empty."""
    while at < len(data):
        fields, at = quotes.record(data, at, delimiter)
        if any(fields):
            yield fields


@dataclass
class _Body:
    """The rows below a header."""

    data: Any
    header: Header
    spans: list[quotes.Span]
    skipped: set[str] = field(default_factory=set)  # empty rows with too few or too many fields

    def read(
        self, picked: list[int], as_text: set[int], decimal: str | None, raw: Raw = ()
    ) -> Cells:
        amounts = set(picked) - as_text
        picked, as_text = [*picked, *raw], {*as_text, *raw}
        sample = islice(_records(self.data, self.header.end, self.header.delimiter), SAMPLE)
        decimal = decimal or numbers.shown_mark(
            cell for row in sample for at, cell in enumerate(row) if at in amounts
        )
        body = self._unpadded()
        if not body.size:
            return Cells(pd.DataFrame(columns=picked))
        table = self._parse(body, picked, as_text, decimal or ".")
        # Until something shows the mark, 1.200 may be twelve hundred, so it has to stay text.
        floats = {int(each.name) for each in table.schema if pa.types.is_floating(each.type)}
        if floats and not decimal:
            table = self._parse(body, picked, as_text | floats, ".")
        frame = table.to_pandas(split_blocks=True).set_axis(picked, axis=1)
        return Cells(frame, decimal)

    def _unpadded(self) -> pa.Buffer:
        """The rows, with no spaces before a quoted cell, and no empty lines at the end."""
        tail = self.data[-HEAD // 256 :]
        starts = [self.header.end, *(s.start for s in self.spans if s.padding < s.start)]
        ends = [s.padding for s in self.spans if s.padding < s.start]
        ends.append(max(len(self.data) - len(tail) + len(tail.rstrip(b"\r\n")), starts[-1]))
        parts = [memoryview(self.data)[start:end] for start, end in zip(starts, ends, strict=True)]
        return pa.py_buffer(parts[0] if len(parts) == 1 else b"".join(parts))

    def _parse(
        self, body: pa.Buffer, picked: list[int], as_text: set[int], decimal: str
    ) -> pa.Table:
        names, delimiter, _ = self.header
        ragged: list[Any] = []

        def uneven(row: Any) -> str:
            if row.text.strip(delimiter + " \t"):
                ragged.append(row)
                return "error"
            self.skipped.add(row.text)
            return "skip"

        parsing = pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=bool(self.spans),
            ignore_empty_lines=False,  # so that rows keep their line numbers
            invalid_row_handler=uneven,
        )
        converting = pyarrow.csv.ConvertOptions(
            include_columns=list(map(str, picked)),
            column_types={str(at): _LABELS for at in as_text},
            null_values=["", "NA"],
            decimal_point=decimal,
            check_utf8=False,  # It has been checked.
        )
        for block in (BLOCK, MAX_ROW):
            reading = pyarrow.csv.ReadOptions(
                block_size=block, column_names=list(map(str, range(len(names))))
            )
            try:
                return pyarrow.csv.read_csv(body, reading, parsing, converting)
            except pa.ArrowInvalid as error:
                if ragged:
                    raise InputError(self._describe(ragged[0])) from None
                if "straddl" not in str(error):  # Arrow's word for a row longer than a block
                    raise InputError(f"the rows cannot be parsed: {error}") from None
        raise InputError(f"a row is longer than the limit of {MAX_ROW // 2**20} MB")

    def _describe(self, row: Any) -> str:
        whole_line = rb"(?<=[\r\n])%s(?![^\r\n])" % re.escape(row.text.encode())
        match = re.compile(whole_line).search(self.data, self.header.end)
        where = f"line {quotes.line_number(self.data, match.start()):,}" if match else "a line"
        return (
            f"{where} has {row.actual_columns} fields, but the header has "
            f"{row.expected_columns}: {row.text[:100]!r}"
        )

    def lines(self, rows: Any) -> Array:
        """The lines on which `rows` start. Only a message needs them."""
        lines = self.data[self.header.end :].splitlines(keepends=True)
        starts = self.header.end + np.cumsum([0, *map(len, lines[:-1])])
        edges = [edge for span in self.spans for edge in (span.start + 1, span.end)]
        is_row = np.searchsorted(edges, starts, side="right") % 2 == 0
        is_row &= [line.decode().rstrip("\r\n") not in self.skipped for line in lines]
        return quotes.line_number(self.data, self.header.end) + np.flatnonzero(is_row)[rows]
