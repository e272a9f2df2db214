"""The best linear fit to a posterior's curve: what stands in for its coefficients on y itself."""

import numpy as np
from scipy import special

from bayesbandit.grouping import entry
from bayesbandit.links import LINKS
from bayesbandit.logs.schema import Rows
from bayesbandit.online.beliefs.approximation import Approximation, Marginals
from bayesbandit.online.beliefs.gaussian import t_variance
from bayesbandit.validate import Array

RANK_TOLERANCE = 1e-9  # for features of unit length
POPULATION = 4000  # observations, which give a curve's best linear fit closely enough
DRAWS = 200  # They place the ends of a 90% interval to within about 0.1 SD.
DRAWN_POINTS, POINTS_PER_FEATURE = 200, 4  # at which each draw is worked out: the larger of the two


def linear_map(y: Array) -> Array:
    """Y⁺ᵀ, for observations (..., point, feature): its transpose fits them by least squares."""
    scale = np.linalg.norm(y, axis=-2, keepdims=True)
    scale[scale == 0] = 1
    return np.linalg.pinv(y / scale, rtol=RANK_TOLERANCE).mT / scale


def straightened(closed: Approximation, sample: Rows, root: Array | None = None) -> Approximation:
    """On the scale of its link, at the observations of `sample`; with another `root`, if given."""
    root = closed.root if root is None else root
    if not closed.curve:
        return Approximation.from_root(closed.mean, root, closed.dof, sample, closed.link)
    means, roots = [], []
    for block, eta in enumerate(closed.mean[:, None]):
        y = (sample.by_arm[sample.offered[:, block], block] if len(root) > 1 else sample.chosen)[
            :, None
        ]
        fit = linear_map(y[:, 0]).T
        means.append(fit @ closed.curve.score(y, eta)[:, 0])
        loadings = root[block] @ (fit @ closed.curve.gradient(y, eta)[:, 0]).T
        roots.append(np.linalg.qr(np.vstack([loadings, 0 * fit @ fit.T]), mode="r"))
    return Approximation.from_root(
        np.array(means), np.array(roots), closed.dof, sample, closed.link
    )


class RewardScale:
    """On the reward's own scale, as a world's η is, at observations `y` (point, arm or 1,
    feature)."""

    def __init__(self, y: Array, arms: int) -> None:
        self.y, self.few = y, y[: max(DRAWN_POINTS, POINTS_PER_FEATURE * y.shape[2])]
        self.fit, self.few_fit = (linear_map(each.swapaxes(0, 1)) for each in (self.y, self.few))
        self.arms = arms

    def __call__(self, closed: Approximation, prob: float) -> Marginals:
        """(arm, feature). The centre comes from all points, and draws give the spread around it."""
        if closed.link == "identity" and not closed.curve:
            return closed.coefficients(self.arms, prob)
        inverse, size = LINKS[closed.link].inverse, closed.root.shape[1]
        # Each coordinate has every quantile once, and the draws come in opposite pairs.
        half = np.tile(special.ndtri((np.arange(DRAWS // 2) + 0.5) / (DRAWS // 2)), (size, 1))
        half = np.random.default_rng(0).permuted(half, axis=1).T
        roots, ends = closed.root * np.sqrt(t_variance(closed.dof))[:, None, None], []
        centre = inverse(closed.linear_predictor(self.y))
        for arm in range(self.arms):
            block, view = entry(arm, len(roots)), entry(arm, self.y.shape[1])
            own = centre[:, entry(arm, centre.shape[1])]
            eta, y = (
                closed.mean[block] + np.vstack([half, -half]) @ roots[block],
                self.few[:, [view]],
            )
            scores = closed.curve.score(y, eta) if closed.curve else y[:, 0] @ eta.T
            draws = own @ self.fit[view] + (inverse(scores.T) - own[: len(y)]) @ self.few_fit[view]
            bounds = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0, method="hazen")
            ends.append([draws.mean(0), draws.std(0), *bounds])
        return Marginals(*np.swapaxes(ends, 0, 1))
