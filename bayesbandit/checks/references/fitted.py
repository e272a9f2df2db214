"""Fit whichever reference `compare` was asked for, and check that it fits."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayesbandit import validate
from bayesbandit.checks.references.diagnosis import (
    Finding,
    bias,
    mean_structure,
    uneven_noise,
    wrong_shape,
)
from bayesbandit.checks.references.selection import examine, select
from bayesbandit.grouping import chunks
from bayesbandit.logs.schema import Rows
from bayesbandit.offline import fit, own
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.offline.problem import Problem
from bayesbandit.offline.reference import FAMILIES, WITH_SENSOR, AnySensor, Reference
from bayesbandit.offline.results.predictions import Predictions
from bayesbandit.offline.sensors import contexts
from bayesbandit.offline.sensors.sensing import MAX_MIXTURE_ROWS
from bayesbandit.online.beliefs.prior import Prior
from bayesbandit.validate import Array
from bayesbandit.world.sensor import Sensor

_CHECK_DRAWS = 40  # for the expected reward at every row, which needs no more


@dataclass
class Fitted:
    """A reference's posterior, in the terms that a comparison needs."""

    tree: xr.DataTree
    description: str
    eta: Array | None  # (draw, arm, feature), if the expected reward is yᵀη
    means: Callable[[Array], Array]  # positions in the log -> (draw, round, arm), as things are now
    reference: Reference | None = None
    findings: list[Finding] = field(default_factory=list)
    misfit: Finding | None = None


def fit_reference(
    rows: Rows, prior: Prior, sensor: AnySensor | None, reference: Any, *sampling: Any
) -> Fitted:
    """`sampling` is the seed, draws, chains and progress flag."""
    if isinstance(reference, pm.Model):
        if sensor is not None:
            raise ValueError("a model of your own is used as it is, so it takes no sensor")
        return _own(rows, reference, *sampling)
    base = Reference(prior=Prior(shared=prior.shared, learn=prior.learn))
    if reference is None:
        return _automatic(rows, base, sensor or prior.sensor, *sampling)
    if isinstance(reference, str):
        family = validate.one_of("reference", reference, FAMILIES)
        reference = Reference(family, prior=prior if family == "conjugate" else base.prior)
    if not isinstance(reference, Reference):
        raise TypeError(
            "reference must be a family's name, a Reference or a pm.Model, "
            f"not {type(reference).__name__}"
        )
    if sensor is not None:
        if reference.sensor not in (None, sensor):
            raise ValueError("the reference already has another sensor")
        reference = replace(reference, sensor=sensor)
    fitted = _sample(Pilot(Problem(rows, reference)), *sampling)
    if reference.family == "conjugate":
        fitted.misfit = None
    elif fitted.misfit is None and not _nonlinear_sensor(reference.sensor):
        fitted.misfit = examine(rows, replace(reference, sensor=None, prior=base.prior))
    return fitted


def _automatic(rows: Rows, base: Reference, sensor: AnySensor | None, *sampling: Any) -> Fitted:
    obstacle = sensor and _unsuited(sensor, rows)
    if sensor and not obstacle:
        Problem(rows, replace(base, sensor=sensor))  # Refuse a wrong sensor before the long part.
    selection = select(rows, base)
    generative = sensor and not obstacle and _with_sensor(selection.pilot.problem, sensor)
    if generative:
        fitted = _sample(Pilot(Problem(rows, generative)), *sampling)
        if fitted.misfit is None:
            return replace(fitted, findings=selection.findings)
    fitted = _sample(selection.pilot, *sampling)
    if sensor:
        why = obstacle or "its model does not fit these rewards"
        fitted.description += f" (the sensor is left out: {why})"
    return replace(fitted, findings=selection.findings, misfit=selection.misfit or fitted.misfit)


def _with_sensor(selected: Problem, sensor: AnySensor) -> Reference | None:
    """The model with the sensor that could account for all that the selected one has."""
    chosen = selected.reference
    if _nonlinear_sensor(sensor):  # Such contexts bend the mean and the noise by themselves.
        family = "normal" if selected.family.additive else chosen.family
        chosen = replace(chosen, family=family, noise_by=(), baseline=False, curved=(), bumps=0)
    suited = chosen.family in WITH_SENSOR and not chosen.extended
    return replace(chosen, sensor=sensor) if suited else None


def _nonlinear_sensor(sensor: AnySensor | None) -> bool:
    return isinstance(sensor, Sensor) and not sensor.gaussian


def _unsuited(sensor: AnySensor, rows: Rows) -> str | None:
    if not isinstance(sensor, Sensor) or sensor.gaussian:
        return None
    large = len(rows) > MAX_MIXTURE_ROWS
    return contexts.obstacle(sensor) or ("the log is too long to integrate x" if large else None)


def _sample(pilot: Pilot, *sampling: Any) -> Fitted:
    problem, tree = pilot.problem, fit.run(pilot, *sampling)
    predictions, log, rows = Predictions.of(problem, tree), problem.log, problem.rows

    def means(rounds: Array) -> Array:
        shape = len(rounds), len(log.arms)
        y = np.broadcast_to(log.y[rounds], (*shape, len(log.features))).reshape(np.prod(shape), -1)
        arm = np.tile(np.arange(shape[1]), shape[0])
        return predictions.mean(y, arm, np.full(len(y), len(log))).reshape(-1, *shape)

    few = predictions.thinned(_CHECK_DRAWS)
    expected = [
        few.mean(rows.chosen[part], rows.action[part], problem.round[part]).mean(0)
        for part in chunks(len(rows), 50_000)
    ]
    thorough = _nonlinear_sensor(problem.reference.sensor)
    misfit = _misfit(problem, rows.reward - np.concatenate(expected), thorough)
    if thorough and problem.family.additive:
        misfit = misfit or _noise_misfit(few)
    eta = predictions.draws["eta"] if predictions.linear else None
    return Fitted(tree, str(problem.reference), eta, means, problem.reference, misfit=misfit)


def _own(rows: Rows, model: pm.Model, *sampling: Any) -> Fitted:
    tree = own.run(model, rows, *sampling)
    eta, expected = own.draws(tree, rows)

    def means(rounds: Array) -> Array:
        if expected is not None:
            return expected[:, rounds]
        return np.einsum("taf,daf->dta", rows.y[rounds], eta, optimize=True)

    if expected is None:
        average = np.vecdot(rows.chosen, eta.mean(0)[rows.action])
    else:
        average = expected.mean(0)[np.arange(len(rows)), rows.action]
    misfit = _misfit(Problem(rows, Reference()), rows.reward - average, thorough=True)
    return Fitted(tree, "your own model", eta if expected is None else None, means, misfit=misfit)


def _misfit(problem: Problem, residual: Array, thorough: bool) -> Finding | None:
    """Test a posterior's own residuals. `thorough` is for models that no pilot has tested."""
    found = bias(problem, residual)
    if found is None and thorough:
        found = mean_structure(problem, problem.rows.chosen, residual)
    return found


def _noise_misfit(few: Predictions) -> Finding | None:
    """Test the noise of a model that has no pilot, by each reward's rank among predicted ones."""
    problem, rows, rng = few.problem, few.problem.rows, np.random.default_rng(0)
    below = (few.draw(rows.chosen, rows.action, problem.round, rng) < problem.r).sum(0)
    uniform = (below + rng.random(len(below))) / (few.count + 1)
    return uneven_noise(problem, uniform - 0.5) or wrong_shape(problem, uniform)
