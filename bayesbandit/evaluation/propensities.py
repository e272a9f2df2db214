"""The probabilities with which a log's arms were played."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import xlogy

from bayesbandit.logs.schema import Rows, refuse
from bayesbandit.online.agent.agent import Agent
from bayesbandit.online.agent.history import logged_policy
from bayesbandit.online.policies.policies import Oracle
from bayesbandit.validate import Array


class Chances(NamedTuple):
    """The played arm's probability, and every arm's if the policy could be rebuilt."""

    played: Array  # (round,)
    every: Array | None  # (round, arm)

    def take(self, rounds: slice) -> "Chances":
        """Some of the rounds."""
        return Chances(self.played[rounds], None if self.every is None else self.every[rounds])


def logged_chances(log: xr.Dataset, rows: Rows, progress: bool) -> Chances:
    """From the log's `propensity`, from a replay of the policy that it records, or from both."""
    each = np.arange(len(rows))
    if "propensity" in log:
        if log["propensity"].dims != ("time",) or log["propensity"].dtype.kind not in "biuf":
            raise ValueError("propensity must be one number for each time: the played arm's")
        played = log["propensity"].values.astype(float)
        refuse(np.isnan(played), rows.time, "the propensity is missing")
        refuse((played <= 0) | (played > 1 + 1e-9), rows.time, "the propensity is not in (0, 1]")
        every = _rebuilt(log, rows, progress)
        # They differ if the agent took over someone else's rounds, or if the log was edited.
        same = every is not None and np.allclose(every[each, rows.action], played, 1e-3, 1e-6)
        return Chances(played, every if same else None)
    if (every := _rebuilt(log, rows, progress)) is None:
        raise ValueError(
            "the log has no propensity, and its policy cannot be replayed from its first round. "
            "Name the column of the played arm's probability with read_log(propensity=...), or "
            "evaluate the whole of a simulated log"
        )
    played = every[each, rows.action].clip(1e-10)
    mean = xlogy(every, every).sum(1)
    spread = np.sqrt(max((xlogy(every, every) * np.log(every.clip(1e-300))).sum() - mean @ mean, 0))
    if np.log(played).sum() < mean.sum() - 6 * spread - 15:
        raise ValueError(
            "the policy that the log records would not have played these arms; was the log edited? "
            "Give it a propensity, from Agent.from_log(original).past_probabilities()"
        )
    return Chances(played, every)


def _rebuilt(log: xr.Dataset, rows: Rows, progress: bool) -> Array | None:
    if "policy" not in log.attrs and not ("policies" in log.attrs and "policy" in log.coords):
        return None
    if isinstance(logged_policy(log), Oracle):
        return np.equal.outer(rows.action, np.arange(len(rows.arms))).astype(float)
    times = np.sort(
        np.concatenate([rows.time, log["pending"] if "pending" in log.dims else rows.time[:0]])
    )
    whole = np.array_equal(times, np.arange(len(times)) + 1) and (np.diff(rows.time) > 0).all()
    if not whole:
        return None
    every = Agent.from_log(log, seed=0).past_probabilities(progress=progress).values
    return every if len(every) == len(rows) else every[rows.time - 1]
