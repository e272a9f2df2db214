"""Label a sampler's draws for ArviZ."""

from typing import Any

import numpy as np
import xarray as xr

from bayesbandit.offline.effects.conditional import SD_NAMES
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.offline.model import noise_terms, scale_name, second_name
from bayesbandit.offline.problem import Problem
from bayesbandit.validate import Array

type Variables = dict[str, tuple[tuple[str, ...], Array]]  # dimensions after (chain, draw)


def label(pilot: Pilot, kept: dict[str, Array]) -> dict[str, xr.Dataset]:
    """The groups `posterior`, `auxiliary` and `log_prior`. The coefficients use up `kept`'s."""
    problem = pilot.problem
    rows, size = problem.rows, len(problem.rows.features)
    coords: dict[str, Any] = dict(rows.coords)
    identified: Variables = {}
    auxiliary: Variables = {}
    if problem.sensing:
        identified, auxiliary = _label_sensor(problem, kept)
        coords["sensed"] = rows.features[problem.sensing.sensed]
    else:
        coefficients = pilot.quadratics["location"].coefficients(kept.pop("location"))
        identified["eta"] = ("arm", "feature"), coefficients[..., :size]
        if coefficients.shape[-1] > size:
            identified["extra"] = ("arm", "term"), coefficients[..., size:]
    if problem.second:
        name, dim = second_name(problem)
        identified[name] = ("arm", dim), pilot.quadratics["second"].coefficients(kept.pop("second"))
        coords["noise_term"] = noise_terms(problem)
    if scale := scale_name(problem):
        (auxiliary if scale == "reward_sd" else identified)[scale] = ("arm",), kept["scale"]
    scalars = [shape.name for shape in problem.family.shapes] + ["arm_spread", *SD_NAMES]
    identified |= {name: ((), kept[name]) for name in scalars if name in kept}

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
    if problem.family.gaussian:
        identified["residual_sd"] = ("arm",), np.sqrt(kept["scale"] ** 2 + hidden_var)
    mu = ("arm", "context"), kept["coefficients"][..., level:]
    (auxiliary if sensing.mu_note else identified)["mu"] = mu
    if "sensor_sd" in kept:
        identified["sensor_sd"] = ("sensed",), kept["sensor_sd"]
    if "A" in kept:
        auxiliary["A"] = ("sensed", "context"), kept["A"]
    return identified, auxiliary


def _dataset(variables: Variables, coords: Any) -> xr.Dataset:
    """Label draws, repeating a shared parameter for each arm."""
    arrays = {}
    for name, (dims, values) in variables.items():
        if dims[:1] == ("arm",) and values.shape[2] == 1:
            values = np.repeat(values, len(coords["arm"]), axis=2)
        arrays[name] = ("chain", "draw", *dims), values
    group = xr.Dataset(arrays)
    return group.assign_coords({d: coords.get(d, np.arange(n)) for d, n in group.sizes.items()})
