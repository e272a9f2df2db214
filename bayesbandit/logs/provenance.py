"""Tell whether a posterior was fitted to rounds of a given log, however those are numbered.

A posterior keeps short checksums of a few stretches of arms and rewards, which are then looked for
in the log. A stretch holds more information than its checksum, so it cannot be read back.
"""

import zlib

import numpy as np

from bayesbandit.logs.schema import Rows
from bayesbandit.validate import Array

STRETCHES, LENGTHS = 32, (64, 512, 4096)
CHANGES = 40  # from one round to the next: fewer, and another log could hold the same stretch
_BASE, _DROPPED = 0x9E3779B97F4A7C15, np.uint64(26)  # an odd multiplier, and bits of the 64


def marks(rows: Rows) -> str:
    """The stretches' length, then their checksums. The last one ends with the rows."""
    for longest in LENGTHS:
        length = min(longest, len(rows))
        starts = np.linspace(0, len(rows) - length, STRETCHES).astype(int)
        tokens = _tokens(rows, np.unique(starts)[:, None] + np.arange(length))
        if (varied := (tokens[:, 1:] != tokens[:, :-1]).sum(1) >= CHANGES).all():
            break
    varied[-1] = True
    sums = (tokens[varied] * _powers(_BASE, length)).sum(1) >> _DROPPED
    return " ".join(f"{number:x}" for number in (length, *sums.tolist()))


def rounds_seen(rows: Rows, marked: str | None) -> int:
    """How many of the first `rows` must be left out, to leave out all that were `marked`.

    With no marks, any round may have been seen.
    """
    if marked is None:
        return len(rows)
    length, *sums = (int(word, 16) for word in marked.split())
    if not 0 < length <= len(rows):
        return 0
    # Every stretch's checksum at once, as differences of a running sum modulo 2⁶⁴.
    terms = _tokens(rows, np.arange(len(rows))) * _powers(_BASE, len(rows))
    running = np.append(np.uint64(0), terms.cumsum())
    inverses = _powers(pow(_BASE, -1, 2**64), len(rows) - length + 1)
    checksums = ((running[length:] - running[:-length]) * inverses >> _DROPPED).astype(np.int64)
    if (ends := np.flatnonzero(checksums == sums[-1])).size:
        return int(ends[-1]) + length
    return len(rows) if np.isin(checksums, sums).any() else 0


def _tokens(rows: Rows, at: Array) -> Array:
    labels = np.array([zlib.crc32(str(arm).encode()) for arm in rows.arms], np.uint64)
    mixed = (rows.reward[at].view(np.uint64) ^ labels[rows.action[at]]) * np.uint64(_BASE)
    return mixed ^ (mixed >> np.uint64(32))


def _powers(base: int, count: int) -> Array:
    return np.full(count, base, np.uint64).cumprod() * np.uint64(pow(base, -1, 2**64))
