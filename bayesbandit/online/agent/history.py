"""Move between an agent's journal and the log schema."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandit.errors import InputError
from bayesbandit.logs.schema import FOUND_UNIT, Rows, pack, unpack, with_pending
from bayesbandit.online.agent.journal import DECISIONS, REWARDS, Journal, new_journal
from bayesbandit.validate import Label

SPARE_ROWS = 64  # in a new journal, which doubles whenever it is full


def to_log(
    journal: Journal, arms: list[Label], features: list[str], common: bool, units: list[Any]
) -> xr.Dataset:
    """A copy of the journal. `rewards_known` and `reward_rank` record what was known when."""
    count, rewards = journal.tally[DECISIONS], journal.tally[REWARDS]
    rank = np.zeros(count, np.int64)
    rank[journal.arrivals[:rewards]] = np.arange(rewards) + 1
    extras: dict[str, Any] = {
        "propensity": (("time",), journal.propensity[:count].copy()),
        "rewards_known": (("time",), journal.known[:count].copy()),
        "reward_rank": (("time",), rank),
    }
    if journal.rescaled[:count].any():
        extras["rescaled"] = ("time",), journal.rescaled[:count].copy()
    if not journal.available[:count].all():
        extras["available"] = ("time", "arm"), journal.available[:count].copy()
    if units:  # If any is text, all are. A round with none has the empty text.
        extras["unit"] = ("time",), np.array(units + [""] * (count - len(units)))
    y = (journal.y[:count, 0] if common else journal.y[:count]).copy()
    outcome = journal.action[:count], journal.reward[:count].copy()
    return pack(y, *outcome, arms, features, np.arange(count) + 1, **extras)


def from_log(log: xr.Dataset) -> tuple[Journal, Rows]:
    """A journal that holds the log's rounds, pending ones too, and those rounds as `Rows`."""
    log, waiting = with_pending(log)
    rows = unpack(log, allow_empty=True)
    count, arms = len(rows), len(rows.arms)
    journal = new_journal(
        count + SPARE_ROWS, arms if "arm" in log.y.dims else 1, arms, len(rows.features)
    )
    journal.y[:count], journal.action[:count] = rows.y, rows.action
    journal.available[:count] = True if rows.available is None else rows.available
    journal.reward[:count] = np.where(waiting, np.nan, rows.reward)
    for name in {"propensity", "rescaled"} & set(log):
        getattr(journal, str(name))[:count] = log[name].values
    if rows.unit is not None:
        journal.unit[:count] = number_units(rows.unit.tolist(), {})
    rewarded = np.flatnonzero(~waiting)
    journal.known[:count] = np.searchsorted(rewarded, np.arange(count))  # as if never late
    if "reward_rank" in log:
        # The log may be a slice, so count again among the rewards that it has.
        rank = log["reward_rank"].values[rewarded]
        rewarded = rewarded[np.argsort(rank)]
        known = np.searchsorted(np.sort(rank), log["rewards_known"].values, side="right")
        if (known > journal.known[:count]).any() or (np.diff(known) < 0).any():
            raise InputError("the log's rounds are not in the order in which they were played")
        journal.known[:count] = known
    journal.arrivals[: len(rewarded)] = rewarded
    journal.tally[:] = count, len(rewarded)
    return journal, rows


def number_units(labels: list[Any], numbers: dict[str, int]) -> list[int]:
    """Units are numbered as they first appear, in `numbers`. The empty text is no unit. A label
    counts as its text, which is how a log with both kinds stores it."""
    return [-1 if label == "" else numbers.setdefault(str(label), len(numbers)) for label in labels]


def units_of(log: xr.Dataset, rows: Rows) -> list[Any]:
    """Each round's unit, if any. A found code 3 becomes "user #3", as a live 3 is someone else."""
    units = [] if rows.unit is None else rows.unit.tolist()
    column = log.attrs.get(FOUND_UNIT)
    return units if column is None else [f"{column} #{code}" for code in units]


def rewind(journal: Journal, rows: Rows, before: Any) -> tuple[int, int]:
    """Make pending the rewards that came after the decision at time `before`.

    Returns the numbers of decisions and of rewards up to then.
    """
    if not (matches := np.flatnonzero(rows.time == before)).size:
        raise InputError(f"the log has no round at time {before!r}")
    rewards = journal.known[matches[0]]
    journal.reward[journal.arrivals[rewards : journal.tally[REWARDS]]] = np.nan
    return matches[0], rewards


def tally(journal: Journal, arms: list[Label]) -> pd.DataFrame:
    """Each arm's decisions, how many are pending, and the mean of the rewards."""
    count = journal.tally[DECISIONS]
    reward = pd.Series(journal.reward[:count]).groupby(
        pd.Categorical.from_codes(journal.action[:count], arms), observed=False
    )
    return pd.DataFrame(
        {
            "decisions": reward.size(),
            "pending": reward.size() - reward.count(),
            "mean_reward": reward.mean(),
        }
    )
