"""A model with effects, in the form that NUTS samples.

With even normal noise the effects are integrated out, and only cells are visited. Otherwise each
is sampled as a standard score under the working model, given the coefficients and the variances.
"""

import numpy as np
import pytensor.tensor as pt

from bayesbandit.offline import priors
from bayesbandit.offline.effects.coefficients import add_coefficients, declare_coefficients
from bayesbandit.offline.effects.conditional import Conditional
from bayesbandit.offline.effects.spreads import add_spreads, declare_spreads, noise_shift
from bayesbandit.offline.effects.working import WorkingModel
from bayesbandit.offline.families.base import Family
from bayesbandit.offline.fast import given_y
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.offline.priors import Tensor
from bayesbandit.offline.sampling.nuts import Graph, Target
from bayesbandit.offline.sampling.row_dot import row_dot


def build(pilot: Pilot) -> Target:
    """The log density of the pilot's problem."""
    problem, working = pilot.problem, WorkingModel(pilot)
    target, units, blocks = Target(_declare, problem.family), working.units, range(problem.blocks)
    add_coefficients(target, working)
    add_spreads(target, working)
    given_y.add_scale(target, working.pilot, list(blocks))
    target.data |= {"cell_weight": working.cell_weight, "cell_response": working.cell_response}
    target.data |= {"cell_design": working.cell_design, "cell_block": working.block}
    target.data |= {"of_cell": units.of_cell, "unit_zeros": np.zeros(units.count)}
    target.data["unit_noise"] = np.ones(problem.blocks)
    if pilot.exact:
        given_y.add_quadratic(target, pilot, "location", list(blocks))
        target.data |= {"rest": pilot.quadratics["location"].rest, "count": problem.count}
        return target
    target.data |= {"location_design": working.design, "location_offset": working.offset}
    if second := problem.second:
        given_y.add_quadratic(target, pilot, "second", list(blocks))
        target.free("second", np.zeros(second.mean.shape))
        target.data["second_design"], target.data["second_offset"] = pilot.standard_rows("second")
    given_y.add_rows(target, pilot, problem.r, problem.block, problem.rows.weights)
    if problem.family.symbolic_kernel:
        pairs = np.array([problem.block, target.data["r"]])
        (block, r), which = np.unique(pairs, axis=1, return_inverse=True)
        tally = np.bincount(which, problem.rows.weights)
        target.data |= {"tally_block": block, "tally_r": r, "tally": tally}
    target.data["cell"] = units.cell
    target.free("unit_effect", np.zeros(units.count))
    target.free("cell_effect", np.zeros(units.cells))
    return target


def _declare(graph: Graph, family: Family) -> None:
    data, sds = graph.data, declare_spreads(graph)
    scale = given_y.declare_scale(graph, family, noise_shift(graph, sds))
    noise = scale if family.additive else data["unit_noise"]
    a = declare_coefficients(graph, sds, noise)
    precision = (noise**-2)[data["cell_block"]]
    residual = data["cell_response"] - row_dot(data["cell_design"], data["cell_block"], a)
    effects = Conditional.of(
        data["cell_weight"] * precision,
        residual * precision,
        sds,
        data["of_cell"],
        lambda values: data["unit_zeros"][data["of_cell"]].inc(values),
    )
    if "rest" in data:
        for terms in effects.log_gain(pt):
            graph.add(terms)
        given_y.quadratic_likelihood(graph, a, scale)
        return
    values = given_y.row_values(graph, family, a, scale)
    values = values._replace(location=values.location + _sampled(graph, effects)[data["cell"]])
    if not family.symbolic_kernel:
        graph.add(data["weight"] * family.distribution(values).logp(data["r"]))
        return
    # The rest of the density is slow, but the same for all of a block's equal rewards.
    graph.add(data["weight"] * family.log_kernel(data["r"], values))
    r, at_zero = data["tally_r"], values._replace(location=0.0, scale=scale[data["tally_block"]])
    graph.add(
        data["tally"] * (family.distribution(at_zero).logp(r) - family.log_kernel(r, at_zero))
    )


def _sampled(graph: Graph, effects: Conditional) -> Tensor:
    """(cell,): u + v. Their draws are not kept."""
    unit_effect = effects.unit_effect(graph.free["unit_effect"])
    cell_effect = effects.cell_effect(unit_effect, graph.free["cell_effect"])
    unit_effect.name, cell_effect.name = "unit_z", "unit_arm_z"  # as in the plain model
    graph.add(priors.STANDARD.logp(unit_effect) + pt.log(effects.unit_shrink) / 2)
    graph.add(priors.STANDARD.logp(cell_effect) + pt.log(effects.cell_shrink) / 2)
    return effects.total(unit_effect, cell_effect)
