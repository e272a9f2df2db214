"""Read a column whose name suggests people, and judge whether its values identify any.

Nobody asked for such a column, so no cell in it is an error, and no message quotes one.
"""

from typing import Any

import numpy as np
import pandas as pd

from bayesbandit.logs.reading import numbers
from bayesbandit.logs.reading.cells import SAMPLE, SHEET_ERROR, Column, folded
from bayesbandit.logs.reading.people import Naming, naming
from bayesbandit.validate import Array

FEW_WORDS = 3  # So few different words, with no digit, are kinds of people and not their names.
AMOUNT_SHARE = 1 / 3  # of the values: above a stray fraction's, and below the half in 1, 1.5, 2
_NOBODY = [
    *numbers.MISSING,
    "<na>",
    "\\n",
    "undefined",
    "unknown",
    "anonymous",
    "guest",
    "(not set)",
]
_ROUNDED = r"-?\d([.,]\d+)?[eE]\+\d+"  # as 1.23457E+17, which stands for many identifiers
_ANSWERS = {*numbers.TRUTH, "y", "n", "t", "f"}
# Tiers, platforms and school subjects, which come in more than a few words.
_KINDS = {
    "new", "returning", "existing", "active", "inactive", "lapsed", "regular", "vip", "free",
    "trial", "basic", "standard", "plus", "pro", "premium", "business", "enterprise", "bronze",
    "silver", "gold", "platinum", "web", "mobile", "desktop", "tablet", "app", "ios", "android",
    "chrome", "safari", "firefox", "edge", "math", "maths", "science", "english", "history",
    "physics", "biology", "chemistry",
}  # fmt: skip
_ADDRESS = r"\S+@\S+|[\da-f]{32,}"  # or its hash, of which MD5's is the shortest
_PHRASE = r"\s\S+\s|[!?%]"  # three words, or a headline's marks


def read_people(name: Any, cells: pd.Series, action: Array, decimal: str | None) -> Array | None:
    """A code for each round's person, or -1 for nobody known; None unless people come back.

    `cells` and `action` have an entry for each round.
    """
    codes, labels = _labels(cells)
    known = codes >= 0
    if not 1 < len(labels) < known.sum():
        return None
    by_arm = np.zeros(action.max() + 1, codes.dtype)
    by_arm[action[known]] = codes[known]
    if (by_arm[action] == codes)[known].all():
        return None  # Each arm has one value, so this is the arm in other words.
    sample = folded(labels.iloc[:: len(labels) // SAMPLE + 1]).drop_duplicates()
    return codes if _may_identify(naming(name), sample, decimal) else None


def _labels(cells: pd.Series) -> tuple[Array, pd.Series]:
    """Each cell's position among the labels, or -1, and those labels as any format spells them."""
    try:
        codes, values = pd.factorize(cells)
    except (TypeError, NotImplementedError):  # Lists and records name nobody.
        cells = cells.astype(object)
        codes, values = pd.factorize(cells.mask(cells.map(pd.api.types.is_list_like)))
    if isinstance(values, pd.CategoricalIndex):
        values = values.astype(values.categories.dtype)
    if values.dtype.kind in "iu":
        return codes, pd.Series(values.astype("str"))
    if values.dtype.kind == "c" or isinstance(values, pd.IntervalIndex):  # Nor do these.
        return np.full_like(codes, -1), pd.Series(dtype="str")
    if values.dtype.kind == "f":
        values = values.where(~numbers.inexact(values.to_numpy()))
    elif values.dtype == object:
        values = values.where([not (isinstance(v, float) and numbers.inexact(v)) for v in values])
    positions, text = Column("", pd.Series(values)).distinct
    text = text.str.replace(r"^(-?\d+)[.,]00?$", r"\1", regex=True)  # A gap makes 7 into 7.0.
    lower = text.str.lower()
    nobody = lower.isin(_NOBODY) | text.str.fullmatch(f"{SHEET_ERROR}|{_ROUNDED}")
    text = text.mask(text.str.contains("@", regex=False), lower)  # An address has no case.
    merged, labels = pd.factorize(text.mask(nobody))
    return np.append(merged[positions], -1)[codes], pd.Series(labels)


def _may_identify(kind: Naming | None, labels: pd.Series, decimal: str | None) -> bool:
    """Whether these different labels, in lower case, may be people's under such a name."""
    column = Column("", labels)
    readings = column.readings
    own = readings.values[decimal or "."]
    values = np.where(np.isnan(own), np.fmax(*readings.values.values()), own)
    amounts = (values > np.floor(values)) | (readings.unit != "")
    if labels.isin(_ANSWERS).all() or amounts.sum() > AMOUNT_SHARE * len(labels):
        return False
    if kind is Naming.IDENTIFIER:
        return True
    if kind is Naming.EMAIL:
        return _mostly(labels.str.fullmatch(_ADDRESS))
    return not (
        labels.isin(_ANSWERS | {"0", "1"}).all()
        or (len(labels) <= FEW_WORDS and not labels.str.contains(r"[\d@]").any())
        or _mostly(labels.isin(_KINDS))
        or column.quantity()
        or (kind is Naming.SUBJECT and _mostly(labels.str.contains(_PHRASE)))
    )


def _mostly(marks: pd.Series) -> bool:
    return bool(2 * marks.sum() > len(marks))
