"""Logs whose rewards call for each kind of reference."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

import bayesbandit as bb

# From the linear signal, the features and a generator, to the rewards.
REWARDS: dict[str, Callable[..., np.ndarray]] = {
    "normal": lambda s, y, rng: rng.normal(s),
    "clicks": lambda s, y, rng: rng.random(len(s)) < expit(s - 2),
    "1% clicks": lambda s, y, rng: rng.random(len(s)) < expit(s - 4.8),
    "counts": lambda s, y, rng: rng.negative_binomial(2, 2 / (2 + np.exp(s))),
    "spend": lambda s, y, rng: (rng.random(len(s)) < expit(s - 1)) * rng.gamma(2, np.exp(s / 2)),
    "heavy tails": lambda s, y, rng: s + rng.standard_t(3, len(s)),
    "uneven noise": lambda s, y, rng: rng.normal(s, np.exp(0.5 * y[:, 0])),
}


def table(kind: str, rows: int, arms: int = 5, features: int = 10, seed: int = 0) -> pd.DataFrame:
    """Arms played at random, on correlated normal features."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(rows, features)) + 0.5 * rng.normal(size=(rows, 1))
    arm = rng.integers(arms, size=rows)
    slopes = rng.normal(size=(arms, features)) * 0.6 / np.sqrt(features)
    signal = np.vecdot(y, slopes[arm]) + 0.2 * rng.normal(size=arms)[arm]
    reward = REWARDS[kind](signal, y, rng).astype(float)
    return pd.DataFrame(y).add_prefix("y").assign(arm=arm, reward=reward)


def log(kind: str, rows: int, **options: Any) -> xr.Dataset:
    """The same, as a log."""
    return bb.read_log(table(kind, rows, **options), features="y*")
