"""A world made from a log: its rows, its people and its residuals, around a fit."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandit.display import Shown
from bayesbandit.records import digest
from bayesbandit.validate import Array, Label
from bayesbandit.world.donors import Donors, pay
from bayesbandit.world.people import People
from bayesbandit.world.rounds import NO_UNITS, Rounds
from bayesbandit.world.surface import Surface


@dataclass(frozen=True, eq=False, repr=False)
class Twin(Shown):
    """What `World.from_log` returns. It goes wherever a world does, and `save` stores it.

    It holds the log's features and rewards, but no unit's label.

    Attributes
    ----------
    report : xr.Dataset
        By arm: `plays` and `logged_mean`; the twin's `value` over all rows, with `value_sd`; and
        `untried`, the share of rows like which the log hardly tried it, with `untried_where`. By
        statistic and arm: `logged`, beside `simulated` and `simulated_sd`, and `reproduced`. An
        oracle's gain over uniform play is `fitted_gain`, and `drawn_gain` in a typical replicate.
    notes : tuple of str
        What the report comes to, and what the twin assumes.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> world = bb.World.random(2, 2, 2, seed=0, common=True, intercept=0.0)
    >>> log = bb.simulate(world, bb.Uniform(), 500, 1, seed=0, observations=True).squeeze()
    >>> bool(bb.World.from_log(log, seed=0).report.reproduced.all())
    True
    """

    y: Array  # (row, arm or 1, feature)
    available: Array | None  # (row, arm)
    unit: Array | None  # (row,): numbered from 0
    people: People | None  # in each replicate
    surface: Surface
    donors: Donors
    scale: Array  # (row, arm): of the residuals
    eta: Array  # (arm, feature): the best linear fit to the expected rewards
    eta_gradient: Array  # (arm, feature, column): of that, in the fit's error
    shared: bool
    intercept_position: int
    report: xr.Dataset
    notes: tuple[str, ...]

    stored_as = "twin"
    departures = ("fit to a log",)

    @cached_property
    def arms(self) -> tuple[Label, ...]:
        """The log's."""
        return tuple(self.report["arm"].values.tolist())

    @cached_property
    def feature_labels(self) -> tuple[Label, ...]:
        """The log's."""
        return tuple(self.report["feature"].values.tolist())

    @property
    def common(self) -> bool:
        """Whether all arms see one observation a round."""
        return self.y.shape[1] == 1

    @property
    def has_intercept(self) -> bool:
        """Whether the first feature is a constant."""
        return self.intercept_position == 0

    @property
    def units(self) -> int | None:
        """How many people a replicate has, if the log's came back."""
        return None if self.people is None else self.people.units

    def drawn(self, rng: np.random.Generator) -> "Replicate":
        """One world that the log could have come from."""
        error = self.surface.error(rng)
        if self.units is None:
            return Replicate(self, error, rng.integers(len(self.y), size=len(self.y)))
        count = len(self._by_unit[1])
        population = rng.integers(count, size=count)
        return Replicate(self, error, population[rng.integers(count, size=self.units)])

    def draw(self, streams: Sequence[np.random.Generator], rounds: int) -> Rounds:
        """Rounds of the fit itself, with no error, on the log's own rows and units."""
        sources = np.arange(len(self.y) if self.units is None else len(self._by_unit[1]))
        return Replicate(self, 0 * self.eta_gradient[:, 0], sources).draw(streams, rounds)

    def record(self) -> dict[str, Any]:
        """For a run to keep: a checksum, in place of the user's data."""
        return {"type": "Twin", "rows": len(self.y), "data": f"sha256:{self._checksum}"}

    def to_tree(self) -> xr.DataTree:
        """What `save` stores."""
        own = {name: getattr(self, name) for name in _OWN}
        groups = {"rows": own, "surface": self.surface._asdict(), "donors": self.donors._asdict()}
        groups |= {"people": self.people._asdict()} if self.people else {}
        report = self.report.assign_attrs(notes=json.dumps(self.notes))
        return xr.DataTree.from_dict(
            {"report": report} | {k: _packed(v) for k, v in groups.items()}
        )

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        """The inverse of `to_tree`."""
        report = tree.children["report"].to_dataset()
        own: dict[str, Any] = dict.fromkeys(_OWN) | _unpacked(tree["rows"])
        return cls(
            **own,
            people=People(**_unpacked(tree["people"])) if "people" in tree else None,
            surface=Surface(**_unpacked(tree["surface"])),
            donors=Donors(**_unpacked(tree["donors"])),
            notes=tuple(json.loads(report.attrs.pop("notes"))),
            report=report,
        )

    def __deepcopy__(self, memo: Any) -> Self:
        """It never changes, and a sweep would copy its rows for every replicate."""
        return self

    def _overview(self) -> tuple[list[str], pd.DataFrame]:
        people = f", {self.units:,} people" if self.units else ""
        title = (
            f"Twin({len(self.y):,} rows, {len(self.arms)} arms, "
            f"{len(self.feature_labels)} features{people})"
        )
        table = self.report[["plays", "logged_mean", "value", "value_sd", "untried"]]
        return [title, *self.notes], table.to_dataframe()

    @cached_property
    def _checksum(self) -> str:
        own = [getattr(self, name) for name in _OWN]
        return digest([own, self.people, self.surface, self.donors, self.arms, self.feature_labels])

    @cached_property
    def _by_unit(self) -> tuple[Array, Array, Array]:
        """The rows in the order of their units, and each unit's number of rows and first place."""
        assert self.unit is not None
        visits = np.bincount(self.unit)
        return np.argsort(self.unit, kind="stable"), visits, visits.cumsum() - visits


class Replicate:
    """A twin with one `error` of its fit. `sources` are the rows that it shows, or with people the
    log's unit whose rows each person brings."""

    def __init__(self, twin: Twin, error: Array, sources: Array) -> None:
        self.twin, self.error, self.sources = twin, error, sources
        self.eta = twin.eta + np.matvec(twin.eta_gradient, error)
        if twin.people:  # A person comes as often as their unit did.
            visits = twin._by_unit[1][sources]
            self.ends = visits.cumsum()
            self.offsets = twin._by_unit[2][sources] - (self.ends - visits)

    def draw(self, streams: Sequence[np.random.Generator], rounds: int) -> Rounds:
        """The next `rounds` rounds. Their values are expected rewards, given the row and person."""
        twin, uniform = self.twin, streams[0].random(rounds)
        if not twin.people:
            return self.at(self.sources[(uniform * len(self.sources)).astype(np.int64)], streams[2])
        place = (uniform * self.ends[-1]).astype(np.int64)
        person = np.searchsorted(self.ends, place, side="right")
        return self.at(twin._by_unit[0][self.offsets[person] + place], streams[2], person)

    def at(self, rows: Array, rng: np.random.Generator, person: Array = NO_UNITS) -> Rounds:
        """Rounds that show the given `rows`."""
        twin, surface = self.twin, self.twin.surface
        effects = twin.people.effects(rng, person, len(twin.arms)) if twin.people else 0.0
        mean = surface.means(rows, self.error, effects)
        paid = pay(twin.donors, mean, twin.scale.take(rows, 0), rng)
        value, reward = (surface.origin + surface.unit * each for each in (mean, paid))
        score = value if twin.available is None else np.where(twin.available[rows], value, -np.inf)
        return Rounds(twin.y.take(rows, 0), score, value, reward, person)


_OWN = "y", "available", "unit", "scale", "eta", "eta_gradient", "shared", "intercept_position"


def _packed(fields: dict[str, Any]) -> xr.Dataset:
    """Each field as a variable, with axes of its own."""
    given = {name: np.asarray(value) for name, value in fields.items() if value is not None}
    return xr.Dataset({k: ([f"{k}_{i}" for i in range(v.ndim)], v) for k, v in given.items()})


def _unpacked(group: Any) -> dict[str, Any]:
    return {k: np.array(v.values) if v.ndim else v.item() for k, v in group.data_vars.items()}
