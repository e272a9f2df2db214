"""Student-t noise of mean zero, symmetric or skewed."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from bayesbandit.offline.families.base import Family, Mixture, Values
from bayesbandit.offline.families.normal import Normal, noise_sd
from bayesbandit.offline.priors import Distribution, Parameter, Tensor
from bayesbandit.validate import Array

MOST_SKEW = 0.8  # Nearer to 1, the short side becomes a cliff that MCMC cannot climb.
# The mean exists only above 1 degree of freedom, so the prior is on the excess (after Juárez and
# Steel 2010, Journal of Business & Economic Statistics 28:52).
NU = Parameter("nu", Distribution(pm.Gamma, {"alpha": 2.0, "beta": 0.1}), offset=1.0, start=1.5)
SKEW = Parameter(
    "skew", Distribution(pm.Uniform, {"lower": -MOST_SKEW, "upper": MOST_SKEW}), bound=MOST_SKEW
)
# Log precisions, in their own SDs. The long side reaches outliers thousands of scales away.
_LOG_PRECISION = 0.9 * np.arange(-19, 6)


class StudentT(Family):
    """r = location + sd · t, for a standard t with `nu` degrees of freedom."""

    name, description, scale = "student_t", "Student-t noise", "noise_scale"
    shapes: ClassVar[tuple[Parameter, ...]] = (NU,)
    takes_sensor, slowness = True, 1.7

    def distribution(self, p: Values) -> Distribution:
        sd = p.scale * pt.exp(p.second)
        return Distribution(pm.StudentT, {"nu": p.nu, "mu": p.location, "sigma": sd})

    def log_kernel(self, r: Array, p: Values) -> Array:
        t = self._standard(r, p)
        constant = -special.betaln(p.nu / 2, 0.5) - np.log(p.scale * np.sqrt(p.nu))
        return constant - p.second - (p.nu + 1) / 2 * np.log1p(t * t * (1 / p.nu))

    def mean(self, p: Values) -> Array:
        return p.location

    def cdf(self, r: Array, p: Values) -> tuple[Array, Array]:
        t = self._standard(r, p)
        below = (1 - p.skew) / 2 + (1 + np.sign(t) * p.skew) * (special.stdtr(p.nu, t) - 0.5)
        return below, below

    def draw(self, rng: np.random.Generator, p: Values) -> Array:
        shape = np.shape(p.location)
        side = np.where(rng.random(shape) < (1 + p.skew) / 2, 1, -1)
        t = np.abs(rng.standard_t(p.nu, shape)) * (side + p.skew)
        return p.location + noise_sd(p) * (t - _mean_of_halves(p, np, special))

    def information(self, predictor: str, r: Array, p: Values) -> Array:
        """Lange, Little and Taylor (1989, JASA 84:881), with each half on its own scale."""
        if predictor == "second":
            return np.full(len(r), 2 * p.nu / (p.nu + 3))
        return (p.nu + 1) / (p.nu + 3) / (1 - p.skew**2) / noise_sd(p) ** 2

    def over_contexts(self, p: Values, var: Any, log_softmax: Any) -> Mixture:
        """A t is a normal whose precision is Gamma(ν/2, ν/2), which a grid integrates."""
        half = p.nu[..., None] / 2
        log_precision = _LOG_PRECISION / half**0.5
        precision = np.e**log_precision
        sd = (p.scale[..., None] ** 2 / precision + var[..., None]) ** 0.5
        log_weight = log_softmax(half * (log_precision - precision), -1)
        return Mixture(Normal(), Values(p.location[..., None], scale=sd), log_weight)

    def departure(self, r: Array) -> tuple[str, str]:
        return "heavy_tails", "the noise has heavy tails"

    def _standard(self, r: Array, p: Values) -> Array:
        return (r - p.location) * (np.exp(-p.second) / p.scale)


class SkewT(StudentT):
    """The two-piece t of Hansen (1994, International Economic Review 35:705): its right and left
    halves are stretched by 1 ± `skew`, and it is shifted to have mean 0."""

    name, description = "skew_t", "skewed Student-t noise"
    shapes, takes_sensor = (NU, SKEW), False

    def distribution(self, p: Values) -> Distribution:
        def logp(r: Tensor, *arguments: Tensor) -> Tensor:
            p = Values(*arguments)
            t = _unstretched(r, p, pt, pt.special)
            return pm.logp(pm.StudentT.dist(p.nu), t) - pt.log(p.scale) - p.second

        def random(location: Any, *others: Any, rng: Any, size: Any) -> Any:
            location = location if size is None else np.broadcast_to(location, size)
            return self.draw(rng, Values(location, *others))

        return Distribution(pm.CustomDist, {"logp": logp, "random": random}, tuple(p))

    def _standard(self, r: Array, p: Values) -> Array:
        return _unstretched(r, p, np, special)


def _unstretched(r: Any, p: Values, maths: Any, functions: Any) -> Any:
    """The standard t behind a reward, in NumPy or in PyTensor."""
    t = (r - p.location) * (maths.exp(-p.second) / p.scale) + _mean_of_halves(p, maths, functions)
    return t / (1 + maths.sign(t) * p.skew)


def _mean_of_halves(p: Values, maths: Any, functions: Any) -> Any:
    """2 skew E|t|, where E|t| = 2 √ν / ((ν − 1) B(ν/2, 1/2))."""
    return 4 * p.skew * p.nu**0.5 / (p.nu - 1) * maths.exp(-functions.betaln(p.nu / 2, 0.5))
