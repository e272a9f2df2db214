"""The fast form of the models with a sensor.

The rewards pin down s² = σ² + μᵀCμ far better than either part, which leaves a thin, curved ridge
between σ and μ. So s is sampled in place of σ, and μ inside the ellipsoid μᵀCμ < s² that it allows.
"""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
import scipy.linalg
from scipy.optimize import brentq

from bayesbandit.offline import distributions as dist
from bayesbandit.offline.distributions import Tensor
from bayesbandit.offline.families import Values
from bayesbandit.offline.fast import given_y as fast
from bayesbandit.offline.fast import learned_sensor as learned
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.offline.sampling.nuts import Graph, Target
from bayesbandit.offline.sampling.row_dot import block_matvec, row_dot
from bayesbandit.offline.sensors import contexts, quadrature
from bayesbandit.validate import Array


class Form(NamedTuple):
    """All that the compiled function depends on, besides the names of its arguments."""

    family: str
    additive: bool
    factors: bool  # whether a learned sensor has fewer contexts than features
    level: int  # 1 with an intercept, which is the first coefficient


def target(pilot: Pilot) -> Target:
    """The log density of the pilot's problem."""
    problem, sensing = pilot.problem, pilot.problem.sensing
    assert sensing
    sensor, rows, family = sensing.estimate, problem.rows, problem.family
    level = int(rows.intercept >= 0)
    found = Target(
        _declare, Form(problem.reference.family, family.additive, sensing.kind == "factors", level)
    )
    found.data["constant"] = rows.chosen[0, rows.intercept] if level else 0.0

    error_cov = sensor.error_cov
    if sensing.learned:
        learned.add(found, sensing)
    else:
        found.data |= {"predictor": sensor.predictor, "error_cov": error_cov}
    centred = rows.chosen[:, sensing.sensed] - sensing.offset
    if not sensor.gaussian:
        mixture = contexts.mixture(sensor, centred)
        found.data |= {"means": mixture.mean, "log_weight": mixture.log_weight}
        if mixture.cov is not None:
            found.data["covs"] = mixture.cov.reshape(*mixture.log_weight.shape, -1)
        error_cov = mixture.moments()[1].mean(0)
    if sensor.gaussian and pilot.exact:
        # η acts on [intercept, y − offset], so move the offset out of the rows' QR factor.
        data, size = problem.closed.evidence.data, len(rows.features)
        first = data[:, :size, [rows.intercept] if level else []]
        shift = first * sensing.offset / found.data["constant"] if level else 0.0
        root = np.concatenate([first, data[:, :size, sensing.sensed] - shift], axis=-1)
        found.data |= {"root": root, "aim": data[:, :size, size], "count": problem.count}
        found.data["rest"] = data[:, size, size] ** 2
    else:
        fast.add_rows(found, problem)
        fast.add_shapes(found, pilot)
        if sensor.gaussian:
            found.data["y"] = centred
    _add_coefficients(found, pilot, np.pad(error_cov, (level, 0)) * family.additive)
    if family.scale:
        found.data["typical_scale"] = problem.typical_scale
        found.free("scale", pilot.free["scale"], pilot.sd["scale"])
    if problem.reference.pooling == "partial":
        found.free("common", np.zeros(len(problem.location.factor)), 0.5)
        found.free("arm_spread", -0.5, 0.3)
    return found


def _add_coefficients(found: Target, pilot: Pilot, error_cov: Array) -> None:
    """Find axes w on which the posterior is near N(peak, I) and μᵀCμ = Σ cost · w²."""
    fit, prior = pilot.quadratics["location"], pilot.problem.location
    origin = prior.mean @ np.linalg.pinv(prior.factor, rtol=0) / prior.stretch[:, None]
    estimate = np.vecmat(fit.peak(pilot.noise), fit.rotation) + origin
    costs, axes, guesses = [], [], []
    for b, noise in enumerate(pilot.noise):
        precision = (fit.rotation[b].T * (1 + (fit.strength[b] / noise) ** 2)) @ fit.rotation[b]
        factor = prior.stretch[b] * prior.factor
        # In ascending order, so that well-measured directions never depend on vague ones.
        cost, axis = scipy.linalg.eigh(factor @ error_cov @ factor.T, precision)
        cost = cost.clip(1e-18 * noise**2)
        guesses.append(_inside(axis.T @ precision @ estimate[b], cost / noise**2))
        costs.append(cost)
        axes.append(axis)
    found.data |= {"origin": origin, "axes": np.array(axes), "factor": prior.factor}
    found.data["stretch"] = prior.stretch
    if pilot.problem.family.additive:
        found.data["cost"] = np.array(costs)
    centre, turn, lean = map(np.array, zip(*guesses, strict=True))
    found.data |= {"centre": centre, "turn": turn, "lean": lean, "log_total": np.log(pilot.noise)}
    found.free("location", np.zeros_like(centre))


def _inside(peak: Array, cost: Array) -> tuple[Array, Array, Array]:
    """Pull N(peak, I) into Σ cost · w² < 1, and linearise the free coordinates there.

    Returns their centre, and their slopes in w's standard scores and in log s.
    """

    def excess(pull: float) -> float:
        shrink = 1 / (1 + pull * cost)
        return float(cost @ (shrink * (1 + shrink * peak**2)) - 0.97)

    pull = 0.0 if excess(0) <= 0 else np.exp(brentq(lambda p: excess(np.exp(p)), -60, 60))
    shrink = 1 / (1 + pull * cost)
    spent = cost * shrink * (1 + shrink * peak**2)
    room = np.sqrt(1 - spent.cumsum() + spent)
    w = shrink * peak
    t = np.sqrt(cost) * w / room
    centre, slope = np.arctanh(t) / np.sqrt(cost), 1 / (room * (1 - t**2))
    squeeze = slope * w / room**2
    turn = np.diag(slope) + np.tril(np.outer(squeeze, cost * w), -1)
    return centre, turn * np.sqrt(shrink), centre - squeeze


def _declare(graph: Graph, form: Form) -> None:
    data = graph.data
    coefficients, scale = _declare_coefficients(graph, form)
    mu, baseline = coefficients[:, form.level :], coefficients[:, 0] * form.level
    if "predictor" in data:
        slopes, hidden_var = mu @ data["predictor"], ((mu @ data["error_cov"]) * mu).sum(1)
    else:
        slopes, hidden_var = learned.declare(graph, form.factors, mu)
    graph.kept |= {"coefficients": coefficients, "slopes": slopes, "hidden_var": hidden_var}
    if "root" in data:
        eta = pt.concatenate([coefficients[:, : form.level], slopes], axis=1)
        squares = ((data["aim"] - block_matvec(data["root"], eta)) ** 2).sum(1) + data["rest"]
        fast.normal_likelihood(graph, squares, scale**2 + hidden_var)
        return

    # x is integrated out: given y, xᵀμ is a mixture of normals, (row, component).
    block, log_weight = data["block"], 0.0
    if "means" in data:
        signal, log_weight = block_matvec(data["means"], mu, block), data["log_weight"][..., None]
        var = pt.as_tensor(np.full((1, 1), 1e-300))
        if "covs" in data:
            outer = (mu[:, :, None] * mu[:, None, :]).reshape((mu.shape[0], -1))
            var = block_matvec(data["covs"], outer, block).clip(1e-300, np.inf)
    else:
        signal = row_dot(data["y"], block, slopes)[:, None]
        var = hidden_var.clip(1e-300, np.inf)[block][:, None]
    values = Values((data["constant"] * baseline)[block][:, None] + signal)
    if scale is not None:
        values = values._replace(scale=scale[block][:, None], **fast.declare_shapes(graph))
    family, values, nodes = quadrature.integrate(form.family, values, var, pt.special.log_softmax)
    each = dist.reward(family, values).logp(data["r"][:, None, None]) + log_weight + nodes
    graph.add(pt.logsumexp(each, axis=(1, 2)))


def _declare_coefficients(graph: Graph, form: Form) -> tuple[Tensor, Tensor]:
    data, scale = graph.data, None
    w = data["centre"] + block_matvec(data["turn"], graph.free["location"])
    if form.additive:
        # Each direction takes the share t² of the variance that the earlier ones have left.
        total = fast.positive(graph, "scale")
        w += data["lean"] * (graph.free["scale"] - data["log_total"])[:, None]
        rate = pt.sqrt(data["cost"]) / total[:, None]
        size = pt.abs(rate * w)
        log_left = 2 * (np.log(2) - size - pt.softplus(-2 * size))  # log(1 − t²)
        log_room = (log_left.cumsum(1) - log_left) / 2
        w = pt.exp(log_room) * pt.tanh(rate * w) / rate
        scale = total * pt.exp(log_left.sum(1) / 2)
        graph.add(log_room + log_left / 2)
        graph.prior("scale", dist.share_prior(data["typical_scale"]), scale)
        graph.kept["scale"] = scale
    whitened = block_matvec(data["axes"], w)
    z = whitened - data["origin"]
    if "arm_spread" in graph.free:
        graph.kept["arm_spread"] = spread = fast.positive(graph, "arm_spread")
        graph.prior("arm_spread", dist.ARM_SPREAD, spread)
        # Given the arms, the common mean is normal with this precision.
        precision = 1 + z.shape[0] / spread**2
        common = z.sum(0) / spread**2 / precision + graph.free["common"] / pt.sqrt(precision)
        graph.prior("common", dist.STANDARD, common)
        graph.add(-z.size * pt.log(spread) - z.shape[1] * pt.log(precision) / 2)
        z = (z - common) / spread
    graph.prior("location", dist.STANDARD, z)
    return data["stretch"][:, None] * (whitened @ data["factor"]), scale
