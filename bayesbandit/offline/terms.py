"""Columns made from the features: bends, products, local terms, and what the noise varies with."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist
from scipy.special import softmax

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.logs.schema import Rows
from bayesbandit.robust import CLIP_QUANTILE, spreads
from bayesbandit.validate import Array

SAMPLE = 5_000  # rounds from which centres, knots and clusters are read
# The 95th percentile of the distance from the centre is 2 SDs for a normal feature. So these terms
# level off at 4 SDs, and an outlier lies past 10.
CLIP, OUTLYING = 2.0, 5.0
KNOTS = 0.2, 0.5, 0.8  # the quantiles at which a feature's effect may change its slope
MEAN_SIZE = 0.8  # E|z| for a standard normal
LEAST_WIDTH = 1e-3  # of a local term, in squared SDs, for clusters that are single points


class Terms:
    """Builds the columns for any observations, on scales read from one log."""

    def __init__(self, rows: Rows) -> None:
        self.labels = rows.features.tolist()
        self.sample = rows.chosen[rows.spaced(SAMPLE)]
        self.centre, spread, _ = spreads(self.sample, True)
        self.varying = [label for label, s in zip(self.labels, spread, strict=True) if s > 0]
        self.spread = np.where(spread > 0, spread, np.inf)
        distances = np.abs(self.sample - self.centre).T
        self.range = np.array(
            [np.quantile(d[d > 0], CLIP_QUANTILE, method="lower") if d.any() else np.inf
             for d in distances]
        )  # fmt: skip
        self.knots = np.quantile(self.standard(self.sample), KNOTS, axis=0)
        self._clusters: dict[int, tuple[Array, float]] = {}

    def position(self, label: Any) -> int:
        """Where a feature stands."""
        if label not in self.labels:
            known = validate.listing(self.labels)
            raise InputError(f"{label!r} is not a feature of the log, which has {known}")
        return self.labels.index(label)

    def standard(self, y: Array) -> Array:
        """The features, clipped, in robust SDs from their centres."""
        return np.clip(y - self.centre, -CLIP * self.range, CLIP * self.range) / self.spread

    def far(self, y: Array) -> Array:
        """Whether each value is far outside its feature's usual range."""
        return np.abs(y - self.centre) > OUTLYING * self.range

    def outlying(self, y: Array) -> Array:
        """Whether each row has such a value."""
        return self.far(y).any(1)

    def bends(self, y: Array, curved: Sequence[Any], bumps: int) -> Iterator[Array]:
        """A group of columns for each entry of `curved`, and then one group for the bumps."""
        z = self.standard(y)
        for term in curved:
            if isinstance(term, tuple):
                yield z[:, list(map(self.position, term))].prod(1, keepdims=True)
            else:
                j = self.position(term)
                yield np.maximum(z[:, [j]] - self.knots[:, j], 0)
        if bumps:
            if bumps not in self._clusters:
                self._clusters[bumps] = self._cluster(bumps)
            centres, width = self._clusters[bumps]
            yield softmax(-cdist(z, centres, "sqeuclidean") / width, axis=1)

    def noise(self, y: Array, features: Sequence[Any]) -> Iterator[Array]:
        """For each feature, its standard value and that value's size, both roughly centred."""
        z = self.standard(y)
        for column in (z[:, self.position(label)] for label in features):
            yield np.column_stack([column, np.abs(column) - MEAN_SIZE])

    def _cluster(self, count: int) -> tuple[Array, float]:
        """Centres by k-means, and twice the mean squared distance from them."""
        z = self.standard(self.sample)
        count = min(count, len(np.unique(z, axis=0)))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # an empty cluster
            centres, member = kmeans2(z, count, minit="++", rng=0)
        return centres, max(((z - centres[member]) ** 2).sum(1).mean() * 2, LEAST_WIDTH)
