"""The distributions that the plain model and the fast forms share.

Each function returns a PyMC class with its arguments, ready to declare a variable or to give a
log density.
"""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesbandit.offline.families import BY_NAME, MOST_SKEW, Values
from bayesbandit.world.laws import Law

type Tensor = Any


class Distribution(NamedTuple):
    """A PyMC distribution that has no name yet."""

    kind: Any
    arguments: dict[str, Any]
    positional: tuple[Any, ...] = ()

    def declare(self, name: str, **options: Any) -> Tensor:
        """A variable in the current model."""
        return self.kind(name, *self.positional, **self.arguments, **options)

    def logp(self, value: Tensor) -> Tensor:
        """The log density, entry by entry."""
        if self.kind is pm.CustomDist:
            return self.arguments["logp"](value, *self.positional)
        return pm.logp(self.kind.dist(**self.arguments), value, warn_rvs=False)


# The mean exists only above 1 degree of freedom, so the prior is on the excess.
NU_EXCESS = Distribution(pm.Gamma, {"alpha": 2.0, "beta": 0.1})
SKEW = Distribution(pm.Uniform, {"lower": -MOST_SKEW, "upper": MOST_SKEW})
# How far the arms lie from their common mean, in units of that mean's prior SD.
ARM_SPREAD = Distribution(pm.HalfNormal, {"sigma": 1.0})
STANDARD = Distribution(pm.Normal, {"mu": 0.0, "sigma": 1.0})


def noise_scale_prior(typical: Tensor, log_sd: Tensor) -> Distribution:
    """For a scale that the data identify."""
    return Distribution(pm.LogNormal, {"mu": pt.log(typical), "sigma": log_sd})


def share_prior(largest: Tensor) -> Distribution:
    """For one part of a total SD of about `largest`, which may well be near zero."""
    return Distribution(pm.HalfNormal, {"sigma": largest})


def conjugate_prior(dof: Tensor, var: Tensor) -> Distribution:
    """For the closed form's noise variance."""
    return Distribution(pm.InverseGamma, {"alpha": dof / 2, "beta": dof * var / 2})


def component(law: Law, centre: Tensor = 0.0, sd: Tensor = 1.0) -> Distribution:
    """A continuous law."""
    scale = sd * law.scale
    match law.name:
        case "student_t":
            return Distribution(pm.StudentT, {"nu": law.df, "mu": centre, "sigma": scale})
        case "laplace":
            return Distribution(pm.Laplace, {"mu": centre, "b": scale})
        case "uniform":
            return Distribution(pm.Uniform, {"lower": centre - scale, "upper": centre + scale})
    return Distribution(pm.Normal, {"mu": centre, "sigma": scale})


def reward(family: str, p: Values) -> Distribution:
    """The reward, given its parameters row by row."""
    sd = p.scale * pt.exp(p.second)
    match family:
        case "student_t":
            return Distribution(pm.StudentT, {"nu": p.nu, "mu": p.location, "sigma": sd})
        case "skew_t":
            functions = {"logp": _skew_t_logp, "random": _skew_t_draw}
            return Distribution(pm.CustomDist, functions, (p.location, sd, p.nu, p.skew))
        case "bernoulli":
            return Distribution(pm.Bernoulli, {"logit_p": p.location})
        case "negative_binomial":
            arguments = {"mu": pt.exp(p.location), "alpha": p.scale**-2}
            return Distribution(pm.NegativeBinomial, arguments)
        case "hurdle_lognormal":
            arguments = {"psi": pt.sigmoid(p.location), "mu": p.second, "sigma": p.scale}
            return Distribution(pm.HurdleLogNormal, arguments)
        case "hurdle_gamma":
            shape = {"alpha": p.scale**-2, "beta": pt.exp(-p.second) * p.scale**-2}
            return Distribution(pm.HurdleGamma, {"psi": pt.sigmoid(p.location), **shape})
    return Distribution(pm.Normal, {"mu": p.location, "sigma": sd})


def _skew_t_logp(value: Tensor, mean: Tensor, sd: Tensor, nu: Tensor, skew: Tensor) -> Tensor:
    shift = 4 * skew * pt.sqrt(nu) / (nu - 1) * pt.exp(-pt.special.betaln(nu / 2, 0.5))
    t = (value - mean) / sd + shift
    return pm.logp(pm.StudentT.dist(nu), t / (1 + pt.sign(t) * skew)) - pt.log(sd)


def _skew_t_draw(mean: Any, sd: Any, nu: Any, skew: Any, rng: Any, size: Any) -> Any:
    mean = mean if size is None else np.broadcast_to(mean, size)
    return BY_NAME["skew_t"].draw(rng, Values(mean, 0.0, sd, nu, skew))
