"""The priors of the closed form."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.records import Setting, recordable, settle
from bayesbandit.validate import Array
from bayesbandit.world.sensor import Sensor, lower_root

FIXED, FEATURES, SENSOR = 0, 1, 2  # what a prior's shape comes from
LINK_UNIT = 1.5  # stands in for the reward's SD in the prior, on the logit and log scales


class PriorArrays(NamedTuple):
    """A prior as the kernels take it, in the units of the data. In block b,

    η | σ² ~ N(mean[b], (σ · stretch[b] / noise_sd[b])² factorᵀ factor)
    σ² ~ scaled inverse χ²(noise_dof[0], noise_var[b])
    """

    mean: Array  # (block, feature)
    factor: Array  # (feature, feature), shaped like a `Gaussian`'s
    stretch: Array  # (block,)
    noise_sd: Array  # (block,): the SD at which the prior of η has its nominal width
    noise_var: Array  # (block,)
    noise_dof: Array  # (1,)
    pattern: Array  # (feature, feature): a sensor's factor, for rewards of SD 1
    mode: int
    learns: bool  # whether the slopes' prior is learned, and not only scaled
    intercept: int  # its position, or -1


@recordable
@dataclass(frozen=True, eq=False)
class Prior(Setting):
    """The default prior: it learns each arm's noise variance, and takes its scales from the data.

    Rescaling a feature or the reward changes no conclusion. Nor does shifting one, where there
    is an intercept. For a prior of your own, see `Prior.fixed` and `Prior.paper`.

    Parameters
    ----------
    sensor
        A known sensor. The prior is then on μ, and η = Dᵀμ inherits its shape.
    shared
        Whether all arms have one parameter. By default the world or the log says.
    learn
        Whether to learn the slopes' prior: the sensor's structure from the observations, and the
        slopes' size and likeness from all arms. By default, only in `Thompson(explore="auto")`.

    Examples
    --------
    >>> Prior.fixed(mean=0, precision=4, noise_sd=0.5) == Prior.paper(v=0.5)
    True
    """

    sensor: Sensor | None = None
    _: KW_ONLY
    shared: bool | None = None
    learn: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.sensor, Sensor | None):
            raise TypeError(f"sensor must be a Sensor, not {type(self.sensor).__name__}")
        for name in ("shared", "learn"):
            settle(self, **{name: validate.optional_flag(name, getattr(self, name))})

    @staticmethod
    def fixed(
        mean: Any = 0.0,
        precision: Any = 1.0,
        noise_sd: float = 1.0,
        noise_dof: float | None = None,
        *,
        shared: bool | None = None,
    ) -> "FixedPrior":
        """η ~ N(`mean`, `precision`⁻¹), in the units of the data.

        Parameters
        ----------
        mean : number, (feature,) or (arm, feature)
        precision : number, (feature,) or (feature, feature)
            Positive definite.
        noise_sd
            The SD of r − yᵀη.
        noise_dof
            Leave it out to hold the noise SD fixed. Otherwise the noise is learned, and `noise_sd`
            is a guess worth this many rows (more than 2). As in any conjugate prior, the prior SD
            of η then varies in proportion to the noise SD.
        """
        return FixedPrior(
            mean=mean, precision=precision, noise_sd=noise_sd, noise_dof=noise_dof, shared=shared
        )

    @staticmethod
    def paper(v: float = 0.5, *, shared: bool | None = None) -> "FixedPrior":
        """The prior of the paper's Algorithm 1: B(1) = I, and the noise SD fixed at `v`."""
        v = validate.number("v", v)
        return Prior.fixed(0.0, v**-2, v, shared=shared)

    def __repr__(self) -> str:
        given = {"sensor": self.sensor, "shared": self.shared, "learn": self.learn}
        return f"Prior({', '.join(f'{k}={v!r}' for k, v in given.items() if v is not None)})"

    def blocks(self, arms: int, shared: bool) -> int:
        """How many parameter vectors there are, given what the world or log says of `shared`."""
        return 1 if (shared if self.shared is None else self.shared) else arms

    def arrays(self, blocks: int, features: int, intercept: int) -> PriorArrays:
        """The arrays that the kernels use. `intercept` is its position, or -1."""
        arrays = _blank(blocks, features, FEATURES if self.sensor is None else SENSOR, intercept)
        if self.sensor is not None:
            sensed = sensed_features(self.sensor.obs_dim, features, intercept)
            # All of the reward's variance, spread evenly over the context's dimensions.
            loadings = self.sensor.unit_predictor / np.sqrt(self.sensor.context_dim)
            # Reversing the features turns L Lᵀ into the FᵀF that a belief keeps.
            arrays.pattern[np.ix_(sensed, sensed)] = lower_root(loadings.T[::-1]).T[::-1, ::-1]
        return arrays._replace(learns=bool(self.learn))


@recordable
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FixedPrior(Prior):
    """What `Prior.fixed` and `Prior.paper` return."""

    mean: Any
    precision: Any
    noise_sd: float
    noise_dof: float | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sensor or self.learn:
            raise InputError("a fixed prior takes no sensor, and learns nothing")
        precision = validate.finite("precision", self.precision, 0, 1, 2)
        settle(
            self,
            mean=validate.finite("mean", self.mean, 0, 1, 2),
            precision=precision,
            noise_sd=validate.number("noise_sd", self.noise_sd),
        )
        if self.noise_dof is not None:
            settle(self, noise_dof=validate.number("noise_dof", self.noise_dof, low=2))
        self._factor(len(precision) if precision.ndim else 1)

    def __repr__(self) -> str:
        shared = "" if self.shared is None else f", shared={self.shared}"
        plain = self.noise_dof is None and not self.mean.any() and not self.precision.ndim
        if plain and self.precision == self.noise_sd**-2:
            return f"Prior.paper(v={self.noise_sd:g}{shared})"
        mean, precision = (f"{a:g}" if not a.ndim else "[…]" for a in (self.mean, self.precision))
        dof = "" if self.noise_dof is None else f", noise_dof={self.noise_dof:g}"
        noise = f"noise_sd={self.noise_sd:g}{dof}"
        return f"Prior.fixed(mean={mean}, precision={precision}, {noise}{shared})"

    def arrays(self, blocks: int, features: int, intercept: int) -> PriorArrays:
        """The arrays that the kernels use."""
        if self.mean.shape not in ((), (features,), (blocks, features)):
            raise InputError(
                f"the prior's mean has shape {self.mean.shape}, but there are {features} features "
                f"(any intercept included) and {blocks} parameter vectors"
            )
        arrays = _blank(blocks, features, FIXED, intercept)
        arrays.mean[:] = self.mean
        arrays.factor[:] = self._factor(features)
        arrays.noise_sd[:], arrays.noise_var[:] = self.noise_sd, self.noise_sd**2
        arrays.noise_dof[0] = self.noise_dof or np.inf
        return arrays

    def _factor(self, features: int) -> Array:
        precision = validate.square("the prior's precision", self.precision, features)
        try:
            lower = np.linalg.cholesky(precision)
        except np.linalg.LinAlgError:
            raise InputError(
                "the prior's precision must be positive definite: a zero precision leaves "
                "the posterior undefined until every direction has been observed"
            ) from None
        return scipy.linalg.solve_triangular(lower, np.eye(features), lower=True)


def sensed_features(obs_dim: int, features: int, intercept: int) -> Array:
    """The positions of the features that a sensor describes: all but the intercept."""
    sensed = np.flatnonzero(np.arange(features) != intercept)
    if len(sensed) != obs_dim:
        besides = " besides the intercept" if intercept >= 0 else ""
        raise InputError(f"the sensor has {obs_dim} outputs for {len(sensed)} features{besides}")
    return sensed


def _blank(blocks: int, features: int, mode: int, intercept: int) -> PriorArrays:
    return PriorArrays(
        mean=np.zeros((blocks, features)),
        factor=np.zeros((features, features)),
        stretch=np.ones(blocks),
        noise_sd=np.ones(blocks),
        noise_var=np.ones(blocks),
        noise_dof=np.ones(1),
        pattern=np.zeros((features, features)),
        mode=mode,
        learns=False,
        intercept=intercept,
    )
