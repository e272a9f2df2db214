"""A Gaussian posterior as a value, whichever system computed it."""

from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.grouping import chunks, entry
from bayesbandit.links import LINKS
from bayesbandit.logs.schema import Rows
from bayesbandit.online.beliefs import labelled
from bayesbandit.online.beliefs.curve import Curve
from bayesbandit.online.beliefs.gaussian import t_variance
from bayesbandit.validate import Array
from bayesbandit.world.sensor import root as symmetric_root

PIECE = 8192  # rounds at a time, so that their columns stay in cache


class Marginals(NamedTuple):
    """The means, SDs and equal-tailed intervals of some quantities."""

    mean: Array
    sd: Array
    lower: Array
    upper: Array

    @classmethod
    def of_t(cls, mean: Array, scale: Array, dof: Array, prob: float) -> "Marginals":
        """Of mean + scale × a standard Student-t."""
        half = scale * stdtrit(dof, (1 + prob) / 2)
        return cls(mean, scale * np.sqrt(t_variance(dof)), mean - half, mean + half)

    def named(self, prefix: str) -> dict[str, Array]:
        """By name, as in "eta_mean"."""
        return {f"{prefix}{name}": values for name, values in self._asdict().items()}


class Working(NamedTuple):
    """How a belief took its log's rows, which a check needs to know."""

    reward: Array  # (round,), after any clipping, and less its unit's effect
    variance: Array  # (round,): what it took each to have
    narrow_root: Array  # the posterior's root, had no sandwich widened it
    scale: Array  # (block,): the root of its last part's dispersion
    units: bool  # whether they had effects


class Approximation:
    """A posterior of the coefficients η, under which link(expected reward) = yᵀη.

    `compare` judges one against a log, and `predict` gives its expected rewards.

    Parameters
    ----------
    mean : (arm, feature), or (feature,) for one parameter that all arms share
        A bare array follows the log's order, intercept included. A DataFrame, Series or DataArray
        is matched to the log by its labels.
    cov : (arm, feature, feature), or (arm, feature) for its diagonal
        Without the arm axis, every arm has the same. Arms that do not share η are independent.
    link
        "identity", "logit" or "log".
    dof
        For a multivariate Student-t under the identity link: one number above 2, or one for each
        arm. `cov` is still its covariance.

    Examples
    --------
    >>> theirs = Approximation([[0.0, 1.0], [0.5, -1.0]], np.full((2, 2), 0.01), link="logit")
    >>> theirs
    Approximation(2 arms, 2 features, link='logit')
    """

    stored_as = "approximation"
    curve: Curve | None = None  # for a belief with terms or a hurdle
    working: Working | None = None

    def __init__(self, mean: Any, cov: Any, link: str = "identity", *, dof: Any = np.inf) -> None:
        self.link = validate.one_of("link", link, LINKS)
        mean, cov, self.arms, self.features = labelled.moments(mean, cov)
        self.shared, self.mean = mean.ndim == 1, np.atleast_2d(mean)
        dof = np.asarray(dof, float)
        if dof.shape not in ((), (len(self.mean),)) or not (dof > 2).all():
            raise InputError("dof must be above 2: one number, or one for each arm")
        if link != "identity" and np.isfinite(dof).any():
            raise InputError(f"dof is for the identity link, and conflicts with {link!r}")
        self.dof = np.full(len(self.mean), dof)
        # η = mean + t @ root, for a standard multivariate t.
        self.root = np.array([symmetric_root(each).T for each in cov])
        self.root /= np.sqrt(t_variance(self.dof))[:, None, None]
        self.noise_sd: Array | None = None  # (block,), where the model has one

    @classmethod
    def from_root(
        cls,
        mean: Array,
        root: Array,
        dof: Array,
        rows: Rows,
        link: str = "identity",
        noise_sd: Array | None = None,
    ) -> Self:
        """For a belief: η = mean + t @ root, for each arm of `rows` or once for all."""
        self = cls.__new__(cls)
        self.mean, self.root, self.dof, self.link, self.noise_sd = mean, root, dof, link, noise_sd
        self.arms, self.features, self.shared = rows.arms, rows.features, len(mean) == 1
        return self

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> Self:
        """From what `posterior` returns, or any Dataset with the variables `mean` and `cov`."""
        prefix = "eta_" * ("eta_mean" in data)
        if f"{prefix}mean" not in data or f"{prefix}cov" not in data:
            raise InputError("a posterior needs the variables 'mean' and 'cov'")
        mean, cov, link = data[f"{prefix}mean"], data[f"{prefix}cov"], data.attrs.get("link")
        self = cls(mean, cov, link or "identity", dof=data.get("dof", np.inf))
        if "curve" in data.attrs:
            self.curve = Curve.from_json(data.attrs["curve"])
            if self.features is None or self.features.tolist() != self.curve.names:
                raise InputError("a posterior with terms or a hurdle needs all of its coefficients")
        return self

    def __repr__(self) -> str:
        arms = "shared" if self.shared else f"{len(self.mean)} arms"
        return f"Approximation({arms}, {self.mean.shape[1]} features, link={self.link!r})"

    @property
    def cov(self) -> Array:
        """(arm, feature, feature). A shared parameter has one entry, here and in `mean`."""
        return self.root.mT @ self.root * t_variance(self.dof)[:, None, None]

    @property
    def inputs(self) -> Array | None:
        """The names of the features that an observation has, if they are known."""
        return np.array(self.curve.expansion.inputs) if self.curve else self.features

    def matched(self, rows: Rows) -> Self:
        """With the arms and features of `rows`, in their order."""
        features = labelled.order(
            "features",
            self.inputs,
            self.mean.shape[1],
            rows.features.astype(str) if self.curve else rows.features,
        )
        if self.curve:
            if (np.diff(features) < 0).any():
                raise InputError(
                    "a posterior with terms or a hurdle needs the features in its order"
                )
            features = np.arange(self.mean.shape[1])
        arms = np.zeros(1, int)
        if self.arms is not None or not self.shared:
            places = labelled.order("arms", self.arms, len(self.mean), rows.arms)
            # That is how `posterior` lists a shared parameter.
            repeated = (self.mean == self.mean[0]).all() and (self.root == self.root[0]).all()
            arms = arms if repeated else places
        mean, root = self.mean[arms][:, features], self.root[arms][..., features]
        matched = self.from_root(mean, root, self.dof[arms], rows, self.link)
        if self.curve:
            matched.curve, matched.features = self.curve, self.features
        return matched

    def blocks(self, arms: int) -> Array:
        """Each arm's position in `mean`, `root` and `dof`."""
        return entry(np.arange(arms), len(self.mean))

    def linear_predictor(self, y: Array) -> Array:
        """(round, arm): the mean of yᵀη, for y (round, arm, feature). Either may have one arm."""
        if self.curve:
            return self.curve.score(y, self.mean)
        return y[:, 0] @ self.mean.T if y.shape[1] == 1 else np.vecdot(y, self.mean)

    def at_played(self, rows: Rows) -> Array:
        """(round,): the linear predictor of each round's own arm."""
        parts = []
        for part in chunks(len(rows), PIECE):
            y, eta = rows.chosen[part], self.mean[entry(rows.action[part], len(self.mean))]
            own = (
                self.curve.score(y[:, None], eta[:, None])[:, 0]
                if self.curve
                else np.vecdot(y, eta)
            )
            parts.append(own)
        return np.concatenate(parts)

    def gradient(self, y: Array) -> Array:
        """(round, arm or 1, coefficient): of the linear predictor in η, which without a curve is
        y."""
        return self.curve.gradient(y, self.mean) if self.curve else y

    def loadings(self, y: Array) -> Array:
        """(round, arm, feature): yᵀη is its mean, plus these times a standard multivariate t."""
        return (self.gradient(y).swapaxes(0, 1) @ self.root.mT).swapaxes(0, 1)

    def expected_reward(self, y: Array, prob: float) -> Marginals:
        """Each (round, arm), in the reward's own units."""
        scale, link = np.linalg.norm(self.loadings(y), axis=-1), LINKS[self.link]
        linear = Marginals.of_t(self.linear_predictor(y), scale, self.dof, prob)
        ends = link.inverse(linear.lower), link.inverse(linear.upper)
        return Marginals(*link.moments(linear.mean, linear.sd), *ends)

    def coefficients(self, arms: int, prob: float) -> Marginals:
        """Each (arm, feature)."""
        block = self.blocks(arms)
        scale = np.linalg.norm(self.root, axis=1)
        return Marginals.of_t(self.mean[block], scale[block], self.dof[block, None], prob)

    def to_dataset(self, prob: float = 0.9, **by_arm: Array) -> xr.Dataset:
        """As `posterior` returns it. Where the arms are named, a shared η is repeated for each."""
        count = len(self.mean if self.arms is None else self.arms)
        block, summary = self.blocks(count), self.coefficients(count, prob).named("eta_")
        variables: dict[str, Any] = {name: (("arm", "feature"), v) for name, v in summary.items()}
        variables["eta_cov"] = ("arm", "feature", "other_feature"), self.cov[block]
        noise = {} if self.noise_sd is None else {"residual_sd": self.noise_sd[block]}
        variables |= {k: ("arm", v) for k, v in (noise | {"dof": self.dof[block]} | by_arm).items()}
        labels = {"arm": self.arms, "feature": self.features, "other_feature": self.features}
        data = xr.Dataset(
            variables,
            {dim: values for dim, values in labels.items() if values is not None},
            {"prob": prob, "link": self.link}
            | ({"curve": self.curve.to_json()} if self.curve else {}),
        )
        return data.isel(arm=0) if self.shared and self.arms is None else data

    def to_tree(self) -> xr.DataTree:
        """What `save` stores."""
        return xr.DataTree(self.to_dataset())
