"""Whether today's code, given a simulated log's seed, makes the same choices again."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandit.logs.schema import Rows
from bayesbandit.online.policies.policies import Policy
from bayesbandit.online.simulator.job import Job
from bayesbandit.world.rounds import NO_UNITS, Rounds


def repeats(log: xr.Dataset, rows: Rows, policy: Policy) -> bool:
    """A run stores no propensities, so this is what shows that a replay gives the true ones.

    With the same random numbers, any change in the probabilities changes some of the choices.
    """
    if "seed" not in log.attrs or "replicate" not in log.coords or not len(rows):
        return False
    replicate = int(log["replicate"].item())
    job = Job(
        _Logged(rows),
        [policy],
        horizon=len(rows),
        replicates=range(replicate, replicate + 1),
        seed=int(log.attrs["seed"]),
        checkpoints=np.array([len(rows)]),
        prob=None,
        batch=int(log.attrs.get("batch", 1)),
    )
    job.run(0)
    return np.array_equal(job.outcomes.action[0, 0], rows.action)


class _Logged:
    """A world that shows a log's rounds, and pays the logged reward whichever arm is played."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.shown = rows, 0
        self.arms, self.feature_labels = rows.arms, tuple(rows.features)
        self.eta = np.zeros((len(rows.arms), len(rows.features)))
        self.shared, self.common = rows.shared, rows.y.shape[1] == 1
        self.has_intercept = rows.intercept == 0
        self.unit = NO_UNITS if rows.unit is None else pd.factorize(rows.unit)[0].astype(np.int64)
        self.units = len(self.unit)

    def record(self) -> dict[str, Any]:
        return {}

    def draw(self, streams: Sequence[np.random.Generator], rounds: int) -> Rounds:
        part = self.rows.take(next_rounds := slice(self.shown, self.shown + rounds))
        self.shown += rounds
        reward = part.reward[:, None].repeat(len(self.arms), 1)
        played = np.equal.outer(part.action, np.arange(len(self.arms))).astype(float)
        # With the played arm as the best, an oracle repeats its choices too.
        return Rounds(part.y, played, reward, reward, self.unit[next_rounds])
