"""Where a log hardly tried an arm, so that its twin has only the fit to go by."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from bayesbandit.evaluation.twins.misfit import Misfit
from bayesbandit.logs.schema import Rows
from bayesbandit.validate import Array

LEAST_PLAYS = 10  # An arm with fewer is untried everywhere.
# A region is untried if it has under the first share of the plays that the arm's overall rate would
# give it, which would be at least the second number, and fewer than the third.
THIN, LEAST_EXPECTED, ENOUGH = 0.04, 20, 30
DEPTH = 3  # conditions in a region's description
PLAYS_PER_FEATURE = 10  # with which a sum of the features cannot part the rounds by chance
PLAINER = 1.25  # Such a sum is hard to read, so it must find this many times as much.
SAMPLE = 50_000  # the most rounds that the regions are grown on


def untried(misfit: Misfit, named: Rows, rng: np.random.Generator) -> tuple[Array, list[str]]:
    """Each arm's share of the rounds in which it is untried, and the largest such region in words.

    A small classification tree parts the rounds that played the arm from those that did not. It
    grows on half of them, and the others judge its regions. `named` has the user's own features.
    """
    shares, places = np.zeros(len(named.arms)), [""] * len(named.arms)
    for arm in range(len(shares)):
        at = rng.permutation(misfit.played[named.offered[misfit.played, arm]])
        played = named.action[at] == arm
        if played.sum() < LEAST_PLAYS:
            shares[arm], places[arm] = 1.0, "everywhere"
            continue
        y, own = misfit.rows.by_arm[at, arm], named.by_arm[at, arm]
        growing = np.arange(len(at)) < min(len(at) // 2, SAMPLE)
        # Ranks keep features of any size apart in the trees' single precision.
        inputs = [stats.rankdata(own, "dense", axis=0)]
        if played.sum() >= PLAYS_PER_FEATURE * y.shape[1] and y.shape[1] > 2:
            direction = np.linalg.lstsq(y[growing], 1.0 * played[growing])[0]
            inputs.append(np.column_stack([inputs[0], y @ direction]))
        for each in inputs:
            regions = sorted(_regions(each, own, named.features, played, growing))
            if (share := sum(share for share, _ in regions)) > PLAINER * shares[arm]:
                shares[arm], places[arm] = share, regions[-1][1]
    return shares, places


def _regions(
    inputs: Array, y: Array, names: Array, played: Array, growing: Array
) -> Iterator[tuple[float, str]]:
    """The tree splits on `inputs`: the ranks of the features `y`, and perhaps a sum of them."""
    from sklearn.tree import DecisionTreeClassifier

    rate = played.mean()
    least = int(np.ceil(LEAST_EXPECTED / rate))
    tree = DecisionTreeClassifier(
        criterion="entropy", max_depth=DEPTH, min_samples_leaf=least, random_state=0
    ).fit(inputs[growing], played[growing])

    def walk(nodes: Any, node: int, inside: Array, words: list[str]) -> Iterator[tuple[float, str]]:
        judges, feature = played[inside & ~growing], nodes.feature[node]
        if len(judges) >= least and judges.sum() < min(THIN * rate * len(judges), ENOUGH):
            yield float(inside.mean()), "where " + " and ".join(dict.fromkeys(words))
        elif feature >= 0:
            below = inputs[:, feature] <= nodes.threshold[node]
            sides = ["a sum of several features is at one end"] * 2
            if feature < y.shape[1]:
                name, edge = names[feature], y[below, feature].max()
                sides = [f"{name} ≤ {edge:.4g}", f"{name} > {edge:.4g}"]
                sides = [f"not {name}", str(name)] if "=" in str(name) else sides
            yield from walk(nodes, nodes.children_left[node], inside & below, [*words, sides[0]])
            yield from walk(nodes, nodes.children_right[node], inside & ~below, [*words, sides[1]])

    return walk(tree.tree_, 0, np.ones(len(y), bool), [])
