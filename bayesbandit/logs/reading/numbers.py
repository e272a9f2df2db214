"""Numbers as people type them: 1,200.50 or 1.200,50, 5%, $3, (2.25), yes and no."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesbandit.validate import Array

MARKS = ".,"
MISSING = "", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "?", "."
TRUTH = "false", "no", "true", "yes"
_MISSING, _TRUTH = pa.array(MISSING), pa.array(TRUTH)
_GROUPING = " '’\u00a0\u202f"  # besides whichever of the two marks is not the decimal one
_SPACE = r"[\s\p{Zs}]*"
# A fraction whose mark cannot be a separator of thousands.
_FRACTION = re.compile(r"[+-]?(?![1-9]\d{0,2}[.,]\d{3}$)\d*([.,])\d+(e[+-]?\d+)?", re.I)


class Readings(NamedTuple):
    """What each of some texts would be as a number."""

    values: dict[str, Array]  # for each decimal mark; NaN for what is missing or not a number
    missing: Array
    unit: Array  # its currency sign or "%", or else ""

    def faults(self, mark: str) -> Array:
        """Which texts are not numbers under `mark`."""
        return np.isnan(self.values[mark]) & ~self.missing


def read(texts: Any) -> Readings:
    """For stripped texts, in any array that Arrow takes."""
    text = pc.replace_substring(pc.utf8_lower(pa.array(texts, pa.string())), "−", "-")
    missing, truth = _array(pc.is_in(text, _MISSING)), _array(pc.index_in(text, _TRUTH)) // 2
    unit = np.full(len(text), "", object)
    if pc.any(pc.match_substring_regex(text, r"[\p{Sc}%(]")).as_py():
        signs = pc.extract_regex(text, r"(?P<sign>\p{Sc}|%$)")
        unit = _array(pc.struct_field(signs, "sign").fill_null(""))
        text = pc.replace_substring_regex(text, rf"{_SPACE}\p{{Sc}}{_SPACE}|{_SPACE}%$", "")
        text = pc.replace_substring_regex(text, r"^\((.*)\)$", r"-\1")  # as in accounts
    values = {mark: _parse(text, mark) / np.where(unit == "%", 100, 1) for mark in MARKS}
    values = {mark: np.where(np.isnan(truth), each, truth) for mark, each in values.items()}
    return Readings(values, missing, unit)


def _parse(text: pa.Array, mark: str) -> Array:
    grouping = f"[{MARKS.replace(mark, '')}{_GROUPING}]"
    whole = rf"([1-9]\d{{0,2}}({grouping}\d{{3}})+|\d+)"
    number = rf"^[+-]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf(inity)?)$"
    bare = pc.if_else(pc.match_substring_regex(text, number), text, None)
    bare = pc.replace_substring(pc.replace_substring_regex(bare, grouping, ""), mark, ".")
    return _array(bare.cast(pa.float64()))


def shown_mark(texts: Iterable[str]) -> str | None:
    """The decimal mark of most of the plain fractions among `texts`, if there are any."""
    marks = [match[1] for match in map(_FRACTION.fullmatch, texts) if match]
    return max(MARKS, key=marks.count) if marks else None


def inexact(values: Any) -> Any:
    """Which floats are so large that their type skips whole numbers."""
    return np.abs(values) >= 2.0 ** (np.finfo(np.result_type(values)).nmant + 1)


def _array(values: pa.Array) -> Array:
    return values.to_numpy(zero_copy_only=False)
