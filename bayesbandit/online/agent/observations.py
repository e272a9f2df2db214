"""Read what users pass to `Agent.choose` and `Agent.update`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesbandit import validate
from bayesbandit.logs.design import Input, encode_row
from bayesbandit.validate import Array, Label


class Reader:
    """Turns observations into arrays of shape (round, view, feature), without the intercept.

    `arms` are all the arms that there have ever been, and `active` marks those not retired.
    """

    def __init__(self, inputs: list[Input], common: bool, arms: list[Label], active: Array) -> None:
        self.inputs, self.common, self.arms, self.active = inputs, common, arms, active
        self.features = [name for one in inputs for name in one.features]
        self.position = {arm: i for i, arm in enumerate(arms) if active[i]}

    def read(self, y: Any, available: Any) -> tuple[Array, Array, bool]:
        """The observations, the (round, arm) mask of available arms, and whether it is a batch."""
        if hasattr(y, "to_pandas") and y.ndim < 3:  # a DataArray, whose labels must count
            y = y.to_pandas().drop("intercept", axis=y.ndim - 1, errors="ignore")
        if self.common:
            values = self._table(y)
            batch, shown = values.ndim == 2, self.active
            self._expect(values, "one round, or a batch of rounds", ())
            values = values.reshape(len(values) if batch else 1, 1, len(self.features))
        else:
            labelled = (
                isinstance(y, list | tuple) and y and isinstance(y[0], Mapping | pd.DataFrame)
            )
            batch = bool(labelled) or (not isinstance(y, Mapping) and np.ndim(y) == 3)
            rounds = [self._by_arm(one) for one in (y if batch else [y])]
            values = np.array([v for v, _ in rounds]).reshape(
                -1, len(self.arms), len(self.features)
            )
            shown = np.array([mask for _, mask in rounds]).reshape(-1, len(self.arms))
        mask = np.broadcast_to(
            self._mask(available, len(values)) & shown, (len(values), len(self.arms))
        )
        if not mask.any(1).all():
            raise ValueError("no arm is available")
        if not self.common:
            values[~mask] = 0
        if (bad := np.argwhere(~(np.abs(values) < validate.MAX_MAGNITUDE))).size:
            where = f" in round {bad[0, 0]} of the batch" if batch else ""
            raise ValueError(f"feature {self.features[bad[0, 2]]!r} is NaN or infinite{where}")
        return np.array(values, order="C"), np.array(mask, order="C"), batch

    def index(self, arm: Any) -> int:
        """Where an active arm stands among all arms."""
        if arm not in self.position:
            raise ValueError(f"{arm!r} is not one of the arms: {validate.listing(self.position)}")
        return self.position[arm]

    def _table(self, y: Any) -> Array:
        if isinstance(y, pd.DataFrame):
            names = [one.name for one in self.inputs]
            if names == self.features and set(names) <= set(y.columns):
                y = y[names]
            else:
                y = [
                    encode_row(self.inputs, row) for row in y.rename(columns=str).to_dict("records")
                ]
        elif isinstance(y, Mapping | pd.Series):
            y = encode_row(self.inputs, {str(name): value for name, value in y.items()})
        elif isinstance(y, list | tuple) and y and isinstance(y[0], Mapping | pd.Series):
            y = [self._table(row) for row in y]
        try:
            return np.asarray(y, float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the observation must be numeric: {error}") from None

    def _by_arm(self, y: Any) -> tuple[Array, Array]:
        """One round, from a table indexed by arm, a dict by arm, or an array in the arms' order."""
        arms = list(
            y.index
            if isinstance(y, pd.DataFrame)
            else y
            if isinstance(y, Mapping)
            else self.position
        )
        rows = (
            np.array([self._table(row) for row in y.values()])
            if isinstance(y, Mapping)
            else self._table(y)
        )
        self._expect(rows[None], "one round", (len(arms),))
        at = [self.index(arm) for arm in validate.labels("the observation's arms", arms)]
        values, mask = (
            np.zeros((len(self.arms), len(self.features))),
            np.zeros(len(self.arms), bool),
        )
        values[at], mask[at] = rows, True
        return values, mask

    def _expect(self, values: Array, what: str, arms: tuple[int, ...]) -> None:
        shape = (*arms, len(self.features))
        if shape not in (values.shape, values.shape[1:]):
            found = values.shape[1:] if arms else values.shape
            raise ValueError(
                f"the observation has shape {found}, but {what} needs {shape}"
                + " for each" * (not arms)
            )

    def _mask(self, available: Any, rounds: int) -> Array:
        """From a list of labels, or one such list for each round."""
        if available is None:
            return self.active
        lists: list[Any] = [available] if np.isscalar(available) else list(available)
        if not lists or np.isscalar(lists[0]):
            lists = [lists]
        elif len(lists) != rounds:
            raise ValueError(f"available has {len(lists)} lists for {rounds} rounds")
        mask = np.zeros((len(lists), len(self.arms)), bool)
        for row, arms in zip(mask, lists, strict=True):
            if any(isinstance(arm, bool | np.bool_) for arm in arms) and not isinstance(
                self.arms[0], bool
            ):
                raise ValueError("available takes the arms' labels, not a mask")
            row[[self.index(arm) for arm in arms]] = True
        return mask


def read_rewards(ids: Any, rewards: Any, logged: Array) -> list[tuple[int, float]]:
    """(row, reward) pairs, all checked against `logged`, which is NaN where a reward is pending."""
    if rewards is None and isinstance(ids, Mapping | pd.Series):
        ids, rewards = [i for i, _ in ids.items()], [r for _, r in ids.items()]
    ids = np.atleast_1d(ids)
    if np.size(rewards) != ids.size or ids.ndim > 1:
        raise ValueError(f"there are {np.size(rewards)} rewards for {ids.size} decisions")
    if not ids.size:
        return []
    known = np.zeros(len(ids), bool)
    if ids.dtype.kind in "iuf":
        known = (ids == ids.round()) & (ids >= 1) & (ids <= len(logged))
    if not known.all():
        raise ValueError(f"no decision has the id {validate.listing(ids[~known])}")
    rows, values = ids.astype(np.int64) - 1, validate.finite("reward", rewards, 0, 1).ravel()
    if np.abs(values).max() >= validate.MAX_MAGNITUDE:
        raise ValueError(f"a reward is beyond {validate.MAX_MAGNITUDE:g}")
    if (again := pd.Index(rows).duplicated() | ~np.isnan(logged[rows])).any():
        raise ValueError(f"decision {validate.listing(rows[again] + 1)} already has a reward")
    return list(zip(rows.tolist(), values.tolist(), strict=True))
