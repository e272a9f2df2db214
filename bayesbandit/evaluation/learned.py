"""Targets that play a posterior's best arm, kept from the rounds that will judge them."""

import json
from dataclasses import replace

import numpy as np
import xarray as xr

from bayesbandit.evaluation.models import fitted_means, linear_means, with_features
from bayesbandit.logs import provenance
from bayesbandit.logs.schema import Rows, unpack
from bayesbandit.online.beliefs.posterior import solve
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
        prior = target.prior
    else:
        prior = from_record(json.loads(target.attrs["prior"]))
        rows = with_features(rows, target["feature"].values)
        eta = target["eta_mean"].reindex(arm=rows.arms).transpose("arm", "feature").values
    found = linear_means(rows, solve(rows.take(slice(count)), prior).belief.mean if again else eta)
    if isinstance(target, xr.Dataset):  # It never plays an arm that it lacks.
        if not (known := np.isin(rows.arms, target["arm"])).any():
            raise ValueError("the target's posterior has none of the log's arms")
        found[:, ~known] = -np.finfo(float).max
    return found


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
        raise ValueError("a Dataset or DataTree as a target must come from posterior or fit")
    return provenance.rounds_seen(rows, target.attrs.get("seen"))


def _fit_again(tree: xr.DataTree, rows: Rows, seed: int, progress: bool) -> xr.DataTree:
    from bayesbandit.offline import fit, problem
    from bayesbandit.offline.fast import pilot
    from bayesbandit.offline.results import predictions as predict

    first = predict.problem_of(tree)
    reference = replace(first.reference, change_at=None)  # The change may lie in the other half.
    again = problem.Problem(with_features(rows, first.log.features), reference)
    return fit.run(pilot.Pilot(again), seed, None, tree["posterior"].sizes["chain"], progress)
