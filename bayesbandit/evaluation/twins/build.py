"""Make a log's twin: fit it, correct the fit, sort its residuals, and check the result."""

from dataclasses import replace

import numpy as np
import xarray as xr

from bayesbandit import runtime, validate
from bayesbandit.errors import InputError
from bayesbandit.evaluation.twins import regression, report, visitors
from bayesbandit.evaluation.twins.likeness import likeness
from bayesbandit.evaluation.twins.misfit import Misfit, reweighted, with_level_error
from bayesbandit.evaluation.twins.noise import donors_of
from bayesbandit.evaluation.twins.support import support_of
from bayesbandit.evaluation.twins.trees import predictable
from bayesbandit.grouping import entry
from bayesbandit.logs.schema import Rows, logged_propensity, unpack, with_pending
from bayesbandit.logs.units import Units, returning_units
from bayesbandit.online.beliefs.straightened import POPULATION, linear_map
from bayesbandit.validate import Array
from bayesbandit.world.twin import Twin

LEAST_ROUNDS = 30
MOST_ROWS, MOST_NUMBERS = 200_000, 30_000_000  # that a twin keeps; the second is about 200 MB
TABLES = 4  # by row and arm, which the fit holds at a time
FEW_VISITS = 20  # A log whose units have fewer is thinned by whole units, or few pairs would stay.
STEPS = 4  # of the progress bar
ETA_ROWS = 50_000  # at least, or all: with these, η is as exact as a long run can tell


def twin_of(log: xr.Dataset, seed: int | None, units: int | None, progress: bool) -> Twin:
    """See `World.from_log`."""
    rng, checked = np.random.default_rng(validate.seed(seed)), unpack(log)
    if len(checked) < LEAST_ROUNDS:
        raise InputError(f"a twin needs {LEAST_ROUNDS} rewarded rounds, and has {len(checked)}")
    whole, pending = with_pending(log)
    named = unpack(whole) if pending.any() else checked
    named, count = _with_people(replace(named, propensity=logged_propensity(whole)), units)
    kept = _kept(named, rng)
    named, played = _renumbered(named.take(kept)), np.flatnonzero(~pending[kept])
    support = support_of(named.reward[played])
    rows = regression.standard_features(named)
    rows = replace(rows, reward=(rows.reward - support.origin) / support.unit)

    with runtime.serial_blas(), runtime.progress_bar(STEPS, "twin", " steps", progress) as bar:
        with runtime.compiling(progress):
            misfit = Misfit(regression.fitted_surface(rows, played, support), rows, played)
        # Residuals in sample fall short of the noise by the fit's own variance.
        inflation = np.sqrt(1 + misfit.fit_variance()[0] / misfit.variance.mean())
        bar.update()
        misfit, seen, weighted = _corrected(misfit, rng)
        bar.update()
        surface, people, own_mean = misfit.surface, None, misfit.own(misfit.means)
        if seen:
            score, people = visitors.with_people(misfit, seen.effects, count)
            surface, own_mean = surface._replace(score=score), own_mean + seen.drawn
        donors, scale = donors_of(misfit, support.kind, own_mean, inflation, rng)
        bar.update()
        twin = Twin(
            np.ascontiguousarray(named.y),
            named.available,
            named.unit,
            people,
            surface,
            donors,
            scale,
            *_straightened(misfit, named),
            shared=named.shared,
            intercept_position=named.intercept,
            report=report.by_arm(misfit, named, rng),
            notes=(),
        )
        table = twin.report.merge(likeness(twin, misfit, rng))
    sizes = report.Sizes(len(pending), len(named), int(pending.sum()))
    return replace(twin, report=table, notes=report.notes(table, support, sizes, weighted))


def _corrected(
    misfit: Misfit, rng: np.random.Generator
) -> tuple[Misfit, visitors.Visitors | None, bool]:
    """For what the smooth fit missed, for frequent visitors, and for confounding, if it is seen."""
    if (missed := predictable(misfit, misfit.residual, rng)) is not None:
        misfit = misfit.with_means(misfit.means + missed)
    rows, seen, weighted = misfit.rows, None, None
    if rows.unit is not None:
        seen = visitors.visitors(misfit, rng)
        misfit = misfit.raised(seen.level)
    if rows.propensity is not None:
        weighted = reweighted(misfit, rows.propensity[misfit.played])
    return with_level_error(weighted or misfit), seen, weighted is not None


def _with_people(rows: Rows, units: int | None) -> tuple[Rows, int]:
    """`rows` with units only if some come back, and the number of people in a replicate."""
    if units is not None and validate.whole("units", units) > visitors.MOST_PEOPLE:
        raise InputError(f"units is past the limit of {visitors.MOST_PEOPLE:,}")
    if (returning := returning_units(rows)) is not None:
        unit = returning.of_round
        return replace(rows, unit=unit), int(units or visitors.population(unit))
    if units is not None:
        raise InputError("units= needs a log in which some unit has several rounds")
    return replace(rows, unit=None), 0


def _kept(rows: Rows, rng: np.random.Generator) -> Array:
    """The positions of all rows, or of a random sample of a large log's."""
    sample = regression.standard_features(rows.take(rows.spaced(POPULATION)))
    columns = max(regression.terms_for(sample)[1], len(rows.features))
    most = min(MOST_ROWS, MOST_NUMBERS // (rows.y.shape[1] * columns + TABLES * len(rows.arms)))
    if len(rows) <= most:
        return np.arange(len(rows))
    if most < LEAST_ROUNDS * len(rows.arms):
        raise InputError(
            f"a twin of so many arms and features could keep only {most:,} of the log's rows, "
            f"and needs {LEAST_ROUNDS} for each arm"
        )
    owner = np.arange(len(rows))
    if rows.unit is not None and len(rows) < FEW_VISITS * rows.unit.max():
        owner = rows.unit
    return np.sort(np.argsort(rng.permutation(owner.max() + 1)[owner], kind="stable")[:most])


def _renumbered(rows: Rows) -> Rows:
    if rows.unit is None:
        return rows
    return replace(rows, unit=Units.of(rows.unit, rows.action).of_round)


def _straightened(misfit: Misfit, named: Rows) -> tuple[Array, Array]:
    """η, the least-squares fit to the means where each arm is on offer, and its gradient."""
    surface, arms, (_, views, size) = misfit.surface, len(named.arms), named.y.shape
    eta, gradient = np.zeros((arms, size)), np.zeros((arms, size, surface.columns.shape[2]))
    fits: dict[tuple[int, bytes], Array] = {}
    for block in range(1 if named.shared else arms):
        row, arm = np.nonzero(named.offered if named.shared else named.offered[:, [block]])
        some = slice(None, None, max(len(row) // ETA_ROWS, 1))
        row, arm, own = row[some], arm[some] + block, slice(None) if named.shared else block
        view = entry(arm, views)
        if (key := (entry(block, views), row.tobytes())) not in fits:
            fits = {key: linear_map(named.y[row, view]).T}
        eta[own] = fits[key] @ (surface.origin + surface.unit * misfit.means[row, arm])
        slope = surface.unit * misfit.slopes[row, arm]
        gradient[own] = (fits[key] * slope) @ surface.columns[row, view]
    return eta, gradient
