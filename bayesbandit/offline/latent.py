"""The part of a fast form that deals with contexts that cannot be integrated out in closed form.

±1 contexts are summed over. Continuous ones are sampled, as standard scores under a normal
approximation to each row's p(x | y, r, μ, σ), which leaves them nearly independent of μ and σ.
"""

import numpy as np
import pytensor.tensor as pt

from bayesbandit.offline import contexts
from bayesbandit.offline import distributions as dist
from bayesbandit.offline.distributions import Tensor
from bayesbandit.offline.row_dot import block_matvec
from bayesbandit.offline.sampler import Graph, Target
from bayesbandit.validate import Array
from bayesbandit.world.laws import Law
from bayesbandit.world.sensor import Sensor

MAX_LATENT = 500_000  # rows × context_dim


def add(found: Target, sensor: Sensor, y: Array) -> Array:
    """Give the target each row's p(x | y). Returns the average covariance of x given y."""
    if len(y) * sensor.context_dim > MAX_LATENT:
        raise ValueError(
            f"{len(y):,} rows of {sensor.context_dim} latent contexts are past the limit of "
            f"{MAX_LATENT:,} values; leave the sensor out to model the reward given y"
        )
    root, parts = sensor.context_root, contexts.chunks(len(y))
    if sensor.context_law.name == "sign":
        found_nodes = [contexts.nodes(sensor, y[part]) for part in parts]
        most = max(nodes.u.shape[1] for nodes in found_nodes)
        states, log_weight = np.zeros((len(y), most, len(root))), np.full((len(y), most), -700.0)
        for part, nodes in zip(parts, found_nodes, strict=True):
            states[part, : nodes.u.shape[1]] = nodes.u @ root.T
            log_weight[part, : nodes.u.shape[1]] = nodes.log_weight
        found.data |= {"states": states, "log_weight": log_weight}
        cov = sum(nodes.cov(nodes.u, nodes.u).sum(0) for nodes in found_nodes)
        return root @ cov @ root.T / len(y)

    moments = []
    for part in parts:
        nodes = contexts.nodes(sensor, y[part])
        spread = np.linalg.cholesky(nodes.cov(nodes.free, nodes.free) + 1e-12 * np.eye(len(root)))
        # How x moves with the standard scores, on average.
        lean = np.linalg.solve(spread, nodes.cov(nodes.free, nodes.u)) @ root.T
        moments.append((nodes.mean(nodes.free), spread, nodes.mean(nodes.u) @ root.T, lean))
    centre, spread, expected, lean = map(np.concatenate, zip(*moments, strict=True))
    seen, mixing = contexts.whitened(sensor, y)
    found.data |= {"centre": centre, "spread": spread, "expected": expected, "lean": lean}
    found.data |= {"seen": seen, "mixing": mixing, "context_root": root}
    found.free("hidden", np.zeros_like(centre))
    return (lean.mT @ lean).mean(0)


def signals(graph: Graph, mu: Tensor) -> Tensor:
    """(row, state): xᵀμ for each ±1 state that the row's observation allows."""
    return block_matvec(graph.data["states"], mu, graph.data["block"])


def declare(graph: Graph, laws: tuple[Law, Law], mu: Tensor, r: Tensor, noise: Tensor) -> Tensor:
    """Sample each row's x, and return xᵀμ. `noise` is each row's σ, if rewards are additive."""
    data, z, (context_law, noise_law) = graph.data, graph.free["hidden"], laws
    if noise is not None:
        lean = block_matvec(data["lean"], mu, data["block"])
        miss = r - (data["expected"] * mu[data["block"]]).sum(1)
        move = _given_reward(graph, (lean**2).sum(1), (lean * z).sum(1), miss, noise)
        z = z + lean * move[:, None]
    u = data["centre"] + block_matvec(data["spread"], z)
    if context_law.name == "uniform":
        graph.add(dist.STANDARD.logp(u))
        u = context_law.scale * pt.erf(u / np.sqrt(2))
    else:
        graph.add(dist.component(context_law).logp(u))
    graph.add(dist.component(noise_law).logp(data["seen"] - u @ data["mixing"].T))
    return (u * (mu @ data["context_root"])[data["block"]]).sum(1)


def declare_scalar(graph: Graph, sd: Tensor, miss: Tensor, noise: Tensor) -> Tensor:
    """With a normal sensor only (x − Dy)ᵀμ is hidden: one number a row, with SD `sd`."""
    z = graph.free["hidden"]
    if noise is not None:
        z = z + sd * _given_reward(graph, sd**2, sd * z, miss, noise)
    graph.add(dist.STANDARD.logp(z))
    return sd * z


def _given_reward(graph: Graph, square: Tensor, along: Tensor, miss: Tensor, sd: Tensor) -> Tensor:
    """If miss = bᵀw + N(0, sd²) for standard normal w, then w given miss is z + b × this.

    `square` is bᵀb, and `along` is bᵀz.
    """
    total = pt.sqrt(sd**2 + square)
    graph.add(pt.log(sd / total))
    return miss / total**2 - along / (total * (total + sd))
