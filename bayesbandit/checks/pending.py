"""Whether the rounds that still wait for a reward could change the answer."""

from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy import special

from bayesbandit import validate
from bayesbandit.checks import thresholds
from bayesbandit.checks.findings import Finding
from bayesbandit.logs.schema import Rows, positions
from bayesbandit.validate import Array

STRATA = 20  # of time, as late rounds are pending more often, and go to other arms than early ones
FEWEST_EXTRA = 5  # pending rounds beyond an arm's share, below which the normal test is not sound
HARMLESS_SHIFT = 0.5  # SDs. An interval that is off by this much still covers 86%.
LARGE_SHARE = 0.2  # From here it is not enough that all arms wait alike.


class Pending(NamedTuple):
    """The rounds with no reward. Those that are `overdue` came before one that has its reward."""

    waiting: Array  # (arm,)
    overdue: Array  # (stratum, arm)
    rewarded: Array  # (stratum, arm)

    @classmethod
    def of(cls, log: xr.Dataset, rows: Rows) -> Self | None:
        """Among the first `rows` of `log`; None if there are none."""
        if not log.sizes.get("pending") or "pending_action" not in log:
            return None
        arms, time = len(rows.arms), log["pending"].values
        action = positions(log["pending_action"].values, rows.arms)
        known, early = action >= 0, time < rows.time.max()
        counted = known & (early | (len(rows) == log.sizes["time"]))
        edges = np.sort(rows.time)[np.arange(1, STRATA) * len(rows) // STRATA]

        def table(time: Array, action: Array) -> Array:
            cell = np.searchsorted(edges, time) * arms + action
            return np.bincount(cell, minlength=STRATA * arms).reshape(STRATA, arms)

        overdue = table(time[known & early], action[known & early])
        count = np.bincount(action[counted], minlength=arms)
        return cls(count, overdue, table(rows.time, rows.action)) if counted.any() else None

    @property
    def overdue_share(self) -> Array:
        """(arm,): of the rounds that could have had a reward by now."""
        return self.overdue.sum(0) / (self.overdue + self.rewarded).sum(0).clip(1)

    def to_dataset(self, rows: Rows) -> xr.Dataset:
        """Each arm's `count` of pending rounds, and their `share` of its rounds."""
        share = self.waiting / (self.waiting + self.rewarded.sum(0)).clip(1)
        return xr.Dataset(
            {"count": ("arm", self.waiting), "share": ("arm", share)}, {"arm": rows.arms}
        )

    def unequal(self, rows: Rows) -> Finding | None:
        """Arms that wait more than the rest, by Mantel and Haenszel's test (1959, JNCI 22:719); if
        their extra rounds, with the most extreme of the logged rewards, would move their means."""
        rounds = (self.overdue + self.rewarded).astype(float)
        total = rounds.sum(1, keepdims=True).clip(1)
        rate = self.overdue.sum(1, keepdims=True) / total
        extra = (self.overdue - rate * rounds).sum(0)
        variance = (rate * (1 - rate) * rounds * (total - rounds) / (total - 1).clip(1)).sum(0)
        p_value = special.ndtr((0.5 - extra) / np.sqrt(variance).clip(1e-9))
        extreme = np.abs(rows.reward - rows.reward.mean()).max()
        matters = extra * extreme > HARMLESS_SHIFT * rows.reward.std() * np.sqrt(rounds.sum(0))
        slow = (p_value < thresholds.TEST_LEVEL / len(extra)) & (extra >= FEWEST_EXTRA) & matters
        if not slow.any():
            return None
        waiting, played = self.overdue.sum(0), rounds.sum(0)
        own, rest = (waiting[arms].sum() / played[arms].sum().clip(1) for arms in (slow, ~slow))
        detail = (
            f"{own:.1%} of the rewards of arm {validate.listing(rows.arms[slow], 3)} are still "
            f"pending, against {rest:.1%} of the others', and may be unlike those that have come"
        )
        return Finding("pending_rewards", detail)
