"""A log with its truth, and the parts from which the study's tables are made."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

import bayesbandit as bb

POPULATION = 20_000  # observations, from which the best linear fit to a curved truth is found

type Mean = Callable[[np.ndarray], np.ndarray]


class Case(NamedTuple):
    """`expected` maps features (round, arm, feature) to the true means (round, arm), as they are at
    the log's end. The arm axis of `population` has length 1 for a common observation."""

    log: xr.Dataset
    expected: Mean
    population: np.ndarray
    options: dict[str, Any]  # of `compare`


class Kind(NamedTuple):
    """`make(seed, rounds, strength)` gives a case. `strength` scales its fault or its signal."""

    make: Callable[[int, int, float], Case]
    causes: str = ""  # those that would be right, if its intervals fail
    rounds: tuple[int, int] = 3000, 12_000
    curable: bool = False  # whether some belief can mend it
    short: bool = False  # whether it is too short to test, at the smaller size
    searches: float = np.inf  # the logs on which a remedy is looked for, where that is slow


class Table:
    """Rounds with normal features, random arms and a linear signal, for a kind to alter."""

    def __init__(self, seed: int, rounds: int, arms: int = 3, features: int = 2) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.rounds, self.arms = rounds, arms
        self.levels = rng.normal(0, 0.2, arms)
        self.slopes = rng.normal(0, 0.45 / np.sqrt(max(features, 1)), (arms, features))
        self.arm = rng.integers(arms, size=rounds)
        self.features: Callable[[int], np.ndarray] = lambda n: rng.normal(size=(n, features))
        self.mean: Mean = self.linear  # from x (round, feature) to (round, arm)

    def linear(self, x: np.ndarray) -> np.ndarray:
        return self.levels + x @ self.slopes.T

    @cached_property
    def x(self) -> np.ndarray:
        return self.features(self.rounds)

    @property
    def signal(self) -> np.ndarray:
        """The played arm's true mean."""
        return self.mean(self.x)[np.arange(self.rounds), self.arm]

    def set_slopes(self, length: float) -> None:
        """Give every arm's slopes one length, where that decides how large a fault is."""
        self.slopes *= length / np.linalg.norm(self.slopes, axis=1, keepdims=True)

    def noise(self) -> np.ndarray:
        return self.rng.normal(size=self.rounds)

    def case(self, reward: np.ndarray, rows: Any = slice(None), **roles: np.ndarray) -> Case:
        """Of the given `rows`. `roles` are further columns, such as `unit`. The posterior
        to judge takes the rounds as independent, whatever they are."""
        frame = pd.DataFrame(self.x).add_prefix("x")
        features = list(frame)
        frame = frame.assign(arm=self.arm, reward=reward * 1.0, **roles).iloc[rows]
        log = bb.read_log(frame, features=features, **{role: role for role in roles})
        x = self.features(POPULATION)
        population = np.column_stack([np.ones(len(x)), x])[:, None]
        options = {"prior": bb.Belief(units=False)} if "unit" in roles else {}
        return Case(log, lambda y: self.mean(y[:, 0, 1:])[:, log.arm.values], population, options)
