"""Targets that have learned, kept from the rounds that will judge them."""

import json
from dataclasses import replace

import numpy as np
import xarray as xr

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.evaluation.models import fitted_means, plug_in_means, with_features
from bayesbandit.logs import provenance
from bayesbandit.logs.schema import Rows, design_of, positions, repack, unpack
from bayesbandit.online.agent.agent import Agent
from bayesbandit.online.beliefs.approximation import Approximation
from bayesbandit.online.beliefs.belief import as_belief
from bayesbandit.online.policies.policies import Greedy
from bayesbandit.online.policies.probabilities import shares, with_floor
from bayesbandit.records import from_record
from bayesbandit.validate import Array

KINDS = Greedy, xr.Dataset, xr.DataTree, Agent
MOST_SEEN = 0.8  # A posterior that has seen more of the log than this is fitted again, to half.

type Learned = Greedy | xr.Dataset | xr.DataTree | Agent


def training_rounds(target: object, rows: Rows) -> int | None:
    """How many of the first rounds `target` has learned from, so that they cannot also judge it.
    None says that it must learn again, from half."""
    seen = _seen(target, rows) if isinstance(target, KINDS) else 0
    return seen if seen <= MOST_SEEN * len(rows) else None


def probabilities(
    target: Learned, rows: Rows, training: Rows | None, seed: int, progress: bool
) -> Array:
    """(round, arm), once it has learned again from any `training` rounds."""
    if isinstance(target, Agent):
        return _agent_probabilities(target, rows, training)
    best = shares(np.where(rows.offered, _means(target, rows, training, seed, progress), -np.inf))
    floor = target.rule(len(rows.arms), 1).floor if isinstance(target, Greedy) else 0
    return with_floor(best, rows.offered, floor)


def _means(
    target: Greedy | xr.Dataset | xr.DataTree,
    rows: Rows,
    training: Rows | None,
    seed: int,
    progress: bool,
) -> Array:
    """(round, arm): expected rewards."""
    if isinstance(target, xr.DataTree):
        tree = target if training is None else _fit_again(target, training, seed, progress)
        return fitted_means(tree, rows, average=True)[0]
    if isinstance(target, Greedy):
        assert training is not None
        return plug_in_means(target.belief.solve(training), rows)
    places = positions(rows.arms, target["arm"].values)
    if not (known := places >= 0).any():
        raise InputError("the target's posterior has none of the log's arms")
    rows = with_features(rows, _inputs(target))
    if training is None:
        closed = Approximation.from_dataset(target.isel(arm=places).drop_vars("arm"))
    else:
        belief = as_belief(from_record(json.loads(target.attrs["prior"])))
        closed = belief.solve(with_features(training, rows.features))
    # It never plays an arm that it lacks.
    return np.where(known, plug_in_means(closed, rows), -np.finfo(float).max)


def _agent_probabilities(agent: Agent, rows: Rows, training: Rows | None) -> Array:
    """Of an agent that learns no more. It is not told whose round it is."""
    arms, features = agent.arms, np.array(agent.features)
    if ((places := positions(np.array(arms), rows.arms)) < 0).any():
        lacking = validate.listing(np.array(arms)[places < 0])
        raise InputError(f"the agent plays {lacking}, which the log lacks")
    own = agent.log()
    if ("arm" in own.y.dims) != (rows.y.shape[1] > 1):
        raise InputError("the agent and the log must both have an observation for each arm, or not")
    if training is not None:
        log = repack(replace(with_features(training, features), time=np.arange(len(training)) + 1))
        agent = Agent.from_log(log, agent.policy, 0, half_life=own.attrs.get("half_life"))
        for arm in set(agent.arms) - set(arms):
            agent.retire_arm(arm)
        own, places = log, positions(np.array(agent.arms), rows.arms)
    y = with_features(rows, features).y[..., design_of(own, unpack(own, True)).intercept :]
    available = None
    if rows.available is not None:
        available = [rows.arms[places][each].tolist() for each in rows.available[:, places]]
    result = np.zeros((len(rows), len(rows.arms)))
    result[:, places] = agent.probabilities(y[:, places] if y.shape[1] > 1 else y[:, 0], available)
    return result / result.sum(1, keepdims=True)


def _inputs(closed: xr.Dataset) -> Array:
    return np.asarray(Approximation.from_dataset(closed).inputs)


def _seen(target: Learned, rows: Rows) -> int:
    if isinstance(target, Greedy):
        return len(rows)
    if isinstance(target, Agent):
        own = unpack(target.log(), allow_empty=True)
    elif isinstance(target, xr.DataTree) and "reference" in target.attrs:
        own = unpack(target["constant_data"].to_dataset())
    elif isinstance(target, xr.Dataset) and "eta_mean" in target and "prior" in target.attrs:
        marked = target.attrs.get("seen")
        return provenance.rounds_seen(with_features(rows, _inputs(target)), marked)
    else:
        raise InputError("a Dataset or DataTree as a target must come from posterior or fit")
    return provenance.rounds_seen(with_features(rows, own.features), provenance.marks(own))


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
