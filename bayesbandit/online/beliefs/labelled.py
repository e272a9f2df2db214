"""Check a mean and a covariance that a user gives, with or without labels."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.logs.reading.table import find
from bayesbandit.validate import Array

# A covariance in single precision, or from a solver, is symmetric and definite only to about this.
ROUNDING = 1e-5

_LABELLED = pd.DataFrame, pd.Series, xr.DataArray, Mapping

type Labels = Array | None


class Moments(NamedTuple):
    """Bare arrays, and any labels."""

    mean: Array  # (arm, feature) or (feature,)
    cov: Array  # (arm or 1, feature, feature)
    arms: Labels
    features: Labels


def moments(mean: Any, cov: Any) -> Moments:
    """`mean` and `cov` as `Approximation` describes them."""
    mean, axes = _bare("mean", mean, 1, 2)
    arms, features = [None, *axes][-2:]
    blocks, size = np.atleast_2d(mean).shape
    validate.problem_size(blocks, size)
    by_feature = isinstance(cov, xr.DataArray) and "arm" not in cov.dims and "feature" in cov.dims
    by_arm = isinstance(cov, xr.DataArray) and "arm" in cov.dims
    cov, axes = _bare("cov", cov, 1, 2, 3)
    if cov.ndim == 2 and mean.ndim == 2 and not (by_arm or by_feature):
        by_arm = _holds_diagonals(cov, axes, mean.shape)
    by_arm = by_arm or cov.ndim == 3
    if cov.shape[by_arm:] not in ((size,), (size, size)) or (
        by_arm and cov.shape[:1] != mean.shape[:-1]
    ):
        each = "".join(f"{length}, " for length in mean.shape[:-1])
        raise InputError(
            f"cov has shape {cov.shape}, but a mean of shape {mean.shape} needs "
            f"({each}{size}, {size}), or the diagonal {mean.shape}"
        )
    if not by_arm:
        cov, axes = cov[None], [None, *axes]
    elif arms is None:
        arms = axes[0]
    features = axes[1] if features is None else features
    axes[-1] = axes[1] if axes[-1] is None else axes[-1]  # Its columns are ordered as its rows.
    for axis, labels in enumerate(axes):
        if labels is not None:
            what, wanted = ("features", features) if axis else ("arms", arms)
            cov = cov.take(order(what, labels, len(labels), wanted, "cov", "mean"), axis)
    names = [
        f"cov of arm {validate.listing([arm])}" for arm in (range(blocks) if arms is None else arms)
    ]
    checked = [
        validate.square(name if by_arm else "cov", each, size, ROUNDING)
        for name, each in zip(names, cov, strict=False)
    ]
    return Moments(mean, np.broadcast_to(checked, (blocks, size, size)), arms, features)


def _holds_diagonals(cov: Array, axes: list[Labels], shape: tuple[int, ...]) -> bool:
    """Whether a matrix has a row of variances for each arm, and is not one arm's covariance."""
    if shape[0] != shape[1] or cov.shape != shape:
        return cov.shape[0] != cov.shape[1]
    if axes[0] is not None and axes[1] is not None:
        return set(axes[0]) != set(axes[1])
    scale = np.sqrt(np.abs(np.diag(cov))).clip(validate.MIN_MAGNITUDE)
    correlation = cov / np.outer(scale, scale)
    if not np.allclose(correlation, correlation.T) or np.linalg.eigvalsh(correlation)[0] < ROUNDING:
        return True
    if (cov > 0).all() and len(cov) > 1:
        raise InputError(
            f"cov has shape {shape}, and may be each arm's variances or one covariance for every "
            f"arm; give it the shape {(*shape, shape[1])}"
        )
    return False


def _bare(name: str, given: Any, *ndims: int) -> tuple[Array, list[Labels]]:
    """The values, and each axis's labels if it has any."""
    axes: list[Any] = []
    if isinstance(given, xr.DataArray):
        given = given.transpose("arm", "feature", ..., missing_dims="ignore")
        axes = [given.indexes.get(dim) for dim in given.dims]
    elif isinstance(given, pd.DataFrame | pd.Series):
        axes = [None if isinstance(axis, pd.RangeIndex) else axis for axis in given.axes]
    elif isinstance(given, Mapping | list | tuple):
        entries = list(given.values() if isinstance(given, Mapping) else given)
        axes, given = [list(given) if isinstance(given, Mapping) else None], entries
        if any(isinstance(entry, _LABELLED) for entry in entries):
            given, own = zip(
                *(_bare(name, entry, *(n - 1 for n in ndims)) for entry in entries), strict=True
            )
            if len({repr([np.asarray(axis).tolist() for axis in each]) for each in own}) > 1:
                raise InputError(f"the entries of {name} must have the same labels, in one order")
            axes += own[0]
    values = validate.finite(name, given, *ndims)
    labels = [
        a if a is None else np.array(validate.labels(f"the labels of {name}", a)) for a in axes
    ]
    return values, labels + [None] * (values.ndim - len(labels))


def order(
    what: str,
    labels: Labels,
    count: int,
    wanted: Any,
    owner: str = "the approximation",
    other: str = "the log",
) -> Array:
    """Where each of the `wanted` labels stands among `labels`, or among `count` bare entries."""
    if labels is None:
        if count != len(wanted):
            listed = validate.listing(wanted)
            raise InputError(f"{owner} has {count} {what}, but {other} has {len(wanted)}: {listed}")
        return np.arange(count)
    places = [find(labels.tolist(), label) for label in wanted.tolist()]
    lacking = [label for label, at in zip(wanted, places, strict=True) if at is None]
    surplus = [label for at, label in enumerate(labels) if at not in places]
    if lacking or surplus or len(labels) != len(wanted):
        parts = [f"it lacks {validate.listing(lacking)}"] * bool(lacking)
        parts += [f"{other} lacks {validate.listing(surplus)}"] * bool(surplus)
        raise InputError(f"the {what} of {owner} are not those of {other}: {', and '.join(parts)}")
    return np.array(places)
