"""Sort a log's rounds into the donors from which its twin draws rewards."""

import numpy as np

from bayesbandit.evaluation.twins.misfit import Misfit
from bayesbandit.evaluation.twins.trees import predictable
from bayesbandit.grouping import members_by_block
from bayesbandit.validate import Array
from bayesbandit.world.donors import RESIDUAL, REWARD, Donors

# The rounds in a group, counting for ratios only those above 0. An arm with fewer uses all arms'.
LEAST_DONORS = 40
MOST_GROUPS = 32  # in a pool
BORROWED = 3  # rounds of all arms' noise, in each arm's
LEAST_SCALE = 0.2  # of a row's noise, as a share of its arm's
LEAST_MEAN = 0.5  # as a share of its group's. A ratio to a smaller one would be wild.

type Group = tuple[float, Array]  # its mean, and its donors


def donors_of(
    misfit: Misfit, kind: int, mean: Array, inflation: float, rng: np.random.Generator
) -> tuple[Donors, Array]:
    """The donors, and the (row, arm) scale of residuals.

    `mean` (round,) is what was to be expected of each round's own person. Residuals are multiplied
    by `inflation`, for the noise that the fit has taken up.
    """
    reward, surface = misfit.rows.reward[misfit.played], misfit.surface
    mean = mean.clip(surface.lowest, surface.highest)
    scale = np.ones(misfit.means.shape)
    if kind == RESIDUAL:
        scale = _scale(misfit, np.abs(reward - mean), rng)
        reward = inflation * (reward - mean) / misfit.own(scale)
    counts = np.ones(len(reward), bool) if kind in (RESIDUAL, REWARD) else reward > 0

    def groups(rounds: Array) -> list[Group]:
        if kind == RESIDUAL:
            return [(0.0, reward[rounds] - reward[rounds].mean())]
        if surface.link == "logit":  # Two values need no donors but the ends.
            return ends
        parts = _like_means(rounds, mean, counts)
        if kind != REWARD:
            return [_ratios(reward[part], mean[part]) for part in parts]
        inner = [(reward[part].mean(), reward[part]) for part in parts]
        return [ends[0], *sorted(inner, key=lambda group: group[0]), ends[1]]

    ends = [(end, np.array([end])) for end in (surface.lowest, surface.highest)]
    own = misfit.by_arm(counts) >= LEAST_DONORS
    members = members_by_block(misfit.arm, len(own))
    pools = [groups(members[arm]) for arm in np.flatnonzero(own)]
    pools += [] if own.all() else [groups(np.arange(len(reward)))]
    means, values = zip(*(group for pool in pools for group in pool), strict=True)
    donors = Donors(
        kind,
        np.where(own, own.cumsum() - 1, own.sum()),
        np.cumsum([0, *map(len, pools)]),
        np.array(means, float),
        np.cumsum([0, *map(len, values)]),
        np.concatenate(values),
    )
    return donors, scale


def _like_means(rounds: Array, mean: Array, counts: Array) -> list[Array]:
    """`rounds` in the order of their means, cut so that each part has as many that count."""
    rounds = rounds[np.argsort(mean[rounds], kind="stable")]
    counted = np.flatnonzero(counts[rounds])
    parts = np.array_split(counted, np.clip(len(counted) // LEAST_DONORS, 1, MOST_GROUPS))
    return np.split(rounds, [part[0] for part in parts[1:]])


def _ratios(reward: Array, mean: Array) -> Group:
    centre = float(mean.mean())
    ratio = reward / mean.clip(LEAST_MEAN * centre) if centre else reward
    return centre, ratio / ratio.mean()


def _scale(misfit: Misfit, size: Array, rng: np.random.Generator) -> Array:
    """The expected `size` of a residual: its arm's, times what the features say of it."""
    overall = max(size.mean(), np.finfo(float).tiny)
    of_arm = (misfit.by_arm(size) + BORROWED * overall) / (misfit.by_arm(size >= 0) + BORROWED)
    uneven = predictable(misfit, size / of_arm[misfit.arm], rng)
    return of_arm * (
        np.ones(misfit.means.shape) if uneven is None else (1 + uneven).clip(LEAST_SCALE)
    )
