"""JSON Lines, parsed by Arrow."""

import json
import re
from typing import Any

import pyarrow as pa
import pyarrow.json

from bayesbandit.logs.reading import numbers
from bayesbandit.logs.reading.people import naming

BLOCK = 2**24  # bytes that Arrow parses at a time, and so the longest line
MAX_INTEGER = 2**63 - 1  # Arrow makes floats of a field with a larger one.
# Arrow's words for a field of two types: within a block, and, naming no field, between blocks.
_MIXED = re.compile(r"Column\(/([^/]*?)\) changed from|Failed to convert JSON")


def read_json_lines(data: Any) -> pa.Table:
    """People's identifiers become text where Arrow would round them or refuse mixed types."""
    try:
        table = _parse(data)
    except pa.ArrowInvalid as error:
        mixed = _MIXED.search(str(error))
        if not mixed or (mixed[1] and not naming(mixed[1])):
            raise
    else:
        floats = (f.name for f in table.schema if pa.types.is_floating(f.type) and naming(f.name))
        if not any(numbers.inexact(table[name].to_numpy()).any() for name in floats):
            return table
    return _parse(_with_people_as_text(data))


def _parse(data: Any) -> pa.Table:
    return pyarrow.json.read_json(pa.BufferReader(data), pyarrow.json.ReadOptions(block_size=BLOCK))


def _with_people_as_text(data: Any) -> bytes:
    records = [json.loads(line) for line in bytes(data).splitlines() if line.strip()]
    objects = [record for record in records if isinstance(record, dict)]
    for name in filter(naming, set().union(*objects)):
        cells = [record.get(name) for record in objects]
        large = any(isinstance(cell, int) and abs(cell) > MAX_INTEGER for cell in cells)
        if not large and len({type(cell) for cell in cells if cell is not None}) == 1:
            continue
        for record, cell in zip(objects, cells, strict=True):
            record[name] = str(cell) if isinstance(cell, str | int | float) else None
    return "\n".join(map(json.dumps, records)).encode()
