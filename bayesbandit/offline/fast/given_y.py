"""The models of the reward given y, in the form that NUTS samples.

Coefficients are sampled as standard scores under the pilot's normal approximation, given the
current scales. That removes their correlations and the funnels, and the Jacobian keeps the
posterior exact. With even normal noise the approximation is the likelihood, so no row is visited.
"""

import numpy as np
import pytensor.tensor as pt

from bayesbandit.offline import priors
from bayesbandit.offline.families.base import Family, Values
from bayesbandit.offline.fast.block_rows import block_rows
from bayesbandit.offline.fast.pilot import Pilot, Quadratic
from bayesbandit.offline.priors import Tensor
from bayesbandit.offline.sampling.nuts import Graph, Target
from bayesbandit.offline.sampling.row_dot import block_matvec, row_dot
from bayesbandit.validate import Array

LOG_SD = 0.3  # a guess at the posterior SD of a poorly known log scale, which warm-up corrects


def build(pilot: Pilot, blocks: list[int]) -> Target:
    """The log density of those `blocks` of the pilot's problem, which no other is tied to."""
    problem = pilot.problem
    target = Target(_declare, problem.family)
    for name, fit in pilot.quadratics.items():
        target.free(name, np.zeros_like(fit.target[blocks]))
        add_quadratic(target, pilot, name, blocks)
    if pilot.exact:
        rest = pilot.quadratics["location"].rest
        target.data |= {"rest": rest[blocks], "count": problem.count[blocks]}
    else:
        parts = [block_rows(pilot, block) for block in blocks]
        for name in pilot.quadratics:
            target.data[f"{name}_design"] = np.vstack([part.design[name] for part in parts])
            target.data[f"{name}_offset"] = np.concatenate([part.offset[name] for part in parts])
        r, weight = np.hstack([(part.r, part.weight) for part in parts])
        add_rows(target, pilot, r, np.repeat(range(len(parts)), [len(p.r) for p in parts]), weight)
    if problem.reference.pooling == "partial":
        _add_pooling(target, pilot.quadratics["location"], pilot.noise)
    add_scale(target, pilot, blocks)
    return target


def add_quadratic(target: Target, pilot: Pilot, name: str, blocks: list[int]) -> None:
    """Give the target the pilot's approximation for one predictor."""
    target.data[f"{name}_strength"] = pilot.quadratics[name].strength[blocks]
    target.data[f"{name}_target"] = pilot.quadratics[name].target[blocks]


def add_scale(target: Target, pilot: Pilot, blocks: list[int]) -> None:
    """Give the target the family's scale, if it has one."""
    problem, family = pilot.problem, pilot.problem.family
    if family.conjugate:
        arrays, var = problem.closed.prior, problem.closed.gaussian.var
        target.data |= {"noise_sd": arrays.noise_sd[blocks]}
        if np.isfinite(arrays.noise_dof[0]):
            target.data |= {"noise_var": arrays.noise_var[blocks], "noise_dof": arrays.noise_dof[0]}
            target.free("scale", np.log(var[blocks]) / 2, pilot.sd["scale"][blocks])
    elif family.scale:
        target.data["log_typical"] = np.log(problem.typical_scale[blocks])
        target.data["log_scale_sd"] = problem.log_scale_sd[blocks]
        target.free("scale", pilot.free["scale"][blocks], pilot.sd["scale"][blocks])


def add_rows(target: Target, pilot: Pilot, r: Array, block: Array, weight: Array) -> None:
    """Give the target the rewards themselves, and the family's shape parameters."""
    family = pilot.problem.family
    r = r.astype(np.int64 if family.discrete else float)
    target.data |= {"r": r, "block": block.astype(np.int64), "weight": weight}
    for shape in family.shapes:
        target.free(shape.name, pilot.free[shape.name][0], pilot.sd[shape.name][0])


def declare_shapes(graph: Graph, family: Family) -> dict[str, Tensor]:
    """The shapes that `add_rows` gave, with their priors."""
    for shape in family.shapes:
        value, jacobian = shape.constrain(graph.free[shape.name], pt)
        graph.add(jacobian)
        graph.prior(shape.name, shape.prior, value)
        graph.kept[shape.name] = shape.offset + value
    return {shape.name: graph.kept[shape.name] for shape in family.shapes}


def positive(graph: Graph, name: str, shift: Tensor = 0.0) -> Tensor:
    """A parameter that is sampled as its logarithm, less `shift`."""
    graph.add(graph.free[name] + shift)
    return pt.exp(graph.free[name] + shift)


def normal_likelihood(graph: Graph, squares: Tensor, variance: Tensor) -> None:
    """Add the likelihood of even normal noise, from each block's sum of squared residuals."""
    graph.add(-0.5 * (squares / variance + graph.data["count"] * pt.log(2 * np.pi * variance)))


def _declare(graph: Graph, family: Family) -> None:
    data, centre, width, noise = graph.data, 0.0, 1.0, 1.0
    scale = declare_scale(graph, family)
    if family.additive:
        noise = scale[:, None]
    if family.conjugate:
        width = (scale / data["noise_sd"])[:, None]
    if "arm_spread" in graph.free:
        centre, width = _declare_pooling(graph)
    a = _declare_coefficients(graph, "location", noise, centre, width)
    if "rest" in data:
        quadratic_likelihood(graph, a, scale)
    else:
        values = row_values(graph, family, a, scale)
        graph.add(data["weight"] * family.distribution(values).logp(data["r"]))


def quadratic_likelihood(graph: Graph, a: Tensor, scale: Tensor) -> None:
    """Add the likelihood of even normal noise, from the pilot's sums of squares."""
    data = graph.data
    misses = data["location_target"] - data["location_strength"] * a
    normal_likelihood(graph, data["rest"] + (misses**2).sum(1), scale**2)


def row_values(graph: Graph, family: Family, a: Tensor, scale: Tensor) -> Values:
    """The family's parameters in each row. This declares any second predictor and shapes."""
    data, linear = graph.data, {"location": a}
    if "second" in graph.free:
        linear["second"] = _declare_coefficients(graph, "second", 1.0, 0.0, 1.0)
    for name, a in linear.items():
        linear[name] = data[f"{name}_offset"] + row_dot(data[f"{name}_design"], data["block"], a)
    by_row = 1.0 if scale is None else scale[data["block"]]
    return Values(**linear, scale=by_row, **declare_shapes(graph, family))


def declare_scale(graph: Graph, family: Family, shift: Tensor = 0.0) -> Tensor:
    """The scale that `add_scale` gave, with its prior, or None."""
    data, scale = graph.data, None
    if "log_typical" in data:
        scale = positive(graph, "scale", shift)
        graph.prior(
            "scale", priors.noise_scale_prior(data["log_typical"], data["log_scale_sd"]), scale
        )
    elif "noise_dof" in data:
        scale = positive(graph, "scale")
        graph.prior("scale", priors.conjugate_prior(data["noise_dof"], data["noise_var"]), scale**2)
        graph.add(pt.log(2 * scale))
    elif family.conjugate:
        scale = data["noise_sd"]
    if scale is not None:
        graph.kept["scale"] = scale
    return scale


def _declare_coefficients(
    graph: Graph, name: str, noise: Tensor, centre: Tensor, width: Tensor
) -> Tensor:
    strength, aim = graph.data[f"{name}_strength"] / noise, graph.data[f"{name}_target"] / noise
    graph.kept[name] = a = standard_score(graph, name, strength, aim, centre, width)
    return a


def standard_score(
    graph: Graph, name: str, strength: Tensor, aim: Tensor, centre: Tensor, width: Tensor
) -> Tensor:
    """a ~ N(centre, width²), reached from its standard score u under the approximate posterior.

    The pilot's likelihood is exp(−(aim − s a)² / 2). So z = (a − centre) / width is normal with SD
    k = 1 / √(1 + s² width²) and mean k² s width (aim − s centre). Then z = mean + k u.
    """
    shrink = 1 / pt.sqrt(1 + (strength * width) ** 2)
    z = shrink * (graph.free[name] + shrink * strength * width * (aim - strength * centre))
    graph.prior(name, priors.STANDARD, z)
    graph.add(pt.log(shrink))
    return centre + width * z


def _add_pooling(target: Target, fit: Quadratic, noise: Array) -> None:
    """The arms' common mean is scaled in the same way, along the pooled data's own axes."""
    loadings = fit.rotation * (fit.strength / noise[:, None])[..., None]
    axes = np.linalg.eigh((loadings.mT @ loadings).sum(0)).eigenvectors
    turn, information = fit.rotation @ axes, ((loadings @ axes) ** 2).sum(1)
    estimates = np.vecmat(fit.peak(noise), turn)
    target.data |= {"axes": axes, "turn": turn, "information": information, "estimates": estimates}
    weight = information / (1 + information)
    scatter = (weight * (estimates - estimates.mean(0)) ** 2).sum() / weight.sum().clip(1e-9)
    target.free("common", np.zeros(len(axes)))
    target.free("arm_spread", np.log(scatter + 1e-6) / 2, LOG_SD)


def _declare_pooling(graph: Graph) -> tuple[Tensor, Tensor]:
    data, spread = graph.data, positive(graph, "arm_spread")
    graph.prior("arm_spread", priors.ARM_SPREAD, spread)
    weight = data["information"] / (1 + data["information"] * spread**2)
    precision = 1 + weight.sum(0)
    common = (weight * data["estimates"]).sum(0) / precision + graph.free["common"] / precision**0.5
    graph.prior("common", priors.STANDARD, common)
    graph.add(-0.5 * pt.log(precision))
    graph.kept |= {"arm_spread": spread, "common": data["axes"] @ common}
    first = pt.zeros(data["turn"].shape[:1], "int64")
    return block_matvec(data["turn"], common.reshape((1, -1)), first), spread
