"""Targets that play a posterior's best arm, kept from the rounds that will judge them."""

import json
from dataclasses import replace

import numpy as np
import xarray as xr

from bayesbandit.errors import InputError
from bayesbandit.evaluation.models import fitted_means, plug_in_means, with_features
from bayesbandit.logs import provenance
from bayesbandit.logs.schema import Rows, positions, unpack
from bayesbandit.online.beliefs.approximation import Approximation
from bayesbandit.online.beliefs.belief import as_belief
from bayesbandit.online.policies.policies import Greedy
from bayesbandit.records import from_record
from bayesbandit.validate import Array

KINDS = Greedy, xr.Dataset, xr.DataTree
MOST_SEEN = 0.8  # A posterior that has seen more of the log than this is fitted again, to half.

type Learned = Greedy | xr.Dataset | xr.DataTree


def training_rounds(target: object, rows: Rows) -> int:
    """How many of the first rounds `target` learns from, so that they cannot also judge it."""
    return _training(target, rows)[0] if isinstance(target, KINDS) else 0


def means(target: Learned, rows: Rows, seed: int, progress: bool) -> Array:
    """(round, arm): expected rewards, under a posterior that has seen only its training rounds."""
    count, again = _training(target, rows)
    if isinstance(target, xr.DataTree):
        tree = _fit_again(target, rows.take(slice(count)), seed, progress) if again else target
        return fitted_means(tree, rows, average=True)[0]
    if isinstance(target, Greedy):
        return plug_in_means(target.belief.solve(rows.take(slice(count))), rows)
    places = positions(rows.arms, target["arm"].values)
    if not (known := places >= 0).any():
        raise InputError("the target's posterior has none of the log's arms")
    rows = with_features(rows, np.asarray(Approximation.from_dataset(target).inputs))
    if again:
        belief = as_belief(from_record(json.loads(target.attrs["prior"])))
        closed = belief.solve(rows.take(slice(count)))
    else:
        closed = Approximation.from_dataset(target.isel(arm=places).drop_vars("arm"))
    # It never plays an arm that it lacks.
    return np.where(known, plug_in_means(closed, rows), -np.finfo(float).max)


def _training(target: Learned, rows: Rows) -> tuple[int, bool]:
    """The number of training rounds, and whether the target must be fitted to them again."""
    seen = _seen(target, rows)
    return (seen, False) if seen <= MOST_SEEN * len(rows) else (len(rows) // 2, True)


def _seen(target: Learned, rows: Rows) -> int:
    if isinstance(target, Greedy):
        return len(rows)
    if isinstance(target, xr.DataTree) and "reference" in target.attrs:
        own = unpack(target["constant_data"].to_dataset())
        return provenance.rounds_seen(rows, provenance.marks(own))
    if "eta_mean" not in target or "prior" not in target.attrs:
        raise InputError("a Dataset or DataTree as a target must come from posterior or fit")
    return provenance.rounds_seen(rows, target.attrs.get("seen"))


def _fit_again(tree: xr.DataTree, rows: Rows, seed: int, progress: bool) -> xr.DataTree:
    from bayesbandit.offline import fit
    from bayesbandit.offline.fast.pilot import Pilot
    from bayesbandit.offline.problem import Problem
    from bayesbandit.offline.results.predictions import problem_of
    from bayesbandit.offline.sampling.draws import Sampling

    first = problem_of(tree)
    reference = replace(first.reference, change_at=None)  # The change may lie in the other half.
    reference = replace(reference, units=None if reference.units else False)  # It may have none.
    again = Problem(with_features(rows, first.log.features), reference)
    sampling = Sampling(seed, chains=tree["posterior"].sizes["chain"], progress=progress)
    return fit.run(Pilot(again), sampling)
