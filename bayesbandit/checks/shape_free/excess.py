"""Estimates that are 0 for a sound closed form, and the part of them that chance cannot explain."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from bayesbandit.validate import Array

LEAST_VARIANCE = 1e-12  # stands in for that of an estimate with no noise
LEAST_SKEW = 0.01  # at which a χ² is as good as a normal


class Excess(NamedTuple):
    """Estimates (arm, kind of quantity), with their second and third cumulants under the null."""

    value: Array
    variance: Array
    third: Array
    correction: Array | float = 0.0  # for a bias that it is safer not to test with

    @classmethod
    def of_squares(cls, value: Array, variance: Array, mean: Array | float = 1.0) -> Self:
        """Of sums of squares less their `mean`, which are about mean · χ²(ν) / ν with ν from the
        variance (Satterthwaite 1946, Biometrics Bulletin 2:110)."""
        return cls(value, variance, 2 * variance**2 / np.maximum(mean, LEAST_VARIANCE))

    @property
    def estimate(self) -> Array:
        """With the correction."""
        return self.value + self.correction

    @property
    def p_value(self) -> Array:
        """From the shifted χ² with the same three cumulants (Pearson 1959, Biometrika 46:364)."""
        sd = np.sqrt(self.variance.clip(LEAST_VARIANCE))
        dof = 8 / (self.third / sd**3).clip(LEAST_SKEW) ** 2
        return special.chdtrc(dof, (dof + self.value / sd * np.sqrt(2 * dof)).clip(0))

    def pooled(self, weight: Array) -> "Excess":
        """(kind,): the weighted mean over arms that are independent."""
        weight = weight / (weight.sum() or 1.0)
        correction = weight @ np.broadcast_to(self.correction, self.value.shape)
        return Excess(
            weight @ self.value, weight**2 @ self.variance, weight**3 @ self.third, correction
        )

    def shown(self, pooled: "Excess", level: float) -> Array:
        """Each estimate if it is significant, or else its kind's over all arms if that is, or 0."""
        own = (self.p_value < level / 2 / self.value.size) & (self.value > 0)
        together = (pooled.p_value < level / 2 / pooled.value.size) & (pooled.value > 0)
        return np.where(own, self.estimate, together * pooled.estimate).clip(0)
