"""Sample each block by the quickest method whose diagnostics hold.

Even normal noise needs only sufficient statistics, so NUTS visits no row. Any other model of the
reward given y tries independence Metropolis, and leaves to NUTS the blocks where that fails.
"""

from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesbandit import runtime
from bayesbandit.grouping import chunks
from bayesbandit.offline.effects import density
from bayesbandit.offline.fast import given_x, given_y
from bayesbandit.offline.fast.factors import Factor
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.offline.problem import Problem
from bayesbandit.offline.sampling import metropolis, nuts
from bayesbandit.offline.sampling.draws import Draws, Effort, Sampling
from bayesbandit.validate import Array

METROPOLIS, NUTS = "independence Metropolis", "NUTS"
TASK = 2**22  # points × rows for one thread at a time: some 20 ms, so Ctrl-C is prompt
CHEAP_ROWS = 20_000  # Up to here, twice the proposals cost little beside the rest of a check.
LEAST_POINTS = 64  # in a task, so that each row's features are loaded once for many points
NUTS_DIMENSIONS = 150  # Independent blocks go to NUTS about this many at a time, to bound memory.


class Route(NamedTuple):
    """How one block was sampled."""

    method: str = NUTS
    reason: str = ""  # why not by Metropolis, if that was tried
    acceptance: float = np.nan  # of Metropolis
    pareto_k: float = np.nan


def sample(pilot: Pilot, sampling: Sampling, effort: Effort) -> tuple[Draws, list[Route]]:
    """Draws of all blocks, and how each was sampled."""
    problem, rng = pilot.problem, np.random.default_rng(sampling.seed)
    draws, routes = Draws(problem.blocks), [Route()] * problem.blocks
    everything = list(range(problem.blocks))
    groups = [everything] if problem.tied else [[block] for block in everything]
    only_nuts = pilot.exact or problem.sensing or problem.reference.hierarchical
    bar = runtime.progress_bar(problem.blocks, "sampling", " arms", sampling.progress)
    with bar, ThreadPoolExecutor(runtime.cores()) as pool:
        for group in groups if sampling.method == "auto" and not only_nuts else ():
            route = _metropolis(pilot, group, draws, pool, rng, (sampling.chains, effort.draws))
            routes[group[0] : group[-1] + 1] = [route] * len(group)
            bar.update(len(group) * (route.method != NUTS))
        left = [block for block in everything if routes[block].method == NUTS]
        for blocks in (left[part] for part in chunks(len(left), nuts_blocks(problem))):
            target = _target(pilot, blocks)
            kept, statistics = nuts.sample(target, int(rng.integers(2**63)), sampling, effort)
            draws.record(**statistics)
            for name, values in kept.items():
                if len(blocks) == problem.blocks or values.ndim == 2:
                    draws.add(name, values)
                else:
                    draws.put(name, blocks, values)
            bar.update(len(blocks))
    return draws, routes


def _target(pilot: Pilot, blocks: list[int]) -> nuts.Target:
    if pilot.problem.sensing:
        return given_x.build(pilot)
    return density.build(pilot) if pilot.problem.reference.units else given_y.build(pilot, blocks)


def nuts_blocks(problem: Problem) -> int:
    """How many blocks NUTS samples together, at most."""
    apart = max(NUTS_DIMENSIONS // problem.terms_per_block, 1)
    return problem.blocks if problem.tied else apart


def _metropolis(
    pilot: Pilot,
    blocks: list[int],
    draws: Draws,
    pool: Executor,
    rng: np.random.Generator,
    shape: tuple[int, int],
) -> Route:
    """Sample the factors of `blocks`, and store their draws only if all of them hold."""
    results, cheap = [], len(pilot.problem.rows) <= CHEAP_ROWS
    for part in pilot.problem.family.parts():
        factor = Factor(pilot, part, blocks)
        try:
            with np.errstate(all="ignore"):  # A far proposal may overflow; it is then refused.
                results.append(
                    (factor, metropolis.sample(factor, _scorer(factor, pool), rng, shape, cheap))
                )
        except metropolis.UnsuitedError as error:
            return Route(reason=str(error))
    for factor, chains in results:
        points = chains.points.reshape(-1, len(factor.start))
        for slot in factor.slots:
            values = chains.points[..., slot.at]
            values = slot.parameter.value(values[..., 0]) if slot.parameter else values
            if slot.block is None:
                draws.add(slot.name, values)
            else:
                draws.put(slot.name, [slot.block], values[:, :, None])
            draws.add(f"log_prior/{slot.name}", factor.log_prior(slot, points)[0].reshape(shape))
        # With no momentum, the energy is the potential alone, and nothing can diverge.
        draws.record(
            lp=chains.log_density, energy=-chains.log_density, acceptance_rate=chains.accepted
        )
        draws.record(diverging=np.zeros(shape, bool), reached_max_treedepth=np.zeros(shape, bool))
    acceptance = min(float(chains.accepted.mean()) for _, chains in results)
    return Route(METROPOLIS, "", acceptance, max(chains.pareto_k for _, chains in results))


def _scorer(factor: Factor, pool: Executor) -> Callable[[Array], Array]:
    def likelihood(points: Array) -> Array:
        with np.errstate(all="ignore"):
            return factor.log_likelihood(points)

    def score(points: Array) -> Array:
        parts = chunks(len(points), max(TASK // max(factor.rows, 1), LEAST_POINTS))
        tasks = ((part, partial(likelihood, points[part])) for part in parts)
        total = factor.log_priors(points)
        for part, values in runtime.completed(pool, tasks, 2 * runtime.cores()):
            total[part] += values
        return np.where(np.isnan(total), -np.inf, total)

    return score


def describe(routes: list[Route], arms: Array) -> tuple[str, xr.Dataset]:
    """The methods in words, and each arm's route."""
    routes = routes * (len(arms) // len(routes))
    columns = zip(Route._fields, zip(*routes, strict=True), strict=True)
    table = xr.Dataset({name: ("arm", np.array(values)) for name, values in columns}, {"arm": arms})
    slow = sum(route.method == NUTS for route in routes)
    if slow in (0, len(routes)):
        return routes[0].method, table
    return f"{METROPOLIS}, and {NUTS} for {slow} of {len(routes)} arms", table
