"""Coefficients for a reference whose mean is not linear on the scale of the closed form's link."""

import numpy as np

from bayesbandit.links import LINKS
from bayesbandit.logs.schema import Rows
from bayesbandit.online.beliefs.straightened import linear_map
from bayesbandit.validate import Array


class LinearPart:
    """For each draw, the least-squares fit Y⁺ link(mean) at the compared observations Y.

    For the closed form that fit is η itself. It is added up a few observations at a time.
    """

    def __init__(self, points: Rows, link: str, draws: int) -> None:
        self.link = LINKS[link]
        y = (points.by_arm * points.offered[..., None]).swapaxes(0, 1)  # (arm, point, feature)
        self.inverse = linear_map(y)
        # (arm, feature): which coefficients the observations determine
        self.known = np.isclose((self.inverse * y).sum(1), 1, rtol=0, atol=1e-6)
        self.eta = np.zeros((draws, len(points.arms), len(points.features)))

    def add(self, part: slice, means: Array) -> None:
        """Take in the expected rewards (draw, point, arm) at some of the observations."""
        values = self.link.forward(means)
        for arm, inverse in enumerate(self.inverse):
            self.eta[:, arm] += values[..., arm] @ inverse[part]
