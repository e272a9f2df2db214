"""What is lost by playing the arm that the closed form thinks best."""

from typing import NamedTuple

import numpy as np

from bayesbandit.checks import thresholds
from bayesbandit.checks.quantities import Quantities
from bayesbandit.links import LINKS
from bayesbandit.online.policies.probabilities import shares
from bayesbandit.validate import Array


class Loss(NamedTuple):
    """In the reward's units, for each round."""

    lost: float  # beyond what noise alone would show
    gain: float  # of the best arm over uniform play
    shown: bool  # whether noise alone would seldom show as much

    @property
    def share(self) -> float:
        """Of what there is to gain."""
        return min(self.lost / self.gain, 1.0) if self.gain else 0.0


def loss(quantities: Quantities, moved: Array | float = 0.0) -> Loss:
    """By the shape-free estimate's account, with each arm's expected rewards `moved` by so much.

    Any noisy estimate finds fault with another's choices. So the same loss is worked out for
    estimates that differ from the closed form by noise alone, and their mean is taken off.
    """
    inverse, offered = LINKS[quantities.closed.link].inverse, quantities.offered
    at_points = slice(quantities.size + 1, None)
    closed = quantities.at_points(quantities.closed.mean)
    chosen = shares(np.where(offered, closed, -np.inf))

    def regret(values: Array, played: Array) -> Array:
        return (np.where(offered, values, -np.inf).max(-1) - np.vecdot(values, played)).mean(-1)

    values = inverse(quantities.at_points(quantities.survey.theta)) + moved
    noise = np.stack([quantities.null(arm)[:, at_points] for arm in range(quantities.arms)], -1)
    apparent, null = regret(values, chosen), regret(inverse(closed + noise), chosen)
    return Loss(
        max(float(apparent - null.mean()), 0.0),
        max(float(regret(values, offered / offered.sum(1, keepdims=True))), 0.0),
        bool(apparent > np.quantile(null, thresholds.LOSS_QUANTILE)),
    )
