"""What a fit with effects will take, foreseen from the log's sizes alone."""

from bayesbandit.logs.units import Units
from bayesbandit.offline.families.base import Family

QUICK_SECONDS, MOST_SECONDS = 10, 300
# Seconds that one item adds to a default fit, compiled, on two cores. Measured, and rounded up.
PER_CELL = 3e-4  # with the effects integrated out
PER_ROUND = PER_EFFECT = 1e-3  # with the effects sampled
PER_PRODUCT = 5e-5  # a multiplication in a design matrix, or in turning the coefficients
USUAL_EFFECTS = 3000  # Past this, trajectories lengthen as the fourth root of the dimension.
# With this many cells for each round, and in all, σ² and ω² lie on a narrow ridge.
RIDGE_SHARE, RIDGE_CELLS = 0.75, 500
SECOND_RUN = 5  # the time of both attempts over that of the first, which a ridge often fails
# With this many cells for each round, a t's outliers and the effects can stand in for each other.
SPARSE_SHARE = 0.5
SPARSE_THINNING = 2  # That about halves the ESS, so twice the steps spare a second run.


def on_ridge(units: Units, family: Family) -> bool:
    """Whether so few cells have two rounds that their effects are hard to tell from noise."""
    return family.additive and units.cells >= max(RIDGE_SHARE * len(units.cell), RIDGE_CELLS)


def thinning(units: Units, family: Family) -> int:
    """The least number of NUTS steps for each kept draw."""
    sparse = family.shapes and units.cells >= SPARSE_SHARE * len(units.cell)
    return SPARSE_THINNING if sparse else 1


def seconds(units: Units, family: Family, blocks: int, terms: int, integrated: bool) -> float:
    """For `terms` in each block. The power ¼ is from Beskos et al. (2013, Bernoulli 19:1501)."""
    total = PER_PRODUCT * ((blocks * terms) ** 2 + units.cells * terms)
    if integrated:
        total += PER_CELL * units.cells
    else:
        effects = units.count + units.cells
        total += len(units.cell) * (PER_ROUND * family.slowness + PER_PRODUCT * terms)
        total = (total + PER_EFFECT * effects) * max(effects / USUAL_EFFECTS, 1) ** 0.25
    return total * thinning(units, family) * (SECOND_RUN if on_ridge(units, family) else 1)
