"""The posterior under test, as the tests need it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesbandit.logs.schema import Rows
from bayesbandit.offline.terms import Terms
from bayesbandit.online.beliefs.approximation import Approximation
from bayesbandit.online.beliefs.straightened import straightened

# A curve's best linear fit is found at this many observations, or fewer with many arms.
FIT_POINTS, FIT_PAIRS = 5000, 200_000


@dataclass(frozen=True)
class ClosedForm:
    """`whole` is a posterior of `rows`."""

    whole: Approximation
    rows: Rows

    @property
    def link(self) -> str:
        """That of its scores."""
        return self.whole.link

    @property
    def has_own_fit(self) -> bool:
        """Whether the tests must start from its own residuals, as no straight fit is like it."""
        return bool(self.whole.curve or self.whole.working)

    @property
    def has_effects(self) -> bool:
        """Whether it has taken its units' effects out of the residuals."""
        return bool(self.whole.working and self.whole.working.units)

    @property
    def reward(self) -> np.ndarray:
        """(round,): the rewards as it took them."""
        return self.whole.working.reward if self.whole.working else self.rows.reward

    @cached_property
    def sample(self) -> Rows:
        """The observations at which curves are straightened."""
        rows = self.rows
        count = max(min(FIT_POINTS, FIT_PAIRS // len(rows.arms)), 3 * len(rows.features))
        spaced = rows.spaced(count)
        wild = Terms(rows).outlying(rows.chosen[spaced])
        return rows.take(spaced if wild.all() else spaced[~wild])

    @cached_property
    def linear(self) -> Approximation:
        """Its coefficients on the log's own features: itself, unless it has a curve."""
        return straightened(self.whole, self.sample) if self.whole.curve else self.whole

    @cached_property
    def narrow(self) -> Approximation:
        """The same, had no sandwich widened it."""
        working = self.whole.working
        return (
            straightened(self.whole, self.sample, working.narrow_root) if working else self.linear
        )

    def bend(self, y: np.ndarray) -> np.ndarray:
        """(round, arm or 1): what its scores at `y` have beyond those of `linear`."""
        return self.whole.linear_predictor(y) - self.linear.linear_predictor(y)
