"""The priors, as PyMC distributions that the plain model and every sampler share."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesbandit.validate import Array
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

    def evaluate(self, value: Array) -> Array:
        """The same in NumPy, for a vector of values and arguments that are numbers."""
        return _evaluator(self.kind, *self.arguments)(value, *self.arguments.values())


class Parameter(NamedTuple):
    """A scalar that is sampled on an unbounded scale, u.

    It is offset + exp(u), with `prior` on exp(u); or with a `bound`, bound · tanh(u).
    """

    name: str
    prior: Distribution
    offset: float = 0.0
    bound: float | None = None
    start: float = 0.0  # the u from which a search begins

    def constrain(self, free: Any, maths: Any = np) -> tuple[Any, Any]:
        """The value that the prior is on, and the log Jacobian. `maths` is NumPy or PyTensor."""
        if self.bound is None:
            return maths.exp(free), free
        return self.bound * maths.tanh(free), maths.log1p(-(maths.tanh(free) ** 2))

    def value(self, free: Any) -> Any:
        """From u, in NumPy."""
        return self.offset + self.constrain(free)[0]


def double_precision() -> AbstractContextManager[None]:
    """For building graphs, whatever `floatX` the user has set for other work."""
    return pytensor.config.change_flags(floatX="float64")


@cache
def _evaluator(kind: Any, *names: str) -> Any:
    with double_precision():
        value, arguments = pt.dvector(), {name: pt.dscalar() for name in names}
        logp = Distribution(kind, arguments).logp(value)
        # A few thousand values are not worth compiling for.
        mode = pytensor.Mode("py", None)
        return pytensor.function([value, *arguments.values()], logp, mode=mode)


# How far the arms lie from their common mean, in units of that mean's prior SD.
ARM_SPREAD = Distribution(pm.HalfNormal, {"sigma": 1.0})
STANDARD = Distribution(pm.Normal, {"mu": 0.0, "sigma": 1.0})


def noise_scale_prior(log_typical: Tensor, log_sd: Tensor) -> Distribution:
    """For a scale that the data identify."""
    return Distribution(pm.LogNormal, {"mu": log_typical, "sigma": log_sd})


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
