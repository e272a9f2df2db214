"""What a fit with effects will take, foreseen from the log's sizes alone."""

from bayesbandit.logs.units import Units

QUICK_SECONDS, MOST_SECONDS = 10, 300
# Seconds that one item adds to a default fit, compiled, on two cores. Measured, and rounded up.
PER_CELL = 5e-4  # with the effects integrated out
PER_ROUND = 2e-3  # with the effects sampled
PER_PRODUCT = 5e-5  # a multiplication in a design matrix, or in turning the coefficients
USUAL_EFFECTS = 3000  # Past this, trajectories lengthen as the fourth root of the dimension.


def seconds(units: Units, blocks: int, terms: int, integrated: bool) -> float:
    """For `terms` in each block. The power ¼ is from Beskos et al. (2013, Bernoulli 19:1501)."""
    turning = PER_PRODUCT * (blocks * terms) ** 2
    if integrated:
        return turning + units.cells * (PER_CELL + PER_PRODUCT * terms)
    rounds, effects = len(units.cell), units.count + units.cells
    step = turning + rounds * PER_ROUND + (rounds + units.cells) * PER_PRODUCT * terms
    return float(step * max(effects / USUAL_EFFECTS, 1) ** 0.25)
