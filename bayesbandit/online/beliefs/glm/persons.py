"""What a learner knows of each unit: its residuals by arm, and the effects that they imply.

A unit has the effect u, and with arm a also vₐ. If its rounds with that arm have the total
precision W and the weighted residuals E, and k = 1 / (1 + W var(v)), then (Tomkins et al. 2021,
Machine Learning 110:2685)

    u ~ N(Σ k E / P, 1 / P), with P = 1 / var(u) + Σ k W
    vₐ | u ~ N(k var(v) (E − W u), k var(v))
"""

from typing import NamedTuple

import numpy as np

from bayesbandit.compiled import step
from bayesbandit.online.beliefs.glm.effects import own_precision
from bayesbandit.validate import Array

ARM, NEXT = 0, 1
PRECISION, RESIDUAL = 0, 1
UNIT, CELL = 0, 1


class Persons(NamedTuple):
    """A cell is one unit's rounds with one arm. Each unit's cells form a linked list. Cell 0 is
    always empty, and ends each list."""

    head: Array  # (unit,): its latest cell
    links: Array  # (cell, 2): its arm, and the unit's cell before it. [0, ARM] counts the cells.
    sums: Array  # (cell, part, 2): W and E
    variance: Array  # (part, 2): of u and of v


def new_persons(room: int, parts: int) -> Persons:
    """For up to `room` units, and as many cells."""
    links = np.zeros((room + 1, 2), np.int64)
    return Persons(
        np.zeros(room, np.int64), links, np.zeros((room + 1, parts, 2)), np.zeros((parts, 2))
    )


@step
def find(persons: Persons, unit: int, arm: int) -> int:
    """The cell, or 0 if there is none."""
    cell = persons.head[unit] if unit >= 0 else 0
    while cell and persons.links[cell, ARM] != arm:
        cell = persons.links[cell, NEXT]
    return cell


@step
def place(persons: Persons, unit: int, arm: int) -> int:
    """The cell, which is made if need be; or 0 for a round with no unit."""
    cell = find(persons, unit, arm)
    if unit >= 0 and not cell:
        persons.links[0, ARM] += 1
        cell = persons.links[0, ARM]
        persons.links[cell, ARM], persons.links[cell, NEXT] = arm, persons.head[unit]
        persons.head[unit] = cell
    return cell


@step
def add(persons: Persons, cell: int, part: int, residual: float, precision: float) -> None:
    """Take in a round, whose `precision` is that of its residual from the population's mean."""
    if cell:
        between = persons.variance[part, UNIT] + persons.variance[part, CELL]
        precision = own_precision(precision, between)
        persons.sums[cell, part, PRECISION] += precision
        persons.sums[cell, part, RESIDUAL] += precision * residual


@step
def effect(persons: Persons, unit: int, own: int, part: int) -> tuple[float, float]:
    """The mean of u + vₐ for the unit's cell `own`, and the variance of vₐ, which alone sets one
    arm against another."""
    of_unit, of_cell = persons.variance[part, UNIT], persons.variance[part, CELL]
    cell, precision, total = persons.head[unit] if unit >= 0 else 0, 0.0, 0.0
    while cell:
        k = 1 / (1 + persons.sums[cell, part, PRECISION] * of_cell)
        precision += k * persons.sums[cell, part, PRECISION]
        total += k * persons.sums[cell, part, RESIDUAL]
        cell = persons.links[cell, NEXT]
    unknown = of_unit / (1 + of_unit * precision)
    k = 1 / (1 + persons.sums[own, part, PRECISION] * of_cell)
    mean = k * (unknown * total + of_cell * persons.sums[own, part, RESIDUAL])
    return mean, k * of_cell + (1 - k) ** 2 * unknown
