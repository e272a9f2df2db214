"""Tell whether a posterior was fitted to rounds of a given log, however those are ordered.

A posterior keeps short checksums, which are then looked for in the log: of a few stretches of arms
and rewards, of a few single rounds, and of all rounds in any order. No round is stored, though a
checksum can confirm a guess of a whole one.
"""

import zlib

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from bayesbandit.logs.schema import Rows
from bayesbandit.validate import Array

STRETCHES, LENGTHS = 32, (64, 512, 4096)
CHANGES = 40  # from one round to the next: fewer, and another log could hold the same stretch
_BASE, _DROPPED = 0x9E3779B97F4A7C15, np.uint64(26)  # an odd multiplier, and bits of the 64
SINGLES, SINGLE_BITS = 256, 32  # A log that kept one round in fifty still holds a few of them.
COINCIDENCE = 1e-4  # the chance, below which so many single rounds are not there by accident


def marks(rows: Rows) -> str:
    """The stretches' length, then their checksums, of which the last ends with the rows. After a
    semicolon, the checksum of all rounds, then those of single ones."""
    for longest in LENGTHS:
        length = min(longest, len(rows))
        starts = np.linspace(0, len(rows) - length, STRETCHES).astype(int)
        tokens = _tokens(rows, np.unique(starts)[:, None] + np.arange(length))
        if (varied := (tokens[:, 1:] != tokens[:, :-1]).sum(1) >= CHANGES).all():
            break
    varied[-1] = True
    sums = (tokens[varied] * _powers(_BASE, length)).sum(1) >> _DROPPED
    singles = np.unique(_singles(rows, rows.spaced(SINGLES)))
    parts = (length, *sums.tolist()), (_total(rows), *singles.tolist())
    return ";".join(" ".join(f"{number:x}" for number in part) for part in parts)


def rounds_seen(rows: Rows, marked: str | None) -> int:
    """How many of the first `rows` must be left out, to leave out all that were `marked`.

    With no marks, any round may have been seen.
    """
    if marked is None:
        return len(rows)
    stretches, *unordered = ([int(w, 16) for w in part.split()] for part in marked.split(";"))
    seen = _stretches_seen(rows, stretches[0], stretches[1:])
    for total, *singles in unordered if seen < len(rows) else ():
        if total == _total(rows) or _holds_singles(rows, seen, singles):
            return len(rows)
    return seen


def _stretches_seen(rows: Rows, length: int, sums: list[int]) -> int:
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


def _holds_singles(rows: Rows, first: int, singles: list[int]) -> bool:
    """Whether more of the marked rounds are among those from `first` on than another log's would
    be. The chance of each is the share of rounds that are not unique (Good 1953, Biometrika
    40:237), plus that of equal checksums."""
    own = pd.Series(_singles(rows, slice(first, None)))
    chance = (own.duplicated(keep=False).sum() + 1) / len(own) + len(own) / 2**SINGLE_BITS
    held = pd.Series(singles, dtype=np.uint64).isin(own).sum()
    return bool(held and bdtrc(held - 1, len(singles), min(chance, 1)) < COINCIDENCE)


def _singles(rows: Rows, at: Array | slice) -> Array:
    """Each round's checksum: of its arm, its reward and its observation."""
    sums, part = _tokens(rows, at), rows.take(at)
    for column in part.chosen.T:
        sums = pd.util.hash_array(sums ^ (column + 0.0).view(np.uint64))  # The sum turns −0 to 0.
    return sums >> np.uint64(64 - SINGLE_BITS)


def _total(rows: Rows) -> int:
    return int(_tokens(rows, slice(None)).sum() >> _DROPPED)


def _tokens(rows: Rows, at: Array | slice) -> Array:
    labels = np.array([zlib.crc32(str(arm).encode()) for arm in rows.arms], np.uint64)
    mixed = (rows.reward[at].view(np.uint64) ^ labels[rows.action[at]]) * np.uint64(_BASE)
    return mixed ^ (mixed >> np.uint64(32))


def _powers(base: int, count: int) -> Array:
    return np.full(count, base, np.uint64).cumprod() * np.uint64(pow(base, -1, 2**64))
