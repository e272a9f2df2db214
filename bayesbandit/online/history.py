"""Move between an agent's journal and the log schema."""

import json
from typing import Any

import numpy as np
import xarray as xr

from bayesbandit.logs.schema import pack, unpack, with_pending
from bayesbandit.online.journal import DECISIONS, REWARDS, Journal, new_journal
from bayesbandit.online.policies import Policy, Thompson
from bayesbandit.records import from_record
from bayesbandit.validate import Label


def to_log(journal: Journal, arms: list[Label], features: list[str], common: bool) -> xr.Dataset:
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
    y = (journal.y[:count, 0] if common else journal.y[:count]).copy()
    outcome = journal.action[:count], journal.reward[:count].copy()
    return pack(y, *outcome, arms, features, np.arange(count) + 1, **extras)


def from_log(log: xr.Dataset) -> tuple[Journal, Any]:
    """A journal that holds the log's rounds, pending ones too, and those rounds as `Rows`."""
    log, waiting = with_pending(log)
    rows = unpack(log, allow_empty=True)
    count, arms = len(rows), len(rows.arms)
    journal = new_journal(count + 64, arms if "arm" in log.y.dims else 1, arms, len(rows.features))
    journal.y[:count], journal.action[:count] = rows.y, rows.action
    journal.available[:count] = True if rows.available is None else rows.available
    journal.reward[:count] = np.where(waiting, np.nan, rows.reward)
    for name in {"propensity", "rescaled"} & set(log):
        getattr(journal, str(name))[:count] = log[name].values
    rewarded = np.flatnonzero(~waiting)
    journal.known[:count] = np.searchsorted(rewarded, np.arange(count))  # as if never late
    if "reward_rank" in log:
        # The log may be a slice, so count again among the rewards that it has.
        rank = log["reward_rank"].values[rewarded]
        rewarded = rewarded[np.argsort(rank)]
        known = np.searchsorted(np.sort(rank), log["rewards_known"].values, side="right")
        if (known > journal.known[:count]).any() or (np.diff(known) < 0).any():
            raise ValueError("the log's rounds are not in the order in which they were played")
        journal.known[:count] = known
    journal.arrivals[: len(rewarded)] = rewarded
    journal.tally[:] = count, len(rewarded)
    return journal, rows


def logged_policy(log: xr.Dataset) -> Policy:
    """The policy that made the log, if it says, and otherwise the default."""
    if "policy" in log.attrs:
        return from_record(json.loads(log.attrs["policy"]))
    if "policies" in log.attrs and "policy" in log.coords:
        return from_record(json.loads(log.attrs["policies"])[str(log["policy"].item())])
    return Thompson()
