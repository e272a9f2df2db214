"""How well a twin reproduces its log, when it plays the log's own rounds and arms."""

import numpy as np
import xarray as xr

from bayesbandit.evaluation.twins.misfit import Misfit
from bayesbandit.online.policies.scoring import generator
from bayesbandit.validate import Array
from bayesbandit.world.twin import Replicate, Twin

STATISTICS = {
    "mean": "the mean reward",
    "sd": "the rewards' SD",
    "commonest": "the share of the commonest reward",
    "tail": "the share of large rewards",
    "between_stretches": "the change over time",
    "between_units": "the differences between units",
}
DRAWS = 40
MOST_ROUNDS, MOST_PAIRS = 20_000, 500_000  # that each draw plays, and those times the arms
TAIL = 0.95  # Rewards above this quantile are large.
# A statistic is missed if it is so many SDs of the draws from their mean, and so far in proportion.
SDS, MATERIAL = 4.5, 0.1
LEAST_EVENTS = 20  # rewards but the commonest, without which an arm's statistics are too skewed


def likeness(twin: Twin, misfit: Misfit, rng: np.random.Generator) -> xr.Dataset:
    """A posterior predictive check (Gelman, Meng and Stern 1996, Statistica Sinica 6:733)."""
    arms = len(twin.arms)
    some = slice(None, None, -(-len(misfit.played) // min(MOST_ROUNDS, MOST_PAIRS // arms)))
    rows, arm, cluster = misfit.played[some].copy(), misfit.arm[some], misfit.cluster[some]
    reward = twin.surface.origin + twin.surface.unit * misfit.rows.reward[rows]
    values, counts = np.unique(reward, return_counts=True)
    commonest, large = values[counts.argmax()], np.quantile(reward, TAIL)
    plays = np.bincount(arm, minlength=arms)
    groupings = misfit.stretch[some], cluster if twin.people else 0 * arm
    cells = [np.unique(by * arms + arm, return_inverse=True)[1] for by in groupings]

    def mean(values: Array) -> Array:
        return np.bincount(arm, values, arms) / plays.clip(1)

    def statistics(reward: Array) -> list[Array]:
        centred = reward - mean(reward)[arm]
        between = [(np.bincount(cell, centred) / np.bincount(cell))[cell] for cell in cells]
        sd, *spreads = (np.sqrt(mean(each**2)) for each in (centred, *between))
        return [mean(reward), sd, mean(reward == commonest), mean(reward > large), *spreads]

    def draw() -> list[Array]:
        world = Replicate(twin, twin.surface.error(rng), np.zeros(1, np.int64))
        paid = world.at(rows, generator(int(rng.integers(2**63))), cluster).reward
        return statistics(paid[np.arange(len(rows)), arm])

    logged, draws = np.array(statistics(reward)), np.array([draw() for _ in range(DRAWS)])
    centre, sd = draws.mean(0), draws.std(0, ddof=1)
    # What a gap is a share of: a mean's own size counts only as far as its rewards' SD.
    size = np.maximum(np.abs(logged), np.abs(centre))
    size[0] = np.minimum(size[0], logged[1])
    missed = np.abs(logged - centre) > np.maximum(SDS * sd, MATERIAL * size)
    missed &= mean(reward != commonest) * plays >= LEAST_EVENTS
    missed[2] &= counts.max() >= LEAST_EVENTS  # Continuous rewards have no commonest.
    dims = "statistic", "arm"
    numbers = {"logged": logged, "simulated": centre, "simulated_sd": sd}
    table = xr.Dataset(
        {name: (dims, np.where(plays > 0, values, np.nan)) for name, values in numbers.items()},
        {"statistic": list(STATISTICS)},
    ).assign(reproduced=(dims, ~missed))
    return table if twin.people else table.drop_sel(statistic="between_units")
