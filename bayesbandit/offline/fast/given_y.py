"""The fast form of the models of the reward given y.

Coefficients are sampled as standard scores under the pilot's normal approximation, given the
current scales. That removes their correlations and the funnels, and the Jacobian keeps the
posterior exact. With even normal noise the approximation is the likelihood, so no row is visited.
"""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from bayesbandit.grouping import members_by_block
from bayesbandit.offline import distributions as dist
from bayesbandit.offline.distributions import Tensor
from bayesbandit.offline.families import MOST_SKEW, Values
from bayesbandit.offline.fast.pilot import Pilot, Quadratic
from bayesbandit.offline.problem import Problem
from bayesbandit.offline.sampling.nuts import Graph, Target
from bayesbandit.offline.sampling.row_dot import block_matvec, row_dot
from bayesbandit.validate import Array


class Form(NamedTuple):
    """All that the compiled function depends on, besides the names of its arguments."""

    family: str
    additive: bool


def target(pilot: Pilot) -> Target:
    """The log density of the pilot's problem."""
    problem = pilot.problem
    found = Target(_declare, Form(problem.reference.family, problem.family.additive))
    for name, fit in pilot.quadratics.items():
        found.free(name, np.zeros_like(fit.target))
        found.data |= {f"{name}_strength": fit.strength, f"{name}_target": fit.target}
        if not pilot.exact:
            design, block = fit.predictor.design, problem.block
            found.data[f"{name}_offset"] = np.vecdot(design, fit.predictor.mean[block])
            found.data[f"{name}_design"] = rotated = np.empty_like(design)
            for b, members in enumerate(members_by_block(block, problem.blocks)):
                rotated[members] = design[members] @ fit.basis[b].T
    if pilot.exact:
        found.data |= {"rest": pilot.quadratics["location"].rest, "count": problem.count}
    else:
        add_rows(found, problem)
    add_shapes(found, pilot)
    if problem.reference.pooling == "partial":
        _add_pooling(found, pilot.quadratics["location"], pilot.noise)
    if problem.reference.family == "conjugate":
        start = problem.closed.start
        found.data |= {"noise_sd": start.noise_sd}
        if np.isfinite(start.noise_dof[0]):
            found.data |= {"noise_var": start.noise_var, "noise_dof": start.noise_dof[0]}
            found.free("scale", np.log(problem.closed.belief.var) / 2, pilot.sd["scale"])
    elif problem.family.scale:
        found.data |= {"typical_scale": problem.typical_scale, "scale_doubt": problem.scale_doubt}
        found.free("scale", pilot.free["scale"], pilot.sd["scale"])
    return found


def add_rows(found: Target, problem: Problem) -> None:
    """Give the target the rewards themselves."""
    whole = problem.reference.family in ("bernoulli", "negative_binomial")
    found.data |= {"r": problem.r.astype(np.int64 if whole else float), "block": problem.block}


def add_shapes(found: Target, pilot: Pilot) -> None:
    """Give the target the family's shape parameters."""
    for name in pilot.problem.family.shapes:
        found.free(name, pilot.free[name][0], pilot.sd[name][0])


def declare_shapes(graph: Graph) -> dict[str, Tensor]:
    """The shapes that `add_shapes` gave, with their priors."""
    shapes = {}
    if "nu" in graph.free:
        excess = positive(graph, "nu")
        graph.prior("nu", dist.NU_EXCESS, excess)
        shapes["nu"] = 1 + excess
    if "skew" in graph.free:
        share = pt.tanh(graph.free["skew"])
        shapes["skew"] = MOST_SKEW * share
        graph.prior("skew", dist.SKEW, shapes["skew"])
        graph.add(pt.log1p(-(share**2)))
    graph.kept |= shapes
    return shapes


def positive(graph: Graph, name: str) -> Tensor:
    """A parameter that is sampled as its logarithm."""
    graph.add(graph.free[name])
    return pt.exp(graph.free[name])


def normal_likelihood(graph: Graph, squares: Tensor, variance: Tensor) -> None:
    """Add the likelihood of even normal noise, from each block's sum of squared residuals."""
    graph.add(-0.5 * (squares / variance + graph.data["count"] * pt.log(2 * np.pi * variance)))


def _declare(graph: Graph, form: Form) -> None:
    data, centre, width, noise = graph.data, 0.0, 1.0, 1.0
    scale = _declare_scale(graph, form)
    if form.additive:
        noise = scale[:, None]
    if form.family == "conjugate":
        width = (scale / data["noise_sd"])[:, None]
    if "arm_spread" in graph.free:
        centre, width = _declare_pooling(graph)
    a = _declare_coefficients(graph, "location", noise, centre, width)
    if "rest" in data:
        misses = data["location_target"] - data["location_strength"] * a
        normal_likelihood(graph, data["rest"] + (misses**2).sum(1), scale**2)
        return
    linear = {"location": a}
    if "second" in graph.free:
        linear["second"] = _declare_coefficients(graph, "second", 1.0, 0.0, 1.0)
    for name, a in linear.items():
        linear[name] = data[f"{name}_offset"] + row_dot(data[f"{name}_design"], data["block"], a)
    by_row = 1.0 if scale is None else scale[data["block"]]
    values = Values(**linear, scale=by_row, **declare_shapes(graph))
    graph.add(dist.reward(form.family, values).logp(data["r"]))


def _declare_scale(graph: Graph, form: Form) -> Tensor:
    data, scale = graph.data, None
    if "typical_scale" in data:
        scale = positive(graph, "scale")
        graph.prior(
            "scale", dist.noise_scale_prior(data["typical_scale"], data["scale_doubt"]), scale
        )
    elif "noise_dof" in data:
        scale = positive(graph, "scale")
        graph.prior("scale", dist.conjugate_prior(data["noise_dof"], data["noise_var"]), scale**2)
        graph.add(pt.log(2 * scale))
    elif form.family == "conjugate":
        scale = data["noise_sd"]
    if scale is not None:
        graph.kept["scale"] = scale
    return scale


def _declare_coefficients(
    graph: Graph, name: str, noise: Tensor, centre: Tensor, width: Tensor
) -> Tensor:
    """a ~ N(centre, width²), reached from its standard score under the approximate posterior."""
    strength, aim = graph.data[f"{name}_strength"] / noise, graph.data[f"{name}_target"] / noise
    shrink = 1 / pt.sqrt(1 + (strength * width) ** 2)
    z = shrink * (graph.free[name] + shrink * strength * width * (aim - strength * centre))
    graph.prior(name, dist.STANDARD, z)
    graph.add(pt.log(shrink))
    graph.kept[name] = a = centre + width * z
    return a


def _add_pooling(found: Target, fit: Quadratic, noise: Array) -> None:
    """The arms' common mean is scaled in the same way, along the pooled data's own axes."""
    loadings = fit.rotation * (fit.strength / noise[:, None])[..., None]
    axes = np.linalg.eigh((loadings.mT @ loadings).sum(0)).eigenvectors
    turn, information = fit.rotation @ axes, ((loadings @ axes) ** 2).sum(1)
    estimates = np.vecmat(fit.peak(noise), turn)
    found.data |= {"axes": axes, "turn": turn, "information": information, "estimates": estimates}
    weight = information / (1 + information)
    scatter = (weight * (estimates - estimates.mean(0)) ** 2).sum() / weight.sum().clip(1e-9)
    found.free("common", np.zeros(len(axes)))
    found.free("arm_spread", np.log(scatter + 1e-6) / 2, 0.3)


def _declare_pooling(graph: Graph) -> tuple[Tensor, Tensor]:
    data, spread = graph.data, positive(graph, "arm_spread")
    graph.prior("arm_spread", dist.ARM_SPREAD, spread)
    weight = data["information"] / (1 + data["information"] * spread**2)
    precision = 1 + weight.sum(0)
    common = (weight * data["estimates"]).sum(0) / precision + graph.free["common"] / precision**0.5
    graph.prior("common", dist.STANDARD, common)
    graph.add(-0.5 * pt.log(precision))
    graph.kept |= {"arm_spread": spread, "common": data["axes"] @ common}
    first = pt.zeros(data["turn"].shape[:1], "int64")
    return block_matvec(data["turn"], common.reshape((1, -1)), first), spread
