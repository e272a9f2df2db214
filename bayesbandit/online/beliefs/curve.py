"""How a posterior's score depends on an observation, where that is not simply yᵀη."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from bayesbandit.logs.terms.expansion import Expansion
from bayesbandit.validate import Array


@dataclass(frozen=True, eq=False)
class Curve:
    """The score is cᵀη, for the columns c of `expansion`.

    A `hurdle` has η = (a, b), a purchase rate p = expit(cᵀa) and a mean amount exp(cᵀb). Its score,
    the log of the expected reward, is log p + cᵀb. Around the mean of a, that moves with η as
    ((1 − p) c, c)ᵀη does.
    """

    expansion: Expansion
    hurdle: bool

    @property
    def names(self) -> list[str]:
        """The coefficients'."""
        names = self.expansion.names
        return names + [f"{name} (amount)" for name in names if self.hurdle]

    def score(self, y: Array, eta: Array) -> Array:
        """(..., round, arm), for y (round, arm or 1, feature) and η (..., 1, arm or 1,
        coefficient)."""
        columns = self.expansion(y)
        if not self.hurdle:
            return np.vecdot(columns, eta)
        gate, amount = (np.vecdot(columns, part) for part in np.split(eta, 2, -1))
        return special.log_expit(gate) + amount

    def gradient(self, y: Array, eta: Array) -> Array:
        """(round, arm or 1, coefficient): of the score, in η (arm or 1, coefficient)."""
        columns = self.expansion(y)
        if not self.hurdle:
            return columns
        rest = special.expit(-np.vecdot(columns, np.split(eta, 2, -1)[0]))[..., None]
        return np.concatenate(np.broadcast_arrays(rest * columns, columns), axis=-1)

    def to_json(self) -> str:
        """For a Dataset's attribute `curve`."""
        return json.dumps(self.expansion.record() | {"hurdle": self.hurdle})

    @classmethod
    def from_json(cls, text: str) -> Self:
        """The inverse."""
        return cls(Expansion.from_record(record := json.loads(text)), bool(record["hurdle"]))
