"""Whether a set of MCMC draws can be believed. nutpie itself runs no such checks."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from scipy.special import ndtri

from bayesbandit import runtime, validate
from bayesbandit.grouping import chunks
from bayesbandit.validate import Array
from bayesbandit.version import __version__

# The limits of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), for four chains.
MAX_RHAT, MIN_ESS = 1.01, 400.0
BATCH = 25  # quantities for one thread at a time


class Health(NamedTuple):
    """The worst R-hat and bulk ESS over the identified quantities, and the divergences."""

    rhat: float
    ess: float
    divergences: int

    @property
    def problems(self) -> list[str]:
        """Each failed check, in words. NaN fails."""
        checks = {
            f"R-hat is {self.rhat:.3f}, above {MAX_RHAT}": self.rhat <= MAX_RHAT,
            f"the bulk ESS is {self.ess:.0f}, below {MIN_ESS:.0f}": self.ess >= MIN_ESS,
            f"{self.divergences} transitions diverged": self.divergences == 0,
        }
        return [text for text, passed in checks.items() if not passed]

    def attributes(self, sampler: str, seed: int) -> dict[str, Any]:
        """Those that every fit has."""
        made = {"sampler": sampler, "seed": validate.storable(seed), "version": __version__}
        return self._asdict() | {"problems": "; ".join(self.problems)} | made


def health(posterior: xr.Dataset, sample_stats: xr.Dataset) -> Health:
    """Check every variable of `posterior`, but for entries that the model holds constant."""
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    divergences = int(sample_stats["diverging"].sum()) if "diverging" in sample_stats else 0

    def batches() -> Iterator[tuple[None, Callable[[], Array]]]:
        for variable in posterior.values() if min(shape) > 1 else ():
            values = variable.transpose("chain", "draw", ...).values.reshape(*shape, -1)
            for part in chunks(values.shape[-1], BATCH):
                yield None, partial(_diagnostics, np.moveaxis(values[..., part], -1, 0))

    with ThreadPoolExecutor(cores := runtime.cores()) as pool:
        results = [each for _, each in runtime.completed(pool, batches(), 2 * cores) if each.size]
    if not results:
        return Health(np.nan, np.nan, divergences)
    rhat, ess = np.hstack(results)
    return Health(float(rhat.max()), float(ess.min()), divergences)


def _diagnostics(batch: Array) -> Array:
    """ArviZ's rank R-hat and bulk ESS of each. Its own rank step makes them four times as slow."""
    entries = [draws for draws in np.array(batch, float, order="C") if np.ptp(draws) != 0]
    if not entries:
        return np.empty((2, 0))
    bulk = np.array([_normal_scores(draws) for draws in entries])
    tails = np.array([_normal_scores(np.abs(draws - np.median(draws))) for draws in entries])
    with np.errstate(divide="ignore", invalid="ignore"):  # Chains that never move fail anyway.
        rhat = np.fmax(*(array_stats.rhat(z, method="split") for z in (bulk, tails)))
        return np.array([rhat, array_stats.ess(bulk, method="mean")])


def _normal_scores(draws: Array) -> Array:
    """Φ⁻¹((rank − 3/8) / (count + 1/4)), with ties given their mean rank: their equation (14)."""
    _, which, copies = np.unique(draws, return_inverse=True, return_counts=True)
    twice_rank = 2 * copies.cumsum() - copies + 1
    return _score_table(draws.size)[twice_rank][which]


@lru_cache(maxsize=1)
def _score_table(count: int) -> Array:
    return ndtri((np.arange(2 * count + 1) / 2 - 3 / 8).clip(0) / (count + 1 / 4))
