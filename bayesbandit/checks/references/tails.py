"""Which additive family suits some residuals."""

import numpy as np
from scipy import optimize, special

from bayesbandit.checks import thresholds
from bayesbandit.offline.families.base import Family, Values
from bayesbandit.offline.families.normal import Normal
from bayesbandit.offline.families.student import SkewT, StudentT
from bayesbandit.validate import Array

LEAST_KURTOSIS = 3.2  # No t has a lighter tail and gains anything over least squares.
TAIL_SAMPLE = 200_000  # residuals, beyond which a t's parameters gain nothing that matters


def noise_family(studentised: Array) -> tuple[Family, float]:
    """The additive family that suits these residuals, and its degrees of freedom."""
    z = studentised[np.isfinite(studentised)]
    if not len(z) or np.mean(z**4) < LEAST_KURTOSIS * np.mean(z**2) ** 2:
        return Normal(), np.inf
    # Evenly spaced order statistics keep the tails' share.
    variance, z = z.var(), z if len(z) <= TAIL_SAMPLE else np.sort(z)[:: len(z) // TAIL_SAMPLE]

    def values(free: Array) -> Values:
        return Values(free[0], 0.0, np.exp(free[1]), 1 + np.exp(free[2]), *free[3:])

    def fit(family: Family, *start: float) -> tuple[float, Array]:
        # Wide for standardised residuals: location, log scale, log(ν − 1), skew.
        bounds = [(-3, 3), (-12, 1), (-2, 5), (-0.98, 0.98)][: len(start)]
        best = optimize.minimize(
            lambda v: -family.logpdf(z, values(v)).mean(), start, bounds=bounds
        )
        return -best.fun * len(z), best.x

    decisive = special.chdtri(1, thresholds.TEST_LEVEL) / 2  # a likelihood-ratio test
    symmetric, free = fit(StudentT(), np.median(z), np.log(np.median(np.abs(z)) + 1e-5), 1.0)
    normal = Normal().logpdf(z, Values(z.mean(), scale=z.std())).sum()
    gain = StudentT().information("location", z, values(free)) * variance
    if symmetric - normal < decisive or gain < thresholds.TAIL_GAIN:
        return Normal(), np.inf
    skewed = fit(SkewT(), *free, 0.0)[0] - symmetric > decisive
    return SkewT() if skewed else StudentT(), float(values(free).nu)
