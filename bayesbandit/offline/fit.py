"""Fit a model by MCMC, and label the draws for ArviZ."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from bayesbandit import runtime, validate
from bayesbandit.logs.schema import repack, unpack
from bayesbandit.offline.fast import given_x as fast_sensor
from bayesbandit.offline.fast import given_y as fast
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.offline.model import noise_terms, scale_name, second_name
from bayesbandit.offline.problem import Problem
from bayesbandit.offline.reference import AnySensor, Reference
from bayesbandit.offline.results.pointwise import attach_pointwise
from bayesbandit.offline.sampling import nuts as sampler
from bayesbandit.offline.sampling.health import Health, health
from bayesbandit.online.beliefs.statistics import rank
from bayesbandit.records import to_json, to_record
from bayesbandit.validate import Array
from bayesbandit.version import __version__

# Draws a chain, warm-up steps and target acceptance rate. An unhealthy fit moves on to the next.
ATTEMPTS = ((1000, 200, 0.8), (2500, 600, 0.95))


def fit(
    log: xr.Dataset,
    sensor: AnySensor | None = None,
    seed: int | None = None,
    *,
    draws: int | None = None,
    chains: int = 4,
    progress: bool = True,
    **options: Any,
) -> xr.DataTree:
    """Sample the posterior of `build_model(log, sensor, **options)` with NUTS.

    Parameters
    ----------
    draws
        Draws for each chain. By default 1,000, or 1,500 above 150 coefficients, and then a longer,
        more careful run if that one is unhealthy.
    **options
        The options of `Reference`, such as `family` and `pooling`.

    Returns
    -------
    xr.DataTree
        `posterior` has the identified quantities: `eta` (chain, draw, arm, feature), the family's
        parameters, and `mu` where the sensor identifies it. `auxiliary` has the rest.
        `log_likelihood` and `posterior_predictive` are computed when read, for the rounds read.
        The attributes `rhat`, `ess` and `divergences` give the fit's health; a warning says when
        that is poor.
    """
    with runtime.serial_blas():
        problem = Problem(unpack(log), Reference(sensor=sensor, **options))
        tree = run(Pilot(problem), validate.seed(seed), draws, chains, progress)
    if problems := tree.attrs["problems"]:
        warnings.warn(f"do not rely on this fit: {problems}", stacklevel=2)
    return tree


def run(pilot: Pilot, seed: int, draws: int | None, chains: int, progress: bool) -> xr.DataTree:
    """Sample the pilot's problem."""
    problem, chains = pilot.problem, validate.whole("chains", chains)
    if problem.family.additive and problem.reference.family != "conjugate":
        _refuse_exact_fit(problem)
    target = (fast_sensor if problem.sensing else fast).target(pilot)
    (count, tune, accept), retry = ATTEMPTS
    if draws is not None:
        attempts = [(validate.whole("draws", draws, 4), tune, accept)]
    else:  # The largest of many R-hats passes 1.01 by chance, unless the chains are longer.
        many = problem.location.mean.size > 150
        attempts = [(count * 3 // 2 if many else count, tune, accept), retry]
    for count, tune, accept in attempts:
        kept, stats = sampler.sample(target, seed % 2**63, count, chains, tune, accept, progress)
        groups = _label(pilot, kept)
        checked = health(groups["posterior"], stats)
        if not checked.problems or stats.maxdepth_reached.mean() > 0.5:  # past mending
            break
    groups |= {"sample_stats": stats, "constant_data": repack(problem.log)}
    groups["observed_data"] = xr.Dataset({"r": ("time", problem.r)}, {"time": problem.rows.time})
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {"reference": to_json(to_record(problem.reference))} | provenance(checked, seed)
    if problem.sensing:
        tree.attrs["mu"] = problem.sensing.mu_note or "μ is identified"
    return attach_pointwise(tree, problem)


def _refuse_exact_fit(problem: Problem) -> None:
    evidence = problem.closed.evidence
    spare = (evidence.pulls - [rank(data) for data in evidence.data]).sum()
    if (
        spare >= 3
        and np.linalg.norm(evidence.data[:, -1, -1]) <= 1e-7 * problem.r.std() * spare**0.5
    ):
        raise ValueError(
            "the features give the rewards exactly, so there is no noise to model; "
            "is one of them an outcome?"
        )


def provenance(checked: Health, seed: int) -> dict[str, Any]:
    """The attributes that every fit has."""
    made = {"seed": validate.storable(seed), "version": __version__}
    return checked._asdict() | {"problems": "; ".join(checked.problems)} | made


def _label(pilot: Pilot, kept: dict[str, Array]) -> dict[str, xr.Dataset]:
    problem = pilot.problem
    rows, size = problem.rows, len(problem.rows.features)
    coords: dict[str, Any] = dict(rows.coords)
    identified: dict[str, tuple[tuple[str, ...], Array]] = {}
    auxiliary: dict[str, tuple[tuple[str, ...], Array]] = {}
    if problem.sensing:
        identified, auxiliary = _label_sensor(problem, kept)
        coords["sensed"] = rows.features[problem.sensing.sensed]
    else:
        coefficients = pilot.quadratics["location"].coefficients(kept["location"])
        identified["eta"] = ("arm", "feature"), coefficients[..., :size]
        if coefficients.shape[-1] > size:
            identified["extra"] = ("arm", "term"), coefficients[..., size:]
    if problem.second:
        name, dim = second_name(problem)
        identified[name] = ("arm", dim), pilot.quadratics["second"].coefficients(kept["second"])
        coords["noise_term"] = noise_terms(problem)
    if scale := scale_name(problem):
        (auxiliary if scale == "reward_sd" else identified)[scale] = ("arm",), kept["scale"]
    identified |= {name: ((), kept[name]) for name in ("nu", "skew", "arm_spread") if name in kept}

    first = "mu" if problem.sensing else "eta"
    names = {"location": first, "scale": scale, "second": second_name(problem)[0]}
    priors = {k.split("/")[1]: v for k, v in kept.items() if k.startswith("log_prior/")}
    groups: dict[str, Any] = {
        "posterior": identified,
        "auxiliary": auxiliary,
        "log_prior": {names.get(name) or name: ((), value) for name, value in priors.items()},
    }
    return {name: _dataset(group, coords) for name, group in groups.items() if group}


def _label_sensor(
    problem: Problem, kept: dict[str, Array]
) -> tuple[dict[str, Any], dict[str, Any]]:
    sensing, rows = problem.sensing, problem.rows
    assert sensing
    eta, level = kept["slopes"], int(rows.intercept >= 0)
    if level:
        shift = eta @ sensing.offset / rows.chosen[0, rows.intercept]
        eta = np.insert(eta, rows.intercept, kept["coefficients"][..., 0] - shift, axis=-1)
    hidden_var = kept["hidden_var"].clip(0)
    identified: dict[str, Any] = {"eta": (("arm", "feature"), eta)}
    auxiliary: dict[str, Any] = {"hidden_sd": (("arm",), np.sqrt(hidden_var))}
    if problem.reference.family == "normal":
        identified["residual_sd"] = ("arm",), np.sqrt(kept["scale"] ** 2 + hidden_var)
    mu = ("arm", "context"), kept["coefficients"][..., level:]
    (auxiliary if sensing.mu_note else identified)["mu"] = mu
    if "sensor_sd" in kept:
        identified["sensor_sd"] = ("sensed",), kept["sensor_sd"]
    if "A" in kept:
        auxiliary["A"] = ("sensed", "context"), kept["A"]
    return identified, auxiliary


def _dataset(variables: dict[str, tuple[tuple[str, ...], Array]], coords: Any) -> xr.Dataset:
    """Label draws, repeating a shared parameter for each arm."""
    arrays = {}
    for name, (dims, values) in variables.items():
        if dims[:1] == ("arm",):
            values = np.repeat(values, len(coords["arm"]) // values.shape[2], axis=2)
        arrays[name] = ("chain", "draw", *dims), values
    found = xr.Dataset(arrays)
    return found.assign_coords({d: coords.get(d, np.arange(n)) for d, n in found.sizes.items()})
