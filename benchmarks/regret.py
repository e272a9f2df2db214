"""Regret on four public tables, against other bandits that meet the same rows.

The shuttle and the mushroom are played as in the Deep Bayesian Bandits Showdown (Riquelme, Tucker
and Snoek 2018, arXiv:1802.09127). On the paper's tables, regret is against the regression oracle.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import pandas as pd

import bayesbandit as bb
from bayesbandit.online.simulator.job import draw_rounds
from bayesbandit.robust import spreads
from bayesbandit.world.rounds import INTERCEPT, Environment, Rounds, with_intercept
from benchmarks import regret_peers
from benchmarks.harness import DATA, Targets

SPLINES, POOLED = bb.Belief("bernoulli", terms="s(.)"), bb.Belief(pooling="partial")
BELIEFS = {"mushroom": [POOLED, bb.Belief("robust")]}  # The other tables pay 0 or 1.
ROUNDS, SEEDS = 5000, 10  # The beliefs were tuned on other seeds.
VOWPAL_WABBIT_SEEDS = 1  # on which its best setting is found
MEAL, POISONING = 5.0, -35.0  # what eating pays; a poisonous mushroom does either, at even odds


class _Table:
    """An `Environment` whose rounds are rows, with each arm's expected reward in `values`."""

    shared, common, has_intercept = False, True, True

    def __init__(self, features: pd.DataFrame, values: pd.DataFrame) -> None:
        self.y, self.values = with_intercept(features.to_numpy(float)), values.to_numpy(float)
        self.arms = tuple(values.columns.tolist())
        self.feature_labels = (INTERCEPT, *map(str, features.columns))

    @cached_property
    def eta(self) -> np.ndarray:
        return np.linalg.lstsq(self.y, self.values)[0].T

    def record(self) -> dict[str, Any]:
        return {"type": type(self).__name__}


class Shuttle(_Table):
    """Shuffled rows, whose own class pays 1. Regret is the number of wrong classes."""

    def __init__(self, features: pd.DataFrame, values: pd.DataFrame) -> None:
        super().__init__(features, values)
        self._rows_left: dict[np.random.Generator, Iterator[int]] = {}  # one for each replicate

    def draw(self, streams: Sequence[np.random.Generator], rounds: int) -> Rounds:
        shuffles = chain.from_iterable(map(streams[0].permutation, repeat(len(self.y))))
        rows = list(islice(self._rows_left.setdefault(streams[0], shuffles), rounds))
        value = self.values[rows]
        return Rounds(self.y[rows][:, None], value, value, value)


class Mushroom(_Table):
    """Rows drawn with replacement. Regret is in expected reward, against eating only the edible."""

    def draw(self, streams: Sequence[np.random.Generator], rounds: int) -> Rounds:
        rows = streams[0].integers(len(self.y), size=rounds)
        value, outcome = self.values[rows], streams[2].choice([MEAL, POISONING], (rounds, 1))
        return Rounds(self.y[rows][:, None], value, value, np.where(value < 0, outcome, value))


def shuttle() -> Shuttle:
    """The Statlog shuttle table: nine standardised columns and seven arms."""
    table = pd.read_csv(DATA / "shuttle.txt.gz", sep=" ", header=None)
    classes = table.pop(table.columns[-1])
    return Shuttle((table - table.mean()) / table.std(ddof=0), pd.get_dummies(classes))


def mushroom() -> Mushroom:
    """The UCI mushroom table: 117 indicators, and the arms "pass" and "eat"."""
    table = pd.read_csv(DATA / "mushroom.csv.gz", header=None)
    eat = np.where(table.pop(0) == "e", MEAL, (MEAL + POISONING) / 2)
    return Mushroom(pd.get_dummies(table), pd.DataFrame({"pass": 0.0, "eat": eat}))


def run(targets: Targets, seeds: int = SEEDS) -> None:
    if not DATA.is_dir():
        print(f"regret: skipped, because the public tables are not in {DATA}")
        return
    # `BayesianGLM` plays with its defaults, and says so whenever its five steps are too few.
    warnings.filterwarnings("ignore", "Posterior approximation did not converge")
    for name, make in _worlds().items():
        beliefs = [bb.Belief(), *BELIEFS.get(name, [bb.Belief("bernoulli"), SPLINES])]
        ours = {repr(belief): bb.Thompson(belief, explore="auto") for belief in beliefs}
        regret, dropped = pd.DataFrame(), []
        for seed in range(seeds):
            if seed == VOWPAL_WABBIT_SEEDS:
                dropped = (
                    regret.filter(like=regret_peers.VOWPAL_WABBIT).mean().sort_values().index[1:]
                )
            regret = pd.concat([regret, _regrets(make(seed), seed, ours, dropped)])
        mean, se = (each(regret.dropna(axis=1)) for each in (pd.DataFrame.mean, pd.DataFrame.sem))
        print(f"\n{name}: regret in {ROUNDS:,} rounds, means of {seeds} seeds")
        for contender in mean.index:
            targets.note(contender, mean[contender], f"(se {se[contender]:.0f})")
        if name == "shuttle":
            targets.at_most("logistic with splines", mean[repr(SPLINES)], 75)
        if name == "mushroom":
            targets.at_most(
                "pooled over LinFullPost", mean[repr(POOLED)] / mean["LinFullPost"], 0.7
            )


def _worlds() -> dict[str, Callable[[int], Environment]]:
    """Each table's world, given a seed. On the paper's tables, the seed also picks the columns."""
    eyes = bb.load_table("eye_movements", DATA / "eye_movements.csv.gz")
    eeg = bb.load_table("eeg", DATA / "eeg_eye_state.arff.gz")
    return {
        "shuttle": lambda seed: shuttle(),
        "mushroom": lambda seed: mushroom(),
        "eye movements": lambda seed: bb.TableWorld(*eyes, 13, seed=seed),
        "EEG": lambda seed: bb.TableWorld(*eeg, 10, seed=seed),
    }


def _regrets(world: Environment, seed: int, policies: dict[str, Any], dropped: Any) -> pd.DataFrame:
    """Each contender's regret, all on the rounds of `simulate`'s first replicate."""
    ours = bb.simulate(world, policies, ROUNDS, 1, seed, checkpoints=[], threads=1, progress=False)
    regrets = dict(zip(policies, ours.regret.values[:, 0, -1].tolist(), strict=True))
    blocks = [block for _, block in draw_rounds(world, seed, 0, ROUNDS)]
    rounds, each = Rounds(*map(np.concatenate, zip(*blocks, strict=True))), np.arange(ROUNDS)
    y = rounds.y[:, 0]
    if isinstance(world, bb.TableWorld):
        # The peers' priors expect standard units, so they get them, from all the run's rows.
        centre, spread, _ = spreads(np.ascontiguousarray(y[:, 1:]), True)
        y = with_intercept((y[:, 1:] - centre) / np.where(spread > 0, spread, 1))
    best = rounds.value[each, rounds.score.argmax(1)].sum()
    payoffs = rounds.reward.min(), rounds.reward.max()
    for name, play in regret_peers.contenders(*world.eta.shape, payoffs, seed):
        if name in dropped:
            continue
        arms = [play(row, rewards) for row, rewards in zip(y, rounds.reward, strict=True)]
        regrets[name] = best - rounds.value[each, arms].sum()
    return pd.DataFrame([regrets])
