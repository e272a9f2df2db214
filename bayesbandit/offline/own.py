"""A user's own `pm.Model` as a reference.

The contract: the model has `eta` with dims (arm, feature), labelled as in the log, and an arm's
expected reward is yᵀη. If it is anything else, the model also has `expected_reward` (time, arm).
"""

import numpy as np
import pymc as pm
import xarray as xr

from bayesbandit import runtime, validate
from bayesbandit.logs.schema import Rows
from bayesbandit.offline.fit import ATTEMPTS, provenance
from bayesbandit.offline.sampling.health import health
from bayesbandit.validate import Array

_DIMS = {"eta": ("arm", "feature"), "expected_reward": ("time", "arm")}


def run(
    model: pm.Model, rows: Rows, seed: int, draws: int | None, chains: int, progress: bool
) -> xr.DataTree:
    """Check the contract, and sample the model as it is."""
    labels = rows.coords | {"time": rows.time}
    for name, dims in _DIMS.items():
        if name != "eta" and name not in model.named_vars:
            continue
        if tuple(model.named_vars_to_dims.get(name, ())) != dims:
            raise ValueError(f"your model needs a variable {name!r} with dims {dims}")
        for dim in dims:
            given = np.asarray(model.coords[dim] or ())
            if len(given) != len(labels[dim]) or not np.isin(labels[dim], given).all():
                wanted = validate.listing(labels[dim])
                raise ValueError(f"your model's coordinate {dim!r} must be the log's: {wanted}")
    draws = draws or ATTEMPTS[0][0]
    tree = pm.sample(
        draws,
        chains=chains,
        cores=min(chains, runtime.cores()),
        model=model,
        nuts_sampler="nutpie",
        random_seed=seed,
        progressbar=progress,
        quiet=not progress,
    )
    if tree["posterior"].sizes["draw"] < draws:
        raise KeyboardInterrupt  # nutpie answers Ctrl-C with the draws so far.
    posterior = tree["posterior"].to_dataset()
    watched = posterior[[name for name in _DIMS if name in posterior]]
    if "time" in watched.dims:
        watched = watched.isel(time=rows.spaced(20))
    tree.attrs |= provenance(health(watched, tree["sample_stats"].to_dataset()), seed)
    return tree


def draws(tree: xr.DataTree, rows: Rows) -> tuple[Array, Array | None]:
    """`eta` and any `expected_reward`, in the log's order and flattened over chains."""
    posterior, labels = tree["posterior"].to_dataset(), rows.coords | {"time": rows.time}

    def flat(name: str) -> Array:
        values = posterior[name].sel({dim: labels[dim] for dim in _DIMS[name]}).values
        return values.reshape(-1, *values.shape[2:])

    return flat("eta"), flat("expected_reward") if "expected_reward" in posterior else None
