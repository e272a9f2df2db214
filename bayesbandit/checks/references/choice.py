"""Fit whichever reference `compare` was asked for, or else the richest that is confirmed."""

from dataclasses import replace
from typing import Any, NamedTuple

import pymc as pm

from bayesbandit import validate
from bayesbandit.checks.references.fitted import Fitted, sample, sample_own
from bayesbandit.checks.references.selection import examine, plain_model, select
from bayesbandit.checks.shape_free.dependence import UNITS
from bayesbandit.checks.shape_free.search import Survey
from bayesbandit.errors import InputError
from bayesbandit.logs.schema import Rows
from bayesbandit.offline import fit
from bayesbandit.offline.families.normal import Normal
from bayesbandit.offline.families.registry import FAMILIES
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.offline.problem import Problem
from bayesbandit.offline.reference import AnySensor, Reference
from bayesbandit.offline.sampling.draws import Sampling
from bayesbandit.offline.sensors import contexts
from bayesbandit.offline.sensors.sensing import MAX_MIXTURE_ROWS
from bayesbandit.online.beliefs.prior import Prior
from bayesbandit.validate import Array
from bayesbandit.world.sensor import Sensor


class Request(NamedTuple):
    """What `compare` was told about the reference."""

    reference: Any
    sensor: AnySensor | None
    sampling: Sampling
    fits: dict[Reference, Any]  # those of this log so far, which the search for a remedy can reuse


def check_request(rows: Rows, prior: Prior, request: Request) -> None:
    """Refuse a wrong sensor, or a fit that is too large, before the long part."""
    if request.reference is None:
        sensor = request.sensor or prior.sensor
        sensor = None if sensor and _unsuited(sensor, rows) else sensor
        model = Reference(sensor=sensor, prior=Prior(shared=prior.shared), units=False)
        fit.check_memory(Problem(rows, model), request.sampling)


def fit_reference(survey: Survey, prior: Prior, request: Request, rounds: Array) -> Fitted:
    """For a closed form with `prior`. `means` will be asked only about `rounds`."""
    (reference, sensor, sampling, fits), rows = request, survey.estimate.problem.log
    if isinstance(reference, pm.Model):
        if sensor is not None:
            raise InputError("a model of your own is used as it is, so it takes no sensor")
        return sample_own(reference, survey, sampling, rounds)
    if reference is None:
        return _automatic(survey, prior, sensor or prior.sensor, request)
    base = Reference(prior=Prior(shared=prior.shared, learn=prior.learn))
    reference = _named(reference, base, prior, sensor)
    fitted = sample(Pilot(Problem(rows, reference)), survey, sampling, fits)
    if FAMILIES[reference.family].conjugate:
        fitted.misfit = None
    elif fitted.misfit is None and not _nonlinear_sensor(reference.sensor):
        plain = Prior(shared=reference.prior.shared, learn=prior.learn)
        without = replace(reference, sensor=None, prior=plain, units=False)
        fitted.misfit = examine(Problem(rows, without))
    return fitted


def _named(reference: Any, base: Reference, prior: Prior, sensor: AnySensor | None) -> Reference:
    """The reference that the user chose, told of the sensor in whichever way its model allows."""
    if isinstance(reference, str):
        family = FAMILIES[validate.one_of("reference", reference, FAMILIES)]
        reference = Reference(family.name, prior=prior if family.conjugate else base.prior)
    if not isinstance(reference, Reference):
        kind = type(reference).__name__
        raise TypeError(f"reference must be a family's name, a Reference or a pm.Model, not {kind}")
    if sensor is not None:
        if reference.sensor not in (None, sensor):
            raise InputError("sensor conflicts with the reference's own sensor")
        return replace(reference, sensor=sensor)
    if prior.sensor is None or reference.sensor or reference.prior.sensor:
        return reference
    if type(reference.prior) is not Prior:  # A fixed prior is about μ or η as `sensor` has it.
        return reference
    if (
        FAMILIES[reference.family].takes_sensor
        and not reference.extended
        and not contexts.obstacle(prior.sensor)
    ):
        return replace(reference, sensor=prior.sensor)
    return replace(reference, prior=replace(reference.prior, sensor=prior.sensor))


def _automatic(survey: Survey, prior: Prior, sensor: AnySensor | None, request: Request) -> Fitted:
    """The first to be confirmed of: the model with the sensor, the selected one, and the plain."""
    rows, plain = survey.estimate.problem.log, plain_model(survey, prior.learn)
    sources = {each.source for each in survey.dependence} | (
        {UNITS} if survey.closed.has_effects else set()
    )

    def fitted(pilot: Pilot) -> Fitted:
        if UNITS in sources and pilot.problem.effects_are_quick:
            pilot = Pilot(Problem(rows, replace(pilot.problem.reference, units=True)))
        return sample(pilot, survey, request.sampling, request.fits)

    unsuited, result = sensor and _unsuited(sensor, rows), None
    if not (survey.reweighting or sources - {UNITS}):  # No model here allows for those.
        pilot, findings, misfit = select(survey, plain)
        generative = sensor and not unsuited and _with_sensor(pilot.problem, sensor)
        if generative and (with_sensor := fitted(Pilot(Problem(rows, generative)))).confirmed:
            return replace(with_sensor, findings=findings)
        if pilot.problem.reference == plain:
            result = fitted(pilot)
            result.misfit = result.misfit or misfit
        elif not misfit and (selected := fitted(pilot)).confirmed:
            result = replace(selected, findings=findings)
    result = result or fitted(Pilot(Problem(rows, plain)))
    if sensor:
        why = unsuited or "its model does not fit these rewards"
        result.description += f" (the sensor is left out: {why})"
    return result


def _with_sensor(selected: Problem, sensor: AnySensor) -> Reference | None:
    """The model with the sensor that could account for all that the selected one has."""
    chosen = selected.reference
    if _nonlinear_sensor(sensor):  # Such contexts bend the mean and the noise by themselves.
        family = Normal.name if selected.family.additive else chosen.family
        chosen = replace(chosen, family=family, noise_by=(), baseline=False, curved=(), bumps=0)
    suited = FAMILIES[chosen.family].takes_sensor and not chosen.extended
    return replace(chosen, sensor=sensor) if suited else None


def _nonlinear_sensor(sensor: AnySensor | None) -> bool:
    return isinstance(sensor, Sensor) and not sensor.gaussian


def _unsuited(sensor: AnySensor, rows: Rows) -> str | None:
    if not isinstance(sensor, Sensor) or sensor.gaussian:
        return None
    large = len(rows) > MAX_MIXTURE_ROWS
    return contexts.obstacle(sensor) or ("the log is too long to integrate x" if large else None)
