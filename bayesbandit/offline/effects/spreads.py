"""Coordinates for the effects' two SDs, and for the noise that trades off against them.

Where each unit has one arm, only τ² + ω² is known, so the SDs are a radius and an angle. Where
cells have one round, only σ² + ω² is known, so the noise is measured from that ridge.
"""

import numpy as np
import pytensor.tensor as pt

from bayesbandit.offline import priors
from bayesbandit.offline.effects.conditional import SD_NAMES
from bayesbandit.offline.effects.cost import on_ridge
from bayesbandit.offline.effects.working import WorkingModel
from bayesbandit.offline.fast.given_y import LOG_SD
from bayesbandit.offline.priors import Tensor
from bayesbandit.offline.sampling.nuts import Graph, Target

RIGHT_ANGLE = np.pi / 2
WIDEST_EDGE = 0.3  # in radians: the two edges then make an ordinary logistic function
EDGE_SHARE = 0.3  # of the angle's resolution. A wider edge would make the far side a cliff.
SHARPNESS = 10.0  # The ridge is followed until the noise variance is about 1 / this of the guess.


def add_spreads(target: Target, working: WorkingModel) -> None:
    """Fisher's information between two variances is tr(V⁻¹ V₁ V⁻¹ V₂) / 2, for the cell means'
    covariance V and its derivatives (Searle, Casella and McCulloch 1992). Only V⁻¹'s diagonal is
    used here."""
    effects, problem, (unit_sd, cell_sd) = working.effects, working.problem, working.sds
    own = effects.information * (1 - effects.information * effects.variance)  # diag V⁻¹
    common = effects.information * effects.cell_shrink * effects.unit_shrink[effects.of_cell]
    information = min((own**2).sum(), (working.units.sum_cells(common) ** 2).sum()) / 2
    radius, angle = np.hypot(unit_sd, cell_sd), np.arctan2(cell_sd, unit_sd)
    edge = min(EDGE_SHARE * information**-0.25 / radius, WIDEST_EDGE)
    target.data |= {"edge": edge, "effect_scale": problem.effect_scale}
    target.data["guessed_variances"] = working.sds**2
    target.free("radius", np.log(radius), LOG_SD)
    target.free("angle", angle / edge)
    if problem.family.additive:
        mean_var = 1 / effects.information  # of a cell's mean, from the noise alone
        within = (problem.count - working.sum_blocks(np.ones(len(own)))).clip(0)
        noise = within + working.sum_blocks((own * mean_var) ** 2) + problem.log_scale_sd**-2 / 2
        shared = [working.sum_blocks(each**2 * mean_var) for each in (common, own)]
        # Along a broad ridge, bending the coordinates would only cause divergences.
        narrow = on_ridge(working.units, problem.family)
        target.data["ridge"] = narrow * np.array(shared) / noise


def declare_spreads(graph: Graph) -> tuple[Tensor, Tensor]:
    """τ and ω. The angle is linear in its coordinate x, but for a soft edge e at either end:
    e (softplus(x) − softplus(x − π / 2e))."""
    data, x, log_radius = graph.data, graph.free["angle"], graph.free["radius"]
    beyond = x - RIGHT_ANGLE / data["edge"]
    angle = data["edge"] * (pt.softplus(x) - pt.softplus(beyond))
    graph.add(2 * log_radius - pt.softplus(-x) - pt.softplus(beyond))
    sds = pt.exp(log_radius) * pt.cos(angle), pt.exp(log_radius) * pt.sin(angle)
    for name, sd in zip(SD_NAMES, sds, strict=True):
        graph.kept[name] = sd = pt.abs(sd)  # Rounding may carry the angle just past its end.
        graph.prior(name, priors.share_prior(data["effect_scale"]), sd)
    return sds


def noise_shift(graph: Graph, sds: tuple[Tensor, Tensor]) -> Tensor:
    """What is added to each log noise scale's coordinate. A shear needs no Jacobian."""
    data = graph.data
    if "ridge" not in data:
        return 0.0
    taken = sum(data["ridge"][i] * (sds[i] ** 2 - data["guessed_variances"][i]) for i in (0, 1))
    return pt.log(pt.softplus(SHARPNESS * (1 - taken)) / SHARPNESS + SHARPNESS**-2) / 2
