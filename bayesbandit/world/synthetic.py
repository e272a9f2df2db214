"""The generative model, with its true parameters."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import expit

from bayesbandit import validate
from bayesbandit.display import Shown
from bayesbandit.errors import InputError
from bayesbandit.records import Setting, recordable, settle, to_record
from bayesbandit.validate import Array, Label
from bayesbandit.world.gaussian import gaussian_rounds
from bayesbandit.world.laws import Law, as_law
from bayesbandit.world.rounds import INTERCEPT, Rounds, numbered_features, with_intercept
from bayesbandit.world.sensor import Sensor, lower_root, root


@recordable
@dataclass(frozen=True, eq=False, repr=False)
class World(Setting, Shown):
    """Arms that pay r = xᵀμ + ε, for a context x that is seen only through `sensor`.

    Parameters
    ----------
    sensor
        How x is drawn and observed.
    mu : (arm, context_dim), or (context_dim,) for one parameter that all arms share
        A shared parameter needs `arms`.
    reward_sd
        The SD of ε: one number, or one for each arm.
    arms
        The arms' labels, or how many there are.
    features
        The labels of y's entries.
    common
        Whether all arms see one context a round. By default each arm has its own.
    intercept
        A baseline reward: one number, or one for each arm. It adds a first feature, "intercept".
    reward_law
        The law of ε, or "bernoulli" for 0/1 rewards with log-odds xᵀμ and no ε.
    """

    sensor: Sensor
    mu: Any
    reward_sd: Any = 0.5
    _: KW_ONLY
    arms: Any = None
    features: Any = None
    common: bool = False
    intercept: Any = None
    reward_law: Any = "normal"

    def __post_init__(self) -> None:
        if not isinstance(self.sensor, Sensor):
            raise TypeError(f"sensor must be a Sensor, not {type(self.sensor).__name__}")
        mu = validate.finite("mu", self.mu, 1, 2)
        if mu.shape[-1] != self.sensor.context_dim:
            raise InputError(
                f"mu has shape {mu.shape}, but the sensor's contexts have "
                f"{self.sensor.context_dim} entries"
            )
        if mu.ndim == 1 and self.arms is None:
            raise InputError("a one-dimensional mu is shared by all arms: say how many with arms=")
        arms = len(mu) if self.arms is None else self.arms
        arms = range(validate.whole("arms", arms)) if np.isscalar(arms) else list(arms)
        validate.problem_size(len(arms), self.sensor.obs_dim)
        features = self.features
        settle(
            self,
            mu=mu,
            arms=validate.labels("arms", arms, len(mu) if mu.ndim == 2 else None),
            features=validate.labels(
                "features",
                numbered_features(self.sensor.obs_dim) if features is None else features,
                self.sensor.obs_dim,
            ),
            common=validate.flag("common", self.common),
            reward_law=self.reward_law if self.bernoulli else as_law(self.reward_law),
        )
        settle(self, reward_sd=self._per_arm("reward_sd", self.reward_sd))
        if np.min(self.reward_sd) < 0:
            raise InputError("reward_sd must not be negative")
        if self.has_intercept:
            settle(self, intercept=self._per_arm("intercept", self.intercept))
            validate.labels("features with the intercept", self.feature_labels)

    def _per_arm(self, name: str, value: Any) -> float | Array:
        array = validate.finite(name, value, 0, 1)
        if array.ndim and (self.shared or len(array) != self.n_arms):
            each = "" if self.shared else f", or {self.n_arms}: one for each arm"
            raise InputError(f"{name} must be one number{each}")
        return array if array.ndim else float(array)

    @classmethod
    def random(
        cls,
        n_arms: int = 5,
        context_dim: int = 20,
        obs_dim: int = 10,
        reward_sd: Any = 0.5,
        seed: int | None = None,
        *,
        shared: bool = False,
        noise_cov: Any = 1.0,
        context_law: Law | str = "normal",
        noise_law: Law | str = "normal",
        **options: Any,
    ) -> Self:
        """A world with A ~ N(0, 1/context_dim) entrywise, Σx = I, and each μ on the unit sphere.

        `shared` gives all arms one μ. The other options are those of `Sensor` and `World`.
        """
        n_arms = validate.whole("n_arms", n_arms)
        shape = validate.whole("obs_dim", obs_dim), validate.whole("context_dim", context_dim)
        validate.problem_size(n_arms, max(shape))
        rng = np.random.default_rng(validate.seed(seed))
        A = rng.standard_normal(shape) / np.sqrt(context_dim)
        mu = rng.standard_normal((n_arms, context_dim))
        mu /= np.linalg.norm(mu, axis=1, keepdims=True)
        sensor = Sensor(A, 1.0, noise_cov, context_law=context_law, noise_law=noise_law)
        options.setdefault("arms", n_arms)
        return cls(sensor, mu[0] if validate.flag("shared", shared) else mu, reward_sd, **options)

    def _overview(self) -> tuple[list[str], pd.DataFrame]:
        title = (
            f"World({self.n_arms} arms, {'shared' if self.shared else 'per-arm'} parameters, "
            f"{'common' if self.common else 'per-arm'} observations, {self.sensor!r})"
        )
        hidden, whole = self._sd(self.sensor.error_cov), self._sd(self.sensor.context_cov)
        columns = {"intercept": self._baseline} if self.has_intercept else {}
        columns |= {"seen_sd": np.sqrt((whole**2 - hidden**2).clip(0)), "hidden_sd": hidden}
        if not self.bernoulli:
            columns |= {"reward_sd": self.reward_sd, "residual_sd": self.residual_sd}
        note = "By arm: the SDs of the part of xᵀμ that y shows, and of the part that it hides."
        return [title, note], pd.DataFrame(columns, index=list(self.arms))

    @property
    def n_arms(self) -> int:
        """The number of arms."""
        return len(self.arms)

    @property
    def shared(self) -> bool:
        """Whether all arms have one parameter."""
        return self.mu.ndim == 1

    @property
    def bernoulli(self) -> bool:
        """Whether rewards are 0 or 1."""
        return self.reward_law == "bernoulli"

    @property
    def has_intercept(self) -> bool:
        """Whether the first feature is the constant 1."""
        return self.intercept is not None

    @property
    def feature_labels(self) -> tuple[Label, ...]:
        """`features`, after "intercept" where there is one."""
        return (INTERCEPT, *map(str, self.features)) if self.has_intercept else self.features

    @cached_property
    def eta(self) -> Array:
        """(arm, feature): the best linear predictor of the reward from y, Dᵀμ.

        For Bernoulli rewards it is on the probability scale, and assumes normal contexts.
        """
        baseline, slopes = self._baseline, self._slopes
        if self.bernoulli:
            # Stein's lemma: the slopes shrink by the mean derivative of the link.
            probability = expit(
                baseline[:, None] + self._sd(self.sensor.context_cov)[:, None] * _NODES
            )
            baseline = probability @ _WEIGHTS
            slopes = slopes * (probability * (1 - probability) @ _WEIGHTS)[:, None]
        return np.column_stack([baseline, slopes]) if self.has_intercept else slopes

    @cached_property
    def residual_sd(self) -> Array:
        """(arm,): the root mean square of r − yᵀη, which is √(σ² + μᵀCμ)."""
        if not self.bernoulli:
            return np.hypot(self.reward_sd, self._sd(self.sensor.error_cov))
        slopes = self.eta[:, self.has_intercept :]
        rate = self.eta[:, 0] if self.has_intercept else 0.5
        explained = ((slopes @ self.sensor.obs_cov) * slopes).sum(1) + self.has_intercept * rate**2
        return np.sqrt(rate - explained)

    def revealed(self) -> Self:
        """The same world with x seen exactly, as in an ordinary contextual bandit."""
        clear = replace(self.sensor, A=np.eye(self.sensor.context_dim), noise_cov=0)
        return replace(self, sensor=clear, features=None)

    def record(self) -> dict[str, Any]:
        """All the settings, for a run to keep."""
        return to_record(self)

    def draw(self, streams: Sequence[np.random.Generator], rounds: int) -> Rounds:
        """The next `rounds` rounds. A round's reward noise is one draw, whichever arm is played."""
        shape = rounds, 1 if self.common else self.n_arms
        if self.sensor.gaussian and self.reward_law == Law():
            # x integrates out exactly, which saves most of the random numbers.
            y, value, reward = gaussian_rounds(
                streams[0], *shape, self._obs_root, self.has_intercept, self.eta, self.residual_sd
            )
            return Rounds(y, value, value, reward)

        sensor = self.sensor
        x, y = (part.reshape(*shape, -1) for part in sensor.draw(streams, rounds * shape[1]))
        signal = self._baseline + np.vecdot(x, self._mu)
        value = self._baseline + np.vecdot(y, self._slopes)
        if self.bernoulli:
            reward = (streams[2].random((rounds, 1)) < expit(signal)).astype(float)
            hidden = self._sd(sensor.error_cov)[:, None]
            value = expit(value[..., None] + hidden * _NODES) @ _WEIGHTS
        else:
            reward = signal + self.reward_sd * self.reward_law.draw(streams[2], (rounds, 1))
        return Rounds(with_intercept(y) if self.has_intercept else y, value, value, reward)

    @cached_property
    def _mu(self) -> Array:
        return np.broadcast_to(self.mu, (self.n_arms, self.sensor.context_dim))

    @cached_property
    def _slopes(self) -> Array:
        return self._mu @ self.sensor.predictor

    @cached_property
    def _baseline(self) -> Array:
        return np.zeros(self.n_arms) + (self.intercept if self.has_intercept else 0)

    @cached_property
    def _obs_root(self) -> Array:
        lower = lower_root(root(self.sensor.obs_cov))
        if self.has_intercept:
            lower = block_diag(1.0, lower)
        return np.ascontiguousarray(lower)

    def _sd(self, cov: Array) -> Array:
        return np.sqrt(((self._mu @ cov) * self._mu).sum(1).clip(0))


# Gauss-Hermite quadrature against the standard normal density.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
_WEIGHTS /= _WEIGHTS.sum()
