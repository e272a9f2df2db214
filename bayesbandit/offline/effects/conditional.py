"""The effects' posterior under a normal likelihood, for NumPy arrays and PyTensor variables."""

from collections.abc import Callable
from typing import Any, NamedTuple

SD_NAMES = "unit_sd", "unit_arm_sd"


class Conditional(NamedTuple):
    """A cell's effect is t = u + v, with u ~ N(0, τ²) for its unit and v ~ N(0, ω²) of its own.

    It multiplies the cell's likelihood by exp(g t − I t² / 2), for score g and information I.
    Completing the square in v, and then in u (Searle, Casella and McCulloch 1992, Variance
    Components, on the one-way model), gives

        v | u ~ N(ω² k (g − I u), ω² k),   k = 1 / (1 + ω² I)
        u ~ N(τ² K G, τ² K),               K = 1 / (1 + τ² Σ k I),   G = Σ k g
    """

    information: Any  # (cell, ...): I
    score: Any  # (cell, ...): g
    unit_sd: Any  # τ
    cell_sd: Any  # ω
    cell_shrink: Any  # (cell, ...): k
    unit_shrink: Any  # (unit, ...): K
    unit_score: Any  # (unit, ...): G
    of_cell: Any  # (cell,): its unit

    @classmethod
    def of(
        cls, information: Any, score: Any, sds: Any, of_cell: Any, sum_cells: Callable[[Any], Any]
    ) -> "Conditional":
        """`sds` holds τ and ω."""
        unit_sd, cell_sd = sds
        k = 1 / (1 + cell_sd**2 * information)
        unit_shrink = 1 / (1 + unit_sd**2 * sum_cells(k * information))
        unit_score = sum_cells(k * score)
        return cls(information, score, unit_sd, cell_sd, k, unit_shrink, unit_score, of_cell)

    def unit_effect(self, deviate: Any = 0.0) -> Any:
        """u / τ, that many posterior SDs from its mean."""
        return self.unit_sd * self.unit_shrink * self.unit_score + self.unit_shrink**0.5 * deviate

    def cell_effect(self, unit_effect: Any, deviate: Any = 0.0) -> Any:
        """v / ω likewise, given u / τ."""
        left = self.score - self.information * (self.unit_sd * unit_effect)[self.of_cell]
        return self.cell_sd * self.cell_shrink * left + self.cell_shrink**0.5 * deviate

    def total(self, unit_effect: Any, cell_effect: Any) -> Any:
        """(cell, ...): t, from u / τ and v / ω."""
        return (self.unit_sd * unit_effect)[self.of_cell] + self.cell_sd * cell_effect

    @property
    def mean(self) -> Any:
        """(cell, ...): of t."""
        unit_effect = self.unit_effect()
        return self.total(unit_effect, self.cell_effect(unit_effect))

    @property
    def variance(self) -> Any:
        """(cell, ...): of t, which is ω² k + k² τ² K."""
        unit_var = (self.unit_sd**2 * self.unit_shrink)[self.of_cell]
        return self.cell_shrink * (self.cell_sd**2 + self.cell_shrink * unit_var)

    def log_gain(self, maths: Any) -> tuple[Any, Any]:
        """log E exp(Σ g t − I t² / 2) under the prior, as terms for each cell and each unit."""
        k, unit_shrink = self.cell_shrink, self.unit_shrink
        return (
            (maths.log(k) + k * (self.cell_sd * self.score) ** 2) / 2,
            (maths.log(unit_shrink) + unit_shrink * (self.unit_sd * self.unit_score) ** 2) / 2,
        )
