"""A user's own `pm.Model` as a reference.

The contract: the model has `eta` with dims (arm, feature), labelled as in the log, and an arm's
expected reward is yᵀη. If it is anything else, the model also has `expected_reward` (time, arm).
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bayesbandit import runtime, validate
from bayesbandit.errors import InputError
from bayesbandit.logs.schema import Rows
from bayesbandit.offline.sampling.draws import DRAWS, NUTPIE_NAMES, Sampling
from bayesbandit.offline.sampling.health import health
from bayesbandit.validate import Array

_DIMS = {"eta": ("arm", "feature"), "expected_reward": ("time", "arm")}


def run(model: pm.Model, rows: Rows, sampling: Sampling) -> xr.DataTree:
    """Check the contract, and sample the model as it is. `expected_reward` is left out of the
    result, where it would take draws × rounds × arms."""
    _check_contract(model, rows)
    draws, gradients = sampling.draws or DRAWS, not model.discrete_value_vars
    shown = sampling.progress and runtime.watched()
    tree = pm.sample(
        draws,
        chains=sampling.chains,
        cores=min(sampling.chains, runtime.cores()) if gradients else 1,  # PyMC's own would fork.
        model=model,
        nuts_sampler="nutpie" if gradients else "pymc",
        var_names=[
            v.name
            for v in model.free_RVs + model.deterministics
            if v.name != "expected_reward" or v in model.free_RVs
        ],
        random_seed=sampling.seed,
        progressbar=shown,
        quiet=not shown,
    )
    if tuple(tree["posterior"].sizes[dim] for dim in ("chain", "draw")) != (sampling.chains, draws):
        raise KeyboardInterrupt  # Both samplers answer Ctrl-C with the draws so far.
    statistics = tree["sample_stats"].to_dataset()
    tree["sample_stats"] = statistics.assign(
        {k: statistics[v] for k, v in NUTPIE_NAMES.items() if v in statistics}
    )
    checked = health(tree["posterior"].to_dataset()[["eta"]], statistics)
    sampler = "NUTS" if gradients else "PyMC's compound step"
    tree.attrs |= checked.attributes(sampler, sampling.seed)
    return tree


def _check_contract(model: pm.Model, rows: Rows) -> None:
    labels = rows.coords | {"time": rows.time}
    for name, dims in _DIMS.items():
        if name != "eta" and name not in model.named_vars:
            continue
        if tuple(model.named_vars_to_dims.get(name, ())) != dims:
            raise InputError(f"your model needs a variable {name!r} with dims {dims}")
        for dim in dims:
            given = np.asarray(model.coords[dim] or ())
            if len(given) != len(labels[dim]) or not np.isin(labels[dim], given).all():
                wanted = validate.listing(labels[dim])
                raise InputError(f"your model's coordinate {dim!r} must be the log's: {wanted}")


def eta(tree: xr.DataTree, rows: Rows) -> Array:
    """(draw, arm, feature), in the log's order and flattened over chains."""
    values = tree["posterior"].to_dataset()["eta"].sel(rows.coords).values
    return values.reshape(-1, *values.shape[2:])


def expected_rewards(model: pm.Model, tree: xr.DataTree, rows: Rows) -> Iterator[Array]:
    """(round, arm) in the log's order, for each draw in turn."""
    free, posterior = model.free_RVs, tree["posterior"].to_dataset()
    function = pm.compile(
        free, model["expected_reward"], on_unused_input="ignore", allow_input_downcast=True
    )
    labels = rows.time, rows.arms
    order = np.ix_(
        *(
            pd.Index(model.coords[d]).get_indexer(own)
            for d, own in zip(("time", "arm"), labels, strict=True)
        )
    )
    values = [posterior[variable.name].values for variable in free]
    for at in np.ndindex(posterior.sizes["chain"], posterior.sizes["draw"]):
        yield function(*(each[at] for each in values))[order]
