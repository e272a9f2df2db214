"""Coordinates for the coefficients of all arms together, which the units' effects tie.

They lie along the axes of the working model's precision. Each axis is scaled by the current
variances, as with few units an intercept is known only as well as `unit_sd` allows.
"""

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from bayesbandit.offline import priors
from bayesbandit.offline.effects.working import WorkingModel
from bayesbandit.offline.fast.given_y import LOG_SD, positive, standard_score
from bayesbandit.offline.priors import Tensor
from bayesbandit.offline.sampling.nuts import Graph, Target
from bayesbandit.offline.sampling.row_dot import matvec
from bayesbandit.validate import Array

LEAST_INFORMATION = 1e-6  # beside the prior's 1. An axis with less is one that no round measures.
LEAST_NOISE_SHARE = 1e-6  # of an axis's variance, which so stays above 0


def add_coefficients(target: Target, working: WorkingModel) -> None:
    """An axis x has precision P = xᵀV⁻¹x. The share of its variance that is owed to a part Vᵢ of
    the rewards' covariance V is xᵀV⁻¹ Vᵢ V⁻¹x / P."""
    effects, blocks = working.effects, working.problem.blocks
    information, axes = np.linalg.eigh(working.precision)
    information = information.clip(LEAST_INFORMATION)
    by_unit = sparse.diags_array(effects.unit_shrink) @ working.unit_loadings
    passed_on = sparse.diags_array(effects.unit_sd**2 * effects.cell_shrink * effects.information)
    by_cell = working.cell_loadings - passed_on @ by_unit[effects.of_cell]
    squares = np.array([(((m.T @ m) @ axes) * axes).sum(0) for m in (by_unit, by_cell)])
    shares = (working.sds[:, None] ** 2 * squares / information).clip(0, 1)
    by_block = (axes**2).reshape(blocks, -1, len(axes)).sum(1)
    shares = np.vstack([shares, (1 - shares.sum(0)).clip(LEAST_NOISE_SHARE) * by_block])
    variances = np.concatenate([working.sds, working.noise]) ** 2
    estimate = working.gradient @ axes / information
    target.data |= {"axes": axes, "estimate": estimate}
    target.data["axis_variances"] = (shares / variances[:, None] / information).T
    target.free("location", np.zeros(len(axes)))
    if working.problem.reference.pooling == "partial":
        rotation = working.pilot.quadratics["location"].rotation
        _add_pooling(target, axes.T @ np.vstack(list(rotation)), information, estimate)


def _add_pooling(target: Target, turn: Array, information: Array, estimate: Array) -> None:
    """`turn` (axis, term) takes the arms' common mean to the axes."""
    weight = information / (1 + information)
    apart = estimate - turn @ _common_mean(turn, weight, estimate)[0]
    scatter = weight @ (apart**2 + 1 / (1 + information)) / weight.sum()
    common, precision = _common_mean(turn, information / (1 + information * scatter), estimate)
    own_axes = np.linalg.eigh(precision).eigenvectors
    target.data |= {"turn": turn @ own_axes, "turn_back": (turn @ own_axes).T}
    target.data |= {"turn_squares": (turn @ own_axes).T ** 2, "common": common @ own_axes}
    target.data |= {"apart": estimate - turn @ common, "common_axes": own_axes}
    target.free("common", np.zeros(len(common)))
    target.free("arm_spread", np.log(scatter) / 2, LOG_SD)


def _common_mean(turn: Array, weight: Array, estimate: Array) -> tuple[Array, Array]:
    """Ridge regression of the estimates on `turn`, and its precision."""
    precision = np.eye(turn.shape[1]) + turn.T * weight @ turn
    return np.linalg.solve(precision, (weight * estimate) @ turn), precision


def declare_coefficients(graph: Graph, sds: tuple[Tensor, Tensor], noise: Tensor) -> Tensor:
    """(block, term): the main predictor's a, in the pilot's bases."""
    data, centre, width = graph.data, 0.0, 1.0
    variance = matvec(data["axis_variances"], pt.concatenate([pt.stack(sds), noise]) ** 2)
    if "arm_spread" in graph.free:
        centre, width = _declare_pooling(graph, variance)
    strength = variance**-0.5
    along = standard_score(graph, "location", strength, strength * data["estimate"], centre, width)
    graph.kept["location"] = a = matvec(data["axes"], along).reshape((noise.shape[0], -1))
    return a


def _declare_pooling(graph: Graph, variance: Tensor) -> tuple[Tensor, Tensor]:
    """The common mean is centred by one diagonal Newton step from the working model's."""
    data, spread = graph.data, positive(graph, "arm_spread")
    graph.prior("arm_spread", priors.ARM_SPREAD, spread)
    weight = 1 / (variance + spread**2)
    precision = 1 + matvec(data["turn_squares"], weight)
    slope = matvec(data["turn_back"], weight * data["apart"]) - data["common"]
    common = data["common"] + slope / precision + graph.free["common"] / precision**0.5
    graph.prior("common", priors.STANDARD, common)
    graph.add(-0.5 * pt.log(precision))
    graph.kept |= {"arm_spread": spread, "common": matvec(data["common_axes"], common)}
    return matvec(data["turn"], common), spread
