"""Whether today's code, given a simulated log's seed, makes the same choices again."""

import numpy as np
import xarray as xr

from bayesbandit.logs.schema import Rows
from bayesbandit.online.policies.policies import Policy
from bayesbandit.online.simulator.job import Job
from bayesbandit.online.simulator.logged import LoggedWorld


def repeats(log: xr.Dataset, rows: Rows, policy: Policy) -> bool:
    """A run stores no propensities, so this is what shows that a replay gives the true ones.

    With the same random numbers, any change in the probabilities changes some of the choices.
    """
    if "seed" not in log.attrs or "replicate" not in log.coords or not len(rows):
        return False
    replicate = int(log["replicate"].item())
    job = Job(
        LoggedWorld(rows),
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
