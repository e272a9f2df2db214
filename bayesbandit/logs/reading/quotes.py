"""The quoting rules of delimited text (RFC 4180), where Arrow's parser would fail silently.

Arrow lets an open quote swallow every later row, and keeps the quotes of a cell that follows a
space. So the quotes are gone over first.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from bayesbandit.errors import InputError

LINE_END = re.compile(rb"\r\n?|\n")
OPEN_QUOTE = (
    "opens a quote that it does not close, which would merge it with later rows; close the quote "
    "or remove it"
)
LONGEST_LINE = 2**16  # bytes that are looked at, on either side of a suspect quote
_INSIDE = rb'(?:[^"]++|"")*+'  # of a quoted cell, in which a quote is written twice


class Patterns(NamedTuple):
    """The grammar, for one delimiter."""

    field: re.Pattern[bytes]  # its text if quoted, or else its text; and the delimiter after it
    quoted: re.Pattern[bytes]  # a quoted cell that ends where its field does
    ordinary: re.Pattern[bytes]  # a stretch that Arrow reads rightly, a line for each row


class Span(NamedTuple):
    """A quoted cell that has spaces before it or a line break in it."""

    padding: int  # where its field starts
    start: int
    end: int


@cache
def _patterns(delimiter: str) -> Patterns:
    ends = re.escape(delimiter).encode() + rb"\r\n"
    space = b"" if delimiter == " " else b" *+"
    quoted = rb'"(%s)"%s(?![^%s])' % (_INSIDE, space, ends)
    # A quoted cell on one line, with any quotes that it doubles; or a quote within a word.
    harmless = rb'"(?:(?<![^%s]")[^"\r\n]*+"(?:"[^"\r\n]*+")*+(?!")|(?<=[^ %s]"))' % (ends, ends)
    return Patterns(
        re.compile(
            rb"(?:%s%s|([^%s]*+))(%s)?" % (space, quoted, ends, re.escape(delimiter).encode())
        ),
        re.compile(quoted),
        re.compile(rb'[^"]*+(?:%s[^"]*+)*+' % harmless),
    )


def record(data: Any, at: int, delimiter: str) -> tuple[list[str], int]:
    """The fields of the row that starts at `at`, and where the next row starts."""
    fields, more = [], True
    while more and (match := _patterns(delimiter).field.match(data, at)):
        field = match[2] if match[1] is None else match[1].replace(b'""', b'"')
        fields.append(field.decode(errors="replace").strip())
        at, more = match.end(), bool(match[3])
    return fields, end.end() if (end := LINE_END.match(data, at)) else at


def unusual_cells(data: Any, at: int, delimiter: str, width: int) -> Iterator[Span]:
    """From `at` on. A quote that would merge rows, of `width` fields each, is refused."""
    patterns, starts = _patterns(delimiter), b"\r\n" + delimiter.encode()
    if data.find(b'"', at) < 0:
        return
    while (match := patterns.ordinary.match(data, at)) and (at := match.end()) < len(data):
        padding = at
        while delimiter != " " and data[padding - 1] == ord(" "):
            padding -= 1
        cell = patterns.quoted.match(data, at) if data[padding - 1] in starts else None
        if cell is None and padding < at:  # a quotation mark within plain text
            at += 1
        elif cell is None or _holds_rows(data, at, cell.end(1), delimiter, width):
            raise InputError(f"line {line_number(data, at):,} {OPEN_QUOTE}")
        else:
            yield Span(padding, at, cell.end())
            at = cell.end()


def _holds_rows(data: Any, opening: int, closing: int, delimiter: str, width: int) -> bool:
    """Whether two quotes are strays: without them, their lines would be rows of the same kind."""
    lines = data[opening + 1 : closing].splitlines(keepends=True)
    if not lines or not LINE_END.search(lines[0]):
        return False
    before = data[max(opening - LONGEST_LINE, 0) : opening + 1].splitlines()[-1][:-1]
    after = data[closing : closing + LONGEST_LINE].splitlines()[0][1:]
    first = record(before + lines[0], 0, delimiter)[0]
    last = record(lines[-1] + after, 0, delimiter)[0]
    if not len(first) == len(last) == width:
        return False
    kinds = [list(map(numeric, pair)) for pair in zip(first, last, strict=True) if all(pair)]
    # A line of prose may have as many commas as a row, but not its numbers in the same places.
    return any(map(all, kinds)) or not any(map(any, kinds))


def numeric(field: str) -> bool:
    """Whether it has digits, and no letters."""
    return bool(re.fullmatch(r"\W*+\d[\d\W]*", field))


def line_number(data: Any, at: int) -> int:
    """Of the byte at `at`, from 1."""
    return len(LINE_END.findall(data, 0, at)) + 1
