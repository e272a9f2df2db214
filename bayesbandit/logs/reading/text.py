"""Bytes to text. The encoding is UTF-8 unless the user says otherwise: nothing is guessed."""

import codecs
from collections import deque
from typing import Any

from bayesbandit.errors import InputError

PIECE = 2**16  # bytes that are decoded at a time, so that they stay in the processor's cache


def as_utf8(data: Any, encoding: str | None, name: str) -> Any:
    """The text in `data`, as the UTF-8 that Arrow parses."""
    pieces = (data[at : at + PIECE] for at in range(0, len(data), PIECE))
    try:
        decoded = codecs.iterdecode(pieces, encoding or "utf-8")
        if encoding:
            return "".join(decoded).encode()
        deque(decoded, maxlen=0)  # Valid UTF-8 needs no copy.
    except LookupError:
        raise InputError(f"there is no encoding {encoding!r}") from None
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {encoding or 'UTF-8'} text ({getattr(error, 'reason', error)}). If it "
            "is text, say how it was saved, as with encoding='cp1252' or encoding='utf-16' "
            "(--encoding in a command). If not, its suffix must name a supported format"
        ) from None
    return data
