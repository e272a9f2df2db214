"""Fit whichever reference `compare` was asked for, and check that it fits."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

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
from bayesbandit.errors import InputError
from bayesbandit.grouping import chunks
from bayesbandit.logs.schema import Rows
from bayesbandit.offline import fit
from bayesbandit.offline.families.normal import Normal
from bayesbandit.offline.families.registry import FAMILIES
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.offline.problem import Problem
from bayesbandit.offline.reference import AnySensor, Reference
from bayesbandit.offline.results.predictions import Predictions
from bayesbandit.offline.sampling import own
from bayesbandit.offline.sampling.draws import Sampling
from bayesbandit.offline.sampling.health import health
from bayesbandit.offline.sensors import contexts
from bayesbandit.offline.sensors.sensing import MAX_MIXTURE_ROWS
from bayesbandit.online.beliefs.prior import Prior
from bayesbandit.validate import Array
from bayesbandit.world.sensor import Sensor

_CHECK_ROWS = 20_000  # at a time
_WATCHED_ROUNDS = 20  # at which the health of a user's own expected rewards is checked
_CHECK_DRAWS = 40  # for the expected reward at every row, which needs no more


class Request(NamedTuple):
    """What `compare` was told about the reference."""

    reference: Any
    sensor: AnySensor | None
    sampling: Sampling


@dataclass
class Fitted:
    """A reference's posterior, in the terms that a comparison needs."""

    tree: xr.DataTree
    description: str
    eta: Array | None  # (draw, arm, feature), if its η means what the closed form's does
    means: Callable[[Array], Array]  # positions in the log -> (draw, round, arm), as things are now
    reference: Reference | None = None
    findings: list[Finding] = field(default_factory=list)
    misfit: Finding | None = None

    @property
    def draws(self) -> int:
        """Of all chains."""
        return self.tree["posterior"].sizes["chain"] * self.tree["posterior"].sizes["draw"]


def fit_reference(rows: Rows, prior: Prior, link: str, request: Request, rounds: Array) -> Fitted:
    """For a closed form with `prior` and `link`. `means` will be asked only about `rounds`."""
    reference, sensor, sampling = request
    if isinstance(reference, pm.Model):
        if sensor is not None:
            raise InputError("a model of your own is used as it is, so it takes no sensor")
        return _own(rows, reference, link, sampling, rounds)
    base = Reference(prior=Prior(shared=prior.shared, learn=prior.learn))
    if reference is None:
        return _automatic(rows, base, sensor or prior.sensor, link, sampling)
    reference = _named(reference, base, prior, sensor)
    fitted = _sample(Pilot(Problem(rows, reference)), link, sampling)
    if FAMILIES[reference.family].conjugate:
        fitted.misfit = None
    elif fitted.misfit is None and not _nonlinear_sensor(reference.sensor):
        plain = Prior(shared=reference.prior.shared, learn=prior.learn)
        fitted.misfit = examine(rows, replace(reference, sensor=None, prior=plain))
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


def _automatic(
    rows: Rows, base: Reference, sensor: AnySensor | None, link: str, sampling: Sampling
) -> Fitted:
    obstacle = sensor and _unsuited(sensor, rows)
    # Refuse a wrong sensor, or a fit that is too large, before the long part.
    fit.check_memory(Problem(rows, replace(base, sensor=None if obstacle else sensor)), sampling)
    selection = select(rows, base, link)
    generative = sensor and not obstacle and _with_sensor(selection.pilot.problem, sensor)
    if generative:
        fitted = _sample(Pilot(Problem(rows, generative)), link, sampling)
        if fitted.misfit is None:
            return replace(fitted, findings=selection.findings)
    fitted = _sample(selection.pilot, link, sampling)
    if sensor:
        why = obstacle or "its model does not fit these rewards"
        fitted.description += f" (the sensor is left out: {why})"
    return replace(fitted, findings=selection.findings, misfit=selection.misfit or fitted.misfit)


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


def _sample(pilot: Pilot, link: str, sampling: Sampling) -> Fitted:
    problem, tree = pilot.problem, fit.run(pilot, sampling)
    predictions, log, rows = Predictions.of(problem, tree), problem.log, problem.rows

    def means(rounds: Array) -> Array:
        shape = len(rounds), len(log.arms)
        y = log.by_arm[rounds].reshape(np.prod(shape), -1)
        arm = np.tile(np.arange(shape[1]), shape[0])
        return predictions.mean(y, arm, np.full(len(y), len(log))).reshape(-1, *shape)

    few = predictions.thinned(_CHECK_DRAWS)
    expected = [
        few.mean(rows.chosen[part], rows.action[part], problem.round[part]).mean(0)
        for part in chunks(len(rows), _CHECK_ROWS)
    ]
    thorough = _nonlinear_sensor(problem.reference.sensor)
    misfit = _misfit(problem, rows.reward - np.concatenate(expected), thorough)
    if thorough and problem.family.additive:
        misfit = misfit or _noise_misfit(few)
    eta = predictions.draws["eta"] if predictions.link == link else None
    return Fitted(tree, str(problem.reference), eta, means, problem.reference, misfit=misfit)


def _own(rows: Rows, model: pm.Model, link: str, sampling: Sampling, rounds: Array) -> Fitted:
    tree = own.run(model, rows, sampling)
    eta, curved = own.eta(tree, rows), "expected_reward" in model.named_vars
    average = np.vecdot(rows.chosen, eta.mean(0)[rows.action])
    if curved:
        expected, average = np.empty((len(eta), len(rounds), len(rows.arms))), np.zeros(len(rows))
        for draw, values in enumerate(own.expected_rewards(model, tree, rows)):
            expected[draw] = values[rounds]
            average += values[np.arange(len(rows)), rows.action] / len(eta)
        few = expected[:, :: -(-len(rounds) // _WATCHED_ROUNDS)]
        watched = ("chain", "draw", "entry"), few.reshape(sampling.chains, -1, few[0].size)
        posterior = tree["posterior"].to_dataset()[["eta"]].assign(expected_reward=watched)
        checked = health(posterior, tree["sample_stats"].to_dataset())
        tree.attrs |= checked.attributes(tree.attrs["sampler"], sampling.seed)

    def means(some: Array) -> Array:
        if curved:
            return expected[:, np.searchsorted(rounds, some)]
        return np.einsum("taf,daf->dta", rows.by_arm[some], eta, optimize=True)

    problem = Problem(rows, Reference())
    misfit = _misfit(problem, (rows.reward - average)[problem.round], thorough=True)
    comparable = not curved and link == "identity"
    return Fitted(tree, "your own model", eta if comparable else None, means, misfit=misfit)


def _misfit(problem: Problem, residual: Array, thorough: bool) -> Finding | None:
    """Test a posterior's own residuals. `thorough` is for models that no pilot has tested."""
    finding = bias(problem, residual)
    if finding is None and thorough:
        finding = mean_structure(problem, problem.rows.chosen, residual)
    return finding


def _noise_misfit(few: Predictions) -> Finding | None:
    """Test the noise of a model that has no pilot, by each reward's rank among predicted ones."""
    problem, rows, rng = few.problem, few.problem.rows, np.random.default_rng(0)
    below = (few.draw(rows.chosen, rows.action, problem.round, rng) < problem.r).sum(0)
    uniform = (below + rng.random(len(below))) / (few.count + 1)
    return uneven_noise(problem, uniform - 0.5) or wrong_shape(problem, uniform)
