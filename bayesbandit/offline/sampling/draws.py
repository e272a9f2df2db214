"""What a sampler is asked for, and what it gives."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesbandit import validate
from bayesbandit.records import settle
from bayesbandit.validate import Array

DRAWS = 1000
# The largest of many R-hats passes 1.01 by chance, unless the chains are longer.
MANY_COEFFICIENTS, MORE_DRAWS = 150, 1500
# How each statistic of independent samplers combines into one for the whole draw.
STATISTICS: dict[str, Any] = {
    "lp": np.add, "energy": np.add, "energy_error": np.add, "n_steps": np.add,
    "diverging": np.logical_or, "reached_max_treedepth": np.logical_or, "tree_depth": np.maximum,
    "step_size": np.minimum, "acceptance_rate": np.minimum,
}  # fmt: skip
# nutpie's names for those that ArviZ and PyMC know by others.
NUTPIE_NAMES = {
    "lp": "logp", "reached_max_treedepth": "maxdepth_reached", "tree_depth": "depth",
    "acceptance_rate": "mean_tree_accept",
}  # fmt: skip


class Effort(NamedTuple):
    """One attempt's settings."""

    draws: int  # kept, in each chain
    thinning: int = 1  # This and the rest are for NUTS.
    warm_up: int = 200
    target_accept: float = 0.8


# Where the coordinates make the posterior nearly a standard normal, long steps are safe.
BRISK: dict[str, Any] = {"warm_up": 100, "target_accept": 0.7}
CAREFUL = Effort(2500, 1, 600, 0.95)  # for a fit whose first attempt is unhealthy


@dataclass(frozen=True)
class Sampling:
    """The user's settings. See `fit`."""

    seed: Any = None
    draws: int | None = None
    chains: int = 4
    progress: bool = True
    method: str = "auto"

    def __post_init__(self) -> None:
        settle(self, seed=validate.seed(self.seed), chains=validate.whole("chains", self.chains))
        settle(self, draws=None if self.draws is None else validate.whole("draws", self.draws, 4))
        validate.one_of("method", self.method, ("auto", "nuts"))

    def efforts(self, coefficients: int, nearly_normal: bool = False) -> list[Effort]:
        """The attempts, in order. Asking for more draws never gives a weaker sampler."""
        usual = MORE_DRAWS if coefficients > MANY_COEFFICIENTS else DRAWS
        first = Effort(self.draws or usual, **BRISK if nearly_normal else {})
        if self.draws is None:
            return [first, CAREFUL]
        if self.draws < DRAWS:  # a quick look
            return [first]
        careful = CAREFUL._replace(draws=self.draws, thinning=-(-CAREFUL.draws // self.draws))
        return [careful] if self.draws >= CAREFUL.draws else [first, careful]


@dataclass
class Draws:
    """Values (chain, draw, ...) by name, which independent samplers fill in block by block."""

    blocks: int
    values: dict[str, Array] = field(default_factory=dict)
    statistics: dict[str, Array] = field(default_factory=dict)

    def put(self, name: str, blocks: Any, values: Array) -> None:
        """Store the values of some `blocks`, along the third axis."""
        if name not in self.values:
            self.values[name] = np.empty((*values.shape[:2], self.blocks, *values.shape[3:]))
        self.values[name][:, :, blocks] = values

    def add(self, name: str, values: Array) -> None:
        """Store a shared parameter, or add a term to a log prior."""
        self.values[name] = self.values.get(name, 0.0) + values

    def record(self, **statistics: Array) -> None:
        """Combine one sampler's statistics with the others'."""
        for name, values in statistics.items():
            earlier = self.statistics.get(name)
            self.statistics[name] = values if earlier is None else STATISTICS[name](earlier, values)

    @property
    def sample_stats(self) -> xr.Dataset:
        """For ArviZ."""
        chains, draws = self.statistics["lp"].shape
        variables = {name: (("chain", "draw"), v) for name, v in self.statistics.items()}
        return xr.Dataset(variables, {"chain": range(chains), "draw": range(draws)})
