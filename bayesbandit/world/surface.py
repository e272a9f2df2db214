"""A twin's expected rewards, and how far they may be off."""

from typing import NamedTuple

import numpy as np

from bayesbandit.compiled import kernel
from bayesbandit.links import LINKS
from bayesbandit.validate import Array


class Surface(NamedTuple):
    """At a row, an arm's mean is link⁻¹(score + columns · δ), for the fit's error δ.

    Means are in standard units. The reward is `origin` + `unit` × that.
    """

    link: str
    origin: float
    unit: float
    lowest: float  # of the means
    highest: float
    score: Array  # (row, arm)
    columns: Array  # (row, arm or 1, column), in single precision. The first is always 1.
    root: Array  # (arm or 1, source, column): δ = z @ root, for standard normal z
    arm_sd: Array  # (arm,): of a further error in each arm's level
    level_sd: float  # of a further error in the level of all arms

    def error(self, rng: np.random.Generator) -> Array:
        """(arm, column): one draw of δ."""
        arms = self.score.shape[1]
        error = np.vecmat(rng.standard_normal(self.root.shape[:2]), self.root) * np.ones((arms, 1))
        error[:, 0] += self.arm_sd * rng.normal(size=arms) + self.level_sd * rng.normal()
        return error

    def means(self, rows: Array, error: Array, effects: Array | float = 0.0) -> Array:
        """(round, arm): at some `rows`, with people's `effects` on the link's scale."""
        score = _scores(self.score, self.columns, rows, error.astype(np.float32))
        return self.mean_of(score + effects)

    def mean_of(self, score: Array) -> Array:
        """The inverse link, kept within the means that are possible."""
        return LINKS[self.link].inverse(score).clip(self.lowest, self.highest)


@kernel
def _scores(score: Array, columns: Array, rows: Array, error: Array) -> Array:
    out = np.empty((len(rows), score.shape[1]))
    for i, row in enumerate(rows):
        for arm in range(score.shape[1]):
            view, total = min(arm, columns.shape[1] - 1), np.float32(0)
            for j in range(columns.shape[2]):
                total += columns[row, view, j] * error[arm, j]
            out[i, arm] = score[row, arm] + total
    return out
