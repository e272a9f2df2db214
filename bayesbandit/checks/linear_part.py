"""Coefficients for a reference whose mean is not linear on the scale of the closed form's link."""

import numpy as np

from bayesbandit.links import LINKS
from bayesbandit.logs.schema import Rows
from bayesbandit.validate import Array

RANK_TOLERANCE = 1e-9  # for features of unit length


class LinearPart:
    """For each draw, the least-squares fit Y⁺ link(mean) at the compared observations Y.

    For the closed form that fit is η itself. It is added up a few observations at a time.
    """

    def __init__(self, points: Rows, link: str, draws: int) -> None:
        shape = len(points), len(points.arms)
        self.link = LINKS[link]
        self.shown = np.ones(shape, bool) if points.available is None else points.available
        self.y = (points.by_arm * self.shown[..., None]).swapaxes(0, 1)  # (arm, point, feature)
        scale = np.linalg.norm(self.y, axis=1, keepdims=True)
        scale[scale == 0] = 1
        self.inverse = np.linalg.pinv(self.y / scale, rtol=RANK_TOLERANCE).mT / scale
        # (arm, feature): which coefficients the observations determine
        self.known = np.isclose((self.inverse * self.y).sum(1), 1, rtol=0, atol=1e-6)
        self.eta = np.zeros((draws, len(points.arms), len(points.features)))
        self.mean, self.sd = np.empty(shape), np.empty(shape)

    def add(self, part: slice, means: Array) -> None:
        """Take in the expected rewards (draw, point, arm) at some of the observations."""
        values = self.link.forward(means)
        self.mean[part], self.sd[part] = values.mean(0), values.std(0)
        for arm, inverse in enumerate(self.inverse):
            self.eta[:, arm] += values[..., arm] @ inverse[part]

    @property
    def bend(self) -> float:
        """The root mean square of what the fit leaves over, in the reference's SDs."""
        left = (self.mean - np.matvec(self.y, self.eta.mean(0)).T) / self.sd.clip(1e-100)
        return float(np.sqrt(np.mean(left[self.shown] ** 2)))
