"""Find the unit of a table whose user named none."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.logs.reading.columns import Columns
from bayesbandit.logs.reading.identifiers import read_people
from bayesbandit.validate import Array


class Candidate(NamedTuple):
    """An unused column in which people come back."""

    name: str
    codes: Array  # (round,): -1 where nobody is known


def candidates(columns: Columns, played: Array, action: Array) -> dict[int, Candidate]:
    """By position in the table. `played` has the row of each of the log's rounds, in order."""
    people = {}
    for at, (name, cells) in columns.people.items():
        codes = read_people(name, cells.iloc[played], action[played], columns.decimal)
        if codes is not None:
            people[at] = Candidate(str(name), codes)
    return people


def settle(rivals: list[Candidate]) -> tuple[str, Array]:
    """The unit's column, and its codes from 0 in order of first appearance.

    Of columns that agree it is the fullest. A round with nobody known is a unit of its own.
    """
    name, codes = max(rivals, key=lambda rival: (rival.codes >= 0).sum())
    if not all(rival.codes is codes or _agree(rival.codes, codes) for rival in rivals):
        raise InputError(
            f"the columns {validate.listing((rival.name for rival in rivals), len(rivals))} could "
            "each say whose round it was, but group the rounds differently. Name one with unit=, "
            "or say unit=False if the rounds are independent (--unit or --no-unit in a command)"
        )
    alone = -1 - np.arange(len(codes))
    return name, pd.factorize(np.where(codes < 0, alone, codes))[0].astype(np.int64)


def _agree(first: Array, second: Array) -> bool:
    """Whether they group alike the rounds that both know, of which there must be some."""
    both = (first >= 0) & (second >= 0)
    groups = [pd.factorize(codes[both])[0] for codes in (first, second)]
    return bool(both.any()) and np.array_equal(*groups)
