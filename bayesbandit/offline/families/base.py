"""What every family provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bayesbandit.links import LARGEST_LOG
from bayesbandit.offline.priors import Distribution, Parameter
from bayesbandit.validate import Array

STEP = 1e-3  # of finite differences, in about one row's SDs
LEAST_INFORMATION = 0.01  # caps a finite difference's step on the logit and log scales


class Values(NamedTuple):
    """A family's parameters, as arrays or tensors that broadcast together."""

    location: Any = 0.0  # the linear predictor
    second: Any = 0.0  # added to the log noise SD, or the log of a hurdle's amount
    scale: Any = 1.0
    nu: Any = np.inf
    skew: Any = 0.0


class Part(NamedTuple):
    """A factor of a family's likelihood that shares no parameter with its other factors."""

    parameters: tuple[str, ...]  # fields of `Values`
    log_kernel: Callable[[Array, Values], Array]
    positive_only: bool = False  # whether zero rewards say nothing about it


class Mixture(NamedTuple):
    """A reward as a mixture of another family, along a last axis."""

    family: "Family"
    values: Values
    log_weight: Any


class Family(ABC):
    """A distribution of rewards, given a linear predictor.

    `distribution` declares it in PyMC, with PyMC's own density. `log_kernel` is the one that we
    write, in NumPy, which passes over rows many times as fast. A test holds the two equal.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    link: ClassVar[str | None] = "identity"  # from the mean to the linear predictor, if one does
    scale: ClassVar[str | None] = None  # what its scale in each arm is called in a posterior
    second: ClassVar[str | None] = None  # likewise, the coefficients of a second predictor in y
    shapes: ClassVar[tuple[Parameter, ...]] = ()  # which all arms have in common
    discrete: ClassVar[bool] = False
    gaussian: ClassVar[bool] = False  # whether least squares is its exact likelihood
    assumes_shape: ClassVar[bool] = True  # whether its mean or width rests on the noise's shape
    conjugate: ClassVar[bool] = False  # whether its priors are the closed form's own
    takes_sensor: ClassVar[bool] = False  # whether it has `over_contexts`
    symbolic_kernel: ClassVar[bool] = False  # whether `log_kernel` also takes PyTensor variables
    slowness: ClassVar[float] = 1.0  # the time of a row's gradient in NUTS, over a Bernoulli's

    @property
    def additive(self) -> bool:
        """Whether the reward is its linear predictor plus noise."""
        return self.link == "identity"

    @abstractmethod
    def distribution(self, p: Values) -> Distribution:
        """The reward in PyMC."""

    @abstractmethod
    def log_kernel(self, r: Array, p: Values) -> Array:
        """The log density or log mass, less `log_normaliser`."""

    def log_normaliser(self, r: Array, p: Values) -> Any:
        """Slow terms that no predictor enters, which are computed once for each distinct reward."""
        return 0.0

    def logpdf(self, r: Array, p: Values) -> Array:
        """The log density, or the log mass."""
        return self.log_kernel(r, p) + self.log_normaliser(r, p)

    @abstractmethod
    def mean(self, p: Values) -> Array:
        """The expected reward."""

    @abstractmethod
    def cdf(self, r: Array, p: Values) -> tuple[Array, Array]:
        """P(R < r) and P(R ≤ r)."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, p: Values) -> Array:
        """One reward for each entry of `p.location`."""

    @abstractmethod
    def information(self, predictor: str, r: Array, p: Values) -> Array:
        """Fisher's information in each row about a predictor, "location" or "second"."""

    def scores(self, predictor: str, r: Array, p: Values) -> tuple[Array, Array]:
        """Each row's score for a predictor, by central differences, and its `information`."""
        info = self.information(predictor, r, p)
        step = STEP / np.sqrt(info if self.additive else info.clip(LEAST_INFORMATION))
        up, down = (p._replace(**{predictor: getattr(p, predictor) + s}) for s in (step, -step))
        return (self.log_kernel(r, up) - self.log_kernel(r, down)) / (2 * step), info

    def typical(self, predictor: str, r: Array) -> float:
        """The value of a predictor that matches the rewards on average."""
        return float(r.mean())

    def encode(self, reward: Array) -> tuple[Array, float, float]:
        """The reward as this family models it, with `low` and `step` in low + step × that.

        Rewards outside its support are refused.
        """
        return reward, 0.0, 1.0

    def parts(self) -> list[Part]:
        """The factors of `log_kernel`."""
        return [Part(Values._fields, self.log_kernel)]

    def outcome(self, predictor: str, r: Array) -> Array:
        """What a predictor explains of the rewards."""
        return r

    def pit(self, r: Array, p: Values, rng: np.random.Generator) -> Array:
        """Each reward's place in its distribution: uniform if the family is right, or NaN."""
        low, high = self.cdf(r, p)
        return rng.uniform(low, np.maximum(low, high))

    def over_contexts(self, p: Values, var: Any, log_softmax: Any) -> Mixture:
        """The reward when `p.location` is itself normal with variance `var`.

        Only operators are used, so the same code serves NumPy arrays and PyTensor variables.
        """
        raise NotImplementedError(f"{self.name} takes no sensor")

    def demanded_by(self, r: Array) -> bool:
        """Whether the values of these rewards rule out every other family."""
        return False

    def suits(self, r: Array) -> bool:
        """Whether to try it for rewards from 0 up that are often 0, or have a long tail."""
        return False

    def departure(self, r: Array) -> tuple[str, str] | None:
        """How it differs from even normal noise, as a cause and its description."""
        return None


def softplus(x: Array) -> Array:
    """log(1 + eˣ), ten times as fast as `np.logaddexp` unless eˣ would overflow."""
    if np.max(x, initial=0) > LARGEST_LOG:
        return np.logaddexp(0, x)
    out = np.exp(x, out=np.empty(np.shape(x)))
    return np.log1p(out, out=out)
