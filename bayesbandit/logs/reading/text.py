"""Bytes to text. The encoding is UTF-8 unless the user says otherwise: nothing is guessed."""

from typing import Any

import pyarrow as pa

from bayesbandit.errors import InputError


def as_utf8(data: Any, encoding: str | None, name: str) -> Any:
    """The text in `data`, as the UTF-8 that Arrow parses."""
    try:
        if encoding:
            return str(data, encoding).encode()
        # Python's decoder would copy it all, which takes half as long as parsing it does.
        ends = pa.array([0, len(data)]).buffers()[1]
        pa.LargeStringArray.from_buffers(1, ends, pa.py_buffer(data)).validate(full=True)
    except LookupError:
        raise InputError(f"there is no encoding {encoding!r}") from None
    except (UnicodeError, pa.ArrowInvalid):
        raise InputError(
            f"{name} is not {encoding or 'UTF-8'} text. If it is text, say how it was saved, as "
            "with encoding='cp1252' or encoding='utf-16' (--encoding in a command). If it is not, "
            "its suffix must name a supported format"
        ) from None
    return data
